// The losses that compare each element with a target.
#include <tenon/ops.hpp>
#include <tenon/pointwise.hpp>

#include "tensor/axes.hpp"
#include "tensor/promotion.hpp"

namespace tenon {
namespace {

/// Checks the operands, and gives the dtype of the loss.
DType loss_type(const char* name, const Tensor& input, const Tensor& target) {
    if (input.shape() != target.shape())
        fail(name, ": input ", input.shape(), " and target ", target.shape(), " differ in shape");
    internal::require_floating(name, input);
    return internal::autocast_up(promote_types(input.dtype(), target.dtype()));
}

void require_broadcast(const char* name, const char* role, const Tensor& weight, const Tensor& input) {
    if (weight.defined() &&
        named(name, [&] { return broadcast_shapes(weight.shape(), input.shape()); }) != input.shape()) {
        fail(name, ": the ", role, " ", weight.shape(), " does not broadcast to input ", input.shape());
    }
}

/// The elements' losses are computed in `compute_type(dtype)`, and rounded once they have been reduced.
Tensor reduced(const Tensor& losses, const Tensor& weight, Reduction reduction, DType dtype) {
    const Tensor weighted = weight.defined() ? losses * weight : losses;
    if (reduction == Reduction::none) return weighted.to(dtype);
    return (reduction == Reduction::sum ? sum(weighted) : mean(weighted)).to(dtype);
}

template <class T>
T limited_log(const T& logarithm) {
    return maximum(logarithm, -100);
}

/// log(1 + exp(x)).
template <class T>
T soft_positive(const T& x) {
    return maximum(x, 0) + log1p(exp(-abs(x)));
}

}  // namespace

Tensor mse_loss(const Tensor& input, const Tensor& target, const LossOptions& options) {
    const DType dtype = loss_type("mse_loss", input, target);
    const Tensor losses = pointwise(
        "mse_loss", compute_type(dtype), {input, target}, [](Value x, Value t) { return (x - t) * (x - t); },
        [](auto grad, auto, auto x, auto t) { return 2 * grad * (x - t); },
        [](auto grad, auto, auto x, auto t) { return 2 * grad * (t - x); });
    return reduced(losses, {}, options.reduction, dtype);
}

Tensor l1_loss(const Tensor& input, const Tensor& target, const LossOptions& options) {
    const DType dtype = loss_type("l1_loss", input, target);
    const Tensor losses = pointwise(
        "l1_loss", compute_type(dtype), {input, target}, [](Value x, Value t) { return abs(x - t); },
        [](auto grad, auto, auto x, auto t) { return grad * sign(x - t); },
        [](auto grad, auto, auto x, auto t) { return grad * sign(t - x); });
    return reduced(losses, {}, options.reduction, dtype);
}

Tensor huber_loss(const Tensor& input, const Tensor& target, const HuberLossOptions& options) {
    const DType dtype = loss_type("huber_loss", input, target);
    if (!(options.delta > 0)) fail("huber_loss: delta must be positive, but is ", options.delta);
    const Tensor losses = pointwise(
        "huber_loss", compute_type(dtype), {input, target, Operand(options.delta)},
        [](Value x, Value t, Value delta) {
            const Value gap = abs(x - t);
            return where(gap < delta, 0.5 * gap * gap, delta * (gap - 0.5 * delta));
        },
        [](auto grad, auto, auto x, auto t, auto delta) { return grad * minimum(maximum(x - t, -delta), delta); },
        [](auto grad, auto, auto x, auto t, auto delta) { return grad * minimum(maximum(t - x, -delta), delta); });
    return reduced(losses, {}, options.reduction, dtype);
}

Tensor binary_cross_entropy(const Tensor& input, const Tensor& target, const BinaryCrossEntropyOptions& options) {
    const char* name = "binary_cross_entropy";
    const DType dtype = loss_type(name, input, target);
    require_broadcast(name, "weight", options.weight, input);
    const Tensor losses = pointwise(
        name, compute_type(dtype), {input, target},
        [](Value p, Value t) { return (t - 1) * limited_log(log1p(-p)) - t * limited_log(log(p)); },
        [](auto grad, auto, auto p, auto t) { return grad * (p - t) / maximum(p * (1 - p), 1e-12F); },
        [](auto grad, auto, auto p, auto) { return grad * (limited_log(log1p(-p)) - limited_log(log(p))); });
    return reduced(losses, options.weight, options.reduction, dtype);
}

Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target,
                                        const BinaryCrossEntropyWithLogitsOptions& options) {
    const char* name = "binary_cross_entropy_with_logits";
    const DType dtype = loss_type(name, input, target);
    require_broadcast(name, "weight", options.weight, input);
    require_broadcast(name, "pos_weight", options.pos_weight, input);
    const Tensor losses = pointwise(
        name, compute_type(dtype),
        {input, target, options.pos_weight.defined() ? Operand(options.pos_weight) : Operand(1.0)},
        [](Value x, Value t, Value w) { return (1 - t) * soft_positive(x) + w * t * soft_positive(-x); },
        [](auto grad, auto, auto x, auto t, auto w) { return grad * ((1 - t) * sigmoid(x) - w * t * sigmoid(-x)); },
        [](auto grad, auto, auto x, auto, auto w) { return grad * (w * soft_positive(-x) - soft_positive(x)); },
        [](auto grad, auto, auto x, auto t, auto) { return grad * t * soft_positive(-x); });
    return reduced(losses, options.weight, options.reduction, dtype);
}

}  // namespace tenon
