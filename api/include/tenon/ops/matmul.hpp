// Matrix products. The operands must have one dtype.
#pragma once

#include <tenon/tensor.hpp>

#pragma GCC visibility push(default)
namespace tenon {

/// NumPy's `@`: leading axes broadcast, and a 1-d operand is a vector.
Tensor matmul(const Tensor& a, const Tensor& b);

/// The inner product of two vectors.
Tensor dot(const Tensor& a, const Tensor& b);

/// `input @ weight.T + bias`, for an input `[..., in]`, a weight `[out, in]` and an optional bias `[out]`.
Tensor linear(const Tensor& input, const Tensor& weight, const Tensor& bias = {});

}  // namespace tenon
#pragma GCC visibility pop
