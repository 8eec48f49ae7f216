// Drawing from categories in a way that has a gradient.
#include <tenon/ops.hpp>
#include <tenon/pointwise.hpp>

#include "tensor/axes.hpp"
#include "tensor/promotion.hpp"

namespace tenon {

Tensor gumbel_softmax(const Tensor& logits, const GumbelSoftmaxOptions& options) {
    internal::require_floating("gumbel_softmax", logits, "logits");
    return named("gumbel_softmax", [&] {
        if (!(options.tau > 0)) fail("tau must be positive, but is ", options.tau);
        const DType dtype = internal::autocast_up(logits.dtype()), wide = compute_type(dtype);
        const Tensor scores = pointwise(
            "gumbel_softmax", wide, {logits, rand_like(logits, {.dtype = wide}), Operand(options.tau)},
            // A draw of 0 would give infinite noise.
            [](Value x, Value draw, Value tau) { return (x - log(-log(maximum(draw, 1e-30)))) / tau; },
            [](auto grad, auto, auto, auto, auto tau) { return grad / tau; });
        const Tensor soft = softmax(scores, options.dim);
        if (!options.hard || soft.numel() == 0) return soft.to(dtype);
        const Tensor winners = scatter(zeros_like(soft), options.dim, argmax(scores, options.dim, true), 1);
        return (winners + (soft - soft.detach())).to(dtype);
    });
}

}  // namespace tenon
