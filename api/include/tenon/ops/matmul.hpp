// Matrix products. Operands whose products are summed must have one dtype.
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

/// `matmul` of two matrices, and of two batches of as many. Nothing broadcasts.
Tensor mm(const Tensor& a, const Tensor& b);
Tensor bmm(const Tensor& a, const Tensor& b);

/// The factors in `beta * input + alpha * product`. If `beta` is 0, the input's values are not read.
struct AddProductOptions {
    double beta = 1;
    double alpha = 1;
};

/// `mm` and `bmm`, added to an input that broadcasts to the product.
Tensor addmm(const Tensor& input, const Tensor& a, const Tensor& b, const AddProductOptions& options = {});
Tensor baddbmm(const Tensor& input, const Tensor& a, const Tensor& b, const AddProductOptions& options = {});

/// Each element of one vector times each of another.
Tensor outer(const Tensor& a, const Tensor& b);

/// The Kronecker product: a copy of `b` for each element of `a`, times that element.
Tensor kron(const Tensor& a, const Tensor& b);

/// The cross product along an axis of size 3. The other axes broadcast.
Tensor cross(const Tensor& a, const Tensor& b, Axis dim = -1);

/// Sums products over the last `count` axes of `a` and the first of `b`, or over the listed axes of each.
/// Those do not broadcast.
Tensor tensordot(const Tensor& a, const Tensor& b, std::int64_t count = 2);
Tensor tensordot(const Tensor& a, const Tensor& b, const Axes& a_dims, const Axes& b_dims);

/// Sums of products in Einstein's notation: `einsum("bqd,bkd->bqk", {queries, keys})`. Letters name axes, `...` stands
/// for any others, and a size of 1 broadcasts. Without `->`, the result has the letters that occur once, in
/// alphabetical order. Operands are multiplied in pairs, and first those whose product frees the most memory.
Tensor einsum(std::string_view equation, const Tensors& operands);

}  // namespace tenon
#pragma GCC visibility pop
