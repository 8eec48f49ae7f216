// Pooling of channels-last f32 images, one line of output pixels at a time.
#pragma once

#include <tenon/plugin/dtype.hpp>

#include <cstdint>
#include <span>

#include "runtime/threads.hpp"

namespace tenon::onednn {

/// A window along one axis, cut down to the taps that are inside the image.
struct Taps {
    /// The offset of the first one, in pixels.
    std::int64_t offset = 0;
    std::int64_t count = 1;
    /// This axis's factor of an average's divisor.
    std::int64_t divisor = 1;
};

/// The windows of one line, which differ only along the width.
struct PoolLine {
    Taps depth;
    Taps height;
    std::span<const Taps> widths;
    /// Those of them that lie inside the image, and the pixels from one to the next.
    Range whole;
    std::int64_t stride;
    /// From one tap to the next along depth, height and width, in pixels.
    std::int64_t steps[3];
    std::int64_t channels;
    /// The image that is pooled, and its gradient.
    const float* x;
    float* x_grad;
    /// This line of the pooled image, and of its gradient.
    float* y;
    const float* y_grad;
    /// The pixel of each maximum, laid out as `y`.
    std::int64_t* indices;
};

using PoolFunction = void (*)(const PoolLine& line);

/// A backward function adds to `x_grad` if it `accumulates`, and else overwrites the windows' taps.
PoolFunction pool_function(bool averages, bool is_backward, bool accumulates);

/// The same forwards, for fewer than 8 channels and at most 32 elements from one window to the next.
PoolFunction narrow_pool_function(bool averages);

/// Max pooling that also gives `indices`, for images of fewer than 2^31 pixels. Its `x` and `y` are f32, i32 or i64.
PoolFunction indexing_pool_function(DType dtype);

}  // namespace tenon::onednn
