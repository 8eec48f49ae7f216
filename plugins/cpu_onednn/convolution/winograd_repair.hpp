// Computing again, by the direct method, a tile that Winograd's has spoilt.
#pragma once

#include <atomic>

#include "runtime/threads.hpp"
#include "winograd_transforms.hpp"

namespace tenon::onednn {

/// 3 x 3 filters with any strides, negative ones included.
struct Filters {
    const float* first;
    std::int64_t channels;
    std::int64_t filter_step;
    std::int64_t channel_step;
    std::int64_t row_step;
    std::int64_t column_step;
};

/// The repairs of one run, which threads share. Each takes about as long as a dozen tiles.
class TileRepairs {
public:
    /// `pieces` is the most calls of `repair` that the run could make.
    TileRepairs(const Filters& filters, int side, std::int64_t pieces)
        : filters_(filters), side_(side), left_(pieces / 16) {}

    /// Writes the results of some filters for one tile, unless there have been too many. `bias` starts at the first.
    void repair(PixelSquare from, PixelSquare to, Range filters, const float* bias);

    /// Whether there have been, so that the whole convolution is better done directly.
    bool has_given_up() const { return left_ < 0; }

private:
    Filters filters_;
    int side_;
    std::atomic<std::int64_t> left_;
};

}  // namespace tenon::onednn
