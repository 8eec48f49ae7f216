#include "matrices.hpp"

#include <tenon/ops/create.hpp>

#include "tensor/promotion.hpp"

namespace tenon::linalg {
namespace {

const Layout& checked_matrices(const Layout& a) {
    if (a.dtype() != DType::f32 && a.dtype() != DType::f64) fail("the input must be f32 or f64, but is ", a);
    if (a.rank() < 2) fail("shape ", a.shape(), " has fewer than 2 axes");
    return a;
}

const Layout& checked_square(const Layout& a) {
    if (checked_matrices(a).shape()[-1] != a.shape()[-2]) fail("the matrices of shape ", a.shape(), " are not square");
    return a;
}

}  // namespace

Tensor as_matrices(const Tensor& a) {
    Tensor wide = internal::autocast_up(a);
    checked_matrices(wide.array().layout());
    return wide;
}

Tensor as_square_matrices(const Tensor& a) {
    Tensor wide = internal::autocast_up(a);
    checked_square(wide.array().layout());
    return wide;
}

const Layout& matrices_input(const Signature& signature) {
    return checked_matrices(signature.input(0));
}

const Layout& square_input(const Signature& signature) {
    return checked_square(signature.input(0));
}

RightSide::RightSide(const Tensor& a, const Tensor& b, bool may_be_vectors, bool left)
    : columns(internal::autocast_up(b)),
      is_vectors(may_be_vectors && (b.dim() == 1 || b.shape() == a.shape().part(0, a.dim() - 1))),
      is_transposed(!left) {
    if (columns.dtype() != a.dtype()) fail("A is ", a.dtype(), ", but B is ", b.dtype());
    if (is_vectors && !left) fail("B must be a matrix unless `left` is true, but has shape ", b.shape());
    if (is_vectors) columns = columns.unsqueeze(-1);
    if (columns.dim() < 2 || columns.size(left ? -2 : -1) != a.size(-2))
        fail("A ", a.shape(), " and B ", b.shape(), " do not fit ", left ? "A X = B" : "X A = B");
    if (is_transposed) columns = transposed(columns);
    try {
        batch = broadcast_shapes(batch_of(a.shape()), batch_of(columns.shape()));
    } catch (const Error&) {
        fail("the batch axes of A ", a.shape(), " and B ", b.shape(), " cannot be broadcast together");
    }
}

Tensor RightSide::restored(const Tensor& x) const {
    return is_vectors ? x.squeeze(-1) : is_transposed ? transposed(x) : x;
}

Shape batch_of(const Shape& shape, const Shape& last) {
    Shape result = shape.part(0, shape.size() - 2);
    result.append(last);
    return result;
}

Tensor transposed(const Tensor& a) {
    return a.transpose(-1, -2);
}

Tensor identity_like(const Tensor& a) {
    return eye(a.size(-1), {.dtype = a.dtype(), .device = a.device()});
}

}  // namespace tenon::linalg
