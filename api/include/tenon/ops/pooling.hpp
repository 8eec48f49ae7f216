// Pooling, of `[N, C, spatial...]` or `[C, spatial...]`. Each list holds one value for all spatial axes, or one for
// each.
#pragma once

#include <tenon/ops/reduce.hpp>

#pragma GCC visibility push(default)
namespace tenon {

/// Options of max pooling.
struct MaxPoolOptions {
    /// The window's size, if left out.
    Axes stride = {};
    Axes padding = 0;
    Axes dilation = 1;
    /// Keeps a last window that overhangs the padded input.
    bool ceil_mode = false;
};

/// NaN wins, and the first maximum gets the gradient. These take integers too.
Tensor max_pool1d(const Tensor& input, const Axes& kernel_size, const MaxPoolOptions& options = {});
Tensor max_pool2d(const Tensor& input, const Axes& kernel_size, const MaxPoolOptions& options = {});
Tensor max_pool3d(const Tensor& input, const Axes& kernel_size, const MaxPoolOptions& options = {});

/// The same, with each maximum's row-major position in its channel of the input.
ValuesAndIndices max_pool1d_with_indices(const Tensor& input, const Axes& kernel_size,
                                         const MaxPoolOptions& options = {});
ValuesAndIndices max_pool2d_with_indices(const Tensor& input, const Axes& kernel_size,
                                         const MaxPoolOptions& options = {});
ValuesAndIndices max_pool3d_with_indices(const Tensor& input, const Axes& kernel_size,
                                         const MaxPoolOptions& options = {});

/// Options of average pooling.
struct AvgPoolOptions {
    Axes stride = {};
    Axes padding = 0;
    bool ceil_mode = false;
    bool count_include_pad = true;
    /// Divides every window's sum, in place of its size.
    std::optional<std::int64_t> divisor_override = {};
};

Tensor avg_pool1d(const Tensor& input, const Axes& kernel_size, const AvgPoolOptions& options = {});
Tensor avg_pool2d(const Tensor& input, const Axes& kernel_size, const AvgPoolOptions& options = {});
Tensor avg_pool3d(const Tensor& input, const Axes& kernel_size, const AvgPoolOptions& options = {});

/// Averages into `output_size` windows along each axis, whatever the input's size. Neighbours may share a pixel. A
/// count of -1, which is PyTorch's `None`, keeps that axis as it is.
Tensor adaptive_avg_pool1d(const Tensor& input, const Axes& output_size);
Tensor adaptive_avg_pool2d(const Tensor& input, const Axes& output_size);
Tensor adaptive_avg_pool3d(const Tensor& input, const Axes& output_size);

}  // namespace tenon
#pragma GCC visibility pop
