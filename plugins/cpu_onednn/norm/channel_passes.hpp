// The passes of batch norm over dense f32 rows, each column having its own constants and totals.
#pragma once

#include <cstdint>

namespace tenon::onednn {

/// Rows of `width` elements, of which the last one may be short.
struct Rows {
    std::int64_t element_count;
    std::int64_t width;
};

struct ChannelPasses {
    /// Adds the sums of `x - center` and of its square to `first` and `second`.
    void (*sum_moments)(Rows rows, const float* x, const double* center, double* first, double* second);
    /// `y = (x - mean) * scale + shift`.
    void (*normalize)(Rows rows, const float* x, const float* mean, const float* scale, const float* shift, float* y);
    /// Adds the sums of `grad` and of `grad * (x - mean)` to `first` and `second`.
    void (*sum_gradients)(Rows rows, const float* grad, const float* x, const float* mean, double* first,
                          double* second);
    /// `result = (grad - offset - (x - mean) * derivative) * scale`.
    void (*input_gradient)(Rows rows, const float* grad, const float* x, const float* mean, const float* offset,
                           const float* derivative, const float* scale, float* result);
};

ChannelPasses channel_passes();

}  // namespace tenon::onednn
