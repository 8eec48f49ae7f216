// Dropout of whole channels, for images whose neighbouring pixels are too alike for `dropout` to hide anything.
#pragma once

#include <tenon/tensor.hpp>

#pragma GCC visibility push(default)
namespace tenon {

/// Zeroes each channel of each sample with probability `p`, and scales the others by 1 / (1 - p). The input is
/// `[N, C, spatial...]` or `[C, spatial...]`; but as in PyTorch, `dropout2d` takes three axes for `[N, C, L]`.
Tensor dropout1d(const Tensor& input, double p = 0.5, bool training = true);
Tensor dropout2d(const Tensor& input, double p = 0.5, bool training = true);
Tensor dropout3d(const Tensor& input, double p = 0.5, bool training = true);

}  // namespace tenon
#pragma GCC visibility pop
