// Points of a result, each of which is in every channel a weighted sum of a few pixels of an image.
#pragma once

#include <vector>

#include "pooling/blend.hpp"
#include "runtime/threads.hpp"

namespace tenon::onednn {

/// The taps of some points. Offsets are those of channel 0.
class PointTaps {
public:
    /// The steps are from one channel to the next.
    PointTaps(std::int64_t image_step, std::int64_t point_step) : image_step_(image_step), point_step_(point_step) {}

    /// Room for `count` more taps of the next point.
    Tap* room(std::int64_t count) {
        if (starts_.back() + count > std::ssize(taps_)) taps_.resize(2 * (starts_.back() + count));
        return taps_.data() + starts_.back();
    }

    /// Adds the point at `place`, whose taps fill that room up to `end`.
    void add(std::int64_t place, const Tap* end) {
        places_.push_back(place);
        starts_.push_back(end - taps_.data());
    }

    /// Whether more would no longer stay in the cache from one channel to the next.
    bool is_full() const { return starts_.back() + std::ssize(places_) >= 1024; }

    /// Writes each point's `channels`, and forgets the points.
    void read(const float* image, float* points, std::int64_t channels);

    /// The adjoint: adds the points' `channels` to the image, and forgets the points.
    void spread(const float* points, float* image, Range channels);

private:
    bool has_long_runs(std::int64_t channels) const { return image_step_ == 1 && point_step_ == 1 && channels >= 8; }
    void clear();

    std::int64_t image_step_;
    std::int64_t point_step_;
    std::vector<Tap> taps_;
    std::vector<std::int64_t> starts_{0};
    std::vector<std::int64_t> places_;
};

}  // namespace tenon::onednn
