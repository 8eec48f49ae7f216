// The passes of batch norm over dense rows of f32 or bf16, each column having its own constants and totals.
#pragma once

#include <tenon/plugin/dtype.hpp>

#include <cstdint>

namespace tenon::onednn {

/// Rows of `width` elements, of which the last one may be short.
struct Rows {
    std::int64_t element_count;
    std::int64_t width;
};

struct ChannelPasses {
    /// Adds the sums of `x - center` and of its square to `first` and `second`.
    void (*sum_moments)(Rows rows, const void* x, const double* center, double* first, double* second);
    /// `y = (x - mean) * scale + shift`.
    void (*normalize)(Rows rows, const void* x, const float* mean, const float* scale, const float* shift, void* y);
    /// Adds the sums of `grad` and of `grad * (x - mean)` to `first` and `second`.
    void (*sum_gradients)(Rows rows, const void* grad, const void* x, const float* mean, double* first, double* second);
    /// `result = (grad - offset - (x - mean) * derivative) * scale`.
    void (*input_gradient)(Rows rows, const void* grad, const void* x, const float* mean, const float* offset,
                           const float* derivative, const float* scale, void* result);
};

ChannelPasses channel_passes(DType dtype);

}  // namespace tenon::onednn
