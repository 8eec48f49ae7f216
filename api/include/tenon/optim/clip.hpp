// Limiting gradients between backward and the optimizer's step. Nothing here waits for the device.
#pragma once

#include <tenon/tensor.hpp>

#pragma GCC visibility push(default)
namespace tenon::optim {

/// Scales the gradients so that their joint norm is at most `max_norm`, and returns the norm that they had, as a 0-d
/// tensor. `norm_type` is any positive power, or infinity.
Tensor clip_grad_norm_(const Tensors& parameters, double max_norm, double norm_type = 2);

/// Limits each element of the gradients to [-clip_value, clip_value]. NaN stays.
void clip_grad_value_(const Tensors& parameters, double clip_value);

}  // namespace tenon::optim
#pragma GCC visibility pop
