// What the functions of `linalg` share: their operands' checks, and batches of matrices.
#pragma once

#include <tenon/tensor.hpp>

namespace tenon::linalg {

/// An operand, in f32 if Autocast has left it in 16 bits. Throws unless it is then f32 or f64, with at least two axes.
Tensor as_matrices(const Tensor& a);
Tensor as_square_matrices(const Tensor& a);

/// The same checks for an op's first input.
const Layout& matrices_input(const Signature& signature);
const Layout& square_input(const Signature& signature);

/// The right-hand side of a system with the matrices `a`, as matrices with as many rows.
struct RightSide {
    RightSide(const Tensor& a, const Tensor& b, bool may_be_vectors, bool left = true);

    /// A solution in the form in which `b` was given.
    Tensor restored(const Tensor& x) const;

    Tensor columns;
    /// What the batches of both broadcast to.
    Shape batch;
    bool is_vectors;
    bool is_transposed;
};

/// The axes before the last two, and then `last`.
Shape batch_of(const Shape& shape, const Shape& last = {});

Tensor transposed(const Tensor& a);

/// One identity matrix of the size of the last axis of `a`, with its dtype and device.
Tensor identity_like(const Tensor& a);

}  // namespace tenon::linalg
