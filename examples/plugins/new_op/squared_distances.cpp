// A new op: its shape rule, its decomposition and its gradient. kernel.cpp adds a kernel for it.
#include "squared_distances.hpp"

#include <tenon/autograd.hpp>
#include <tenon/ops.hpp>

using namespace tenon;

namespace {

Layouts shape_rule(const Signature& signature) {
    const Layout& a = signature.input(0);
    const Layout& b = signature.input(1);
    if (a.rank() != 2 || b.rank() != 2 || a.shape()[1] != b.shape()[1])
        fail(a, " and ", b, " are not matrices with rows of one length");
    if (!is_floating(a.dtype()) || a.dtype() != b.dtype()) fail(a, " and ", b, " must have one floating dtype");
    return {Layout::contiguous(a.dtype(), {a.shape()[0], b.shape()[0]})};
}

/// It runs wherever no kernel takes the op, at the price of an [m, n, d] intermediate.
void decompose(const Call& call) {
    const Tensor differences = Tensor(*call.inputs[0]).unsqueeze(1) - Tensor(*call.inputs[1]);
    Tensor(*call.outputs[0]).copy_(sum(differences * differences, 2));
}

// None of Tenon's own ops will ever have a dot in its name.
const Op& op = define_op({.name = "example.squared_distances", .shape_rule = shape_rule, .decompose = decompose});

/// The gradient for `own`, given that of its distances to `others`.
Tensor gradient(const Tensor& grad, const Tensor& own, const Tensor& others) {
    return 2 * (sum(grad, 1, true) * own - matmul(grad, others));
}

}  // namespace

Tensor squared_distances(const Tensor& a, const Tensor& b) {
    const Tensor result(apply(op, {a, b})[0]);
    return record(result, {.name = op.name, .inputs = {a, b}, .saved = {a, b}},
                  [](const Saved& saved, const Tensor& grad) {
                      return Grads{saved.needs(0) ? gradient(grad, saved[0], saved[1]) : Tensor(),
                                   saved.needs(1) ? gradient(grad.t(), saved[1], saved[0]) : Tensor()};
                  });
}
