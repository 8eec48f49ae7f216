// The passes of batch norm with a relu and a max pooling after it, each as one loop over channels-last f32 images.
#pragma once

#include <cstdint>
#include <span>

#include "runtime/threads.hpp"

namespace tenon::onednn {

/// A *site* is a pooling window, or without pooling a pixel. The windows tile the images, and are numbered through the
/// whole batch.
struct Sites {
    std::int64_t channels;
    std::int64_t pixels;
    /// The sites in a row, and the pixels from one's first to the next one's, along the row and from row to row.
    std::int64_t columns;
    std::int64_t column_step;
    std::int64_t row_step;
    /// The pixels of a site, from its first. Empty without pooling.
    std::span<const std::int64_t> taps;
    /// If not 0, each site stands for `streams` pixels this far apart, which share the loading of their constants.
    std::int64_t apart = 0;

    static constexpr int streams = 2;
};

/// `y = relu((x - mean) * scale + shift + residual)`, but at most `top` unless that is NaN. The residual and each
/// result may be null.
struct RectifiedNorm {
    const float* x;
    const float* mean;
    const float* scale;
    const float* shift;
    const float* residual;
    float top;
    float* y;
    /// Where `y <= 0` or `y >= top`, as `pack_bits` has it.
    std::uint8_t* bits;
    float* pooled;
    std::uint8_t* argmax;
};

/// The *derivative* is the gradient of the norm's result: `grad + other_grad`, sent to the argmax, and 0 where the relu
/// was flat, which either `y` and `top` or `bits` tell. Whatever is null is left out.
struct RectifiedDerivative {
    const float* grad;
    const float* other_grad;
    const std::uint8_t* argmax;
    const float* y;
    float top;
    const std::uint8_t* bits;
    const float* x;
    const float* mean;
};

/// `x_grad = (derivative - offset - (x - mean) * factor) * scale`.
struct InputGradient {
    const float* offset;
    const float* factor;
    const float* scale;
    float* x_grad;
};

/// The channels must be a multiple of `lanes`, which is 0 where there are no vectors to speak of.
struct RectifiedPasses {
    std::int64_t lanes;
    void (*forward)(Sites sites, Range range, RectifiedNorm operands);
    /// Adds the sums of the derivative and of `derivative * (x - mean)` to the two rows of `sums`, and stores the
    /// derivative if it can.
    void (*sum_derivatives)(Sites sites, Range range, RectifiedDerivative operands, float* sums, float* derivatives);
    void (*input_gradient)(Sites sites, Range range, RectifiedDerivative operands, InputGradient result);
};

RectifiedPasses rectified_passes();

}  // namespace tenon::onednn
