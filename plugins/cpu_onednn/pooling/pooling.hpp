// Pooling of channels-last f32 images and its gradient, whole or a few rows at a time.
#pragma once

#include <tenon/plugin/kernel.hpp>

#include "pool_lines.hpp"
#include "runtime/threads.hpp"

namespace tenon::onednn {

/// A *band* is the windows of one image that start in one row, or for a volume in one plane. Bands, and the pixels of
/// the larger image, are numbered through the whole batch.
class PoolingPlan : public plugin::Plan {
public:
    static bool takes(const plugin::Problem& problem);

    explicit PoolingPlan(const plugin::Problem& problem);

    void run(const plugin::Launch& launch) const override;

    /// The bands of one of `parts` threads. In a gradient, no two threads' bands overlap.
    Range bands_of(int part, int parts) const;

    /// The pixels that a band may read or write. Neither end ever decreases, and together they cover all pixels.
    Range pixels_of(std::int64_t band) const;

    /// The pixels from the start of the first band to the start of the one after the last.
    Range pixels_of(Range bands) const { return {pixels_of(bands.begin).begin, pixels_of(bands.end).begin}; }

    /// A gradient's bands must be run in order.
    void run_band(const plugin::Launch& launch, std::int64_t band) const;

private:
    bool averages_;
    bool is_backward_;
    bool has_indices_;
    bool accumulates_ = false;
    std::int64_t images_;
    std::int64_t channels_;
    std::int64_t floats_per_element_;
    std::int64_t image_pixels_ = 1;
    /// For each output position along depth, height and width.
    std::vector<Taps> taps_[3];
    std::int64_t steps_[3];
    /// Along the width.
    Range whole_;
    std::int64_t stride_ = 1;
    bool is_volume_;
    /// The pixels of each band of the first image.
    std::vector<Range> bands_;
    PoolFunction function_;
    int threads_;
};

}  // namespace tenon::onednn
