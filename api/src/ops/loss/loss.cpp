// The losses that compare each element with a target, or vectors with each other.
#include <tenon/ops.hpp>
#include <tenon/pointwise.hpp>

#include <cmath>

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
            const Value gap = x - t, slope = minimum(maximum(gap, -delta), delta);
            return slope * (gap - 0.5 * slope);
        },
        [](auto grad, auto, auto x, auto t, auto delta) { return grad * minimum(maximum(x - t, -delta), delta); },
        [](auto grad, auto, auto x, auto t, auto delta) { return grad * minimum(maximum(t - x, -delta), delta); });
    return reduced(losses, {}, options.reduction, dtype);
}

Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, const SmoothL1LossOptions& options) {
    const DType dtype = loss_type("smooth_l1_loss", input, target);
    if (!(options.beta >= 0)) fail("smooth_l1_loss: beta must not be negative, but is ", options.beta);
    if (options.beta == 0) return l1_loss(input, target, {options.reduction});
    return (huber_loss(internal::widened(input), target, {options.reduction, options.beta}) / options.beta).to(dtype);
}

Tensor kl_div(const Tensor& input, const Tensor& target, const KLDivOptions& options) {
    const DType dtype = loss_type("kl_div", input, target), wide = compute_type(dtype);
    // An outcome that the target rules out adds nothing, whatever the input says of it.
    const auto of_logarithms = [&] {
        return pointwise(
            "kl_div", wide, {input, target},
            [](Value x, Value t) { return where(t == -INFINITY, 0, exp(t) * (t - x)); },
            [](auto grad, auto, auto, auto t) { return -grad * exp(t); },
            [](auto grad, auto, auto x, auto t) { return where(t == -INFINITY, 0, grad * exp(t) * (t - x + 1)); });
    };
    const auto of_probabilities = [&] {
        return pointwise(
            "kl_div", wide, {input, target}, [](Value x, Value t) { return where(t == 0, 0, t * (log(t) - x)); },
            [](auto grad, auto, auto, auto t) { return -grad * t; },
            [](auto grad, auto, auto x, auto t) { return where(t == 0, 0, grad * (log(t) - x + 1)); });
    };
    const Tensor losses = options.log_target ? of_logarithms() : of_probabilities();
    if (options.reduction == KLDivReduction::batchmean)
        return (sum(losses) / (input.dim() > 0 ? input.size(0) : 1)).to(dtype);
    return reduced(losses, {}, static_cast<Reduction>(options.reduction), dtype);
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

Tensor cosine_similarity(const Tensor& x1, const Tensor& x2, Axis dim, double eps) {
    return named("cosine_similarity", [&] {
        if (!(eps >= 0)) fail("eps must not be negative, but is ", eps);
        const DType dtype = internal::autocast_up(floating_result_type({x1, x2}));
        const Shape shape = broadcast_shapes(x1.shape(), x2.shape());
        const std::int64_t axis = internal::wrap_axis("cosine_similarity", dim, shape);
        // Only the summed axis is spread, so each vector is normalised once.
        const auto direction = [&](const Tensor& x) {
            Shape own = Shape::filled(std::ssize(shape) - x.dim(), 1);
            own.append(x.shape());
            if (!own.empty()) own[axis] = shape[axis];
            const Tensor vectors = x.to(compute_type(dtype)).expand(own);
            return vectors / clamp(norm(vectors, 2, axis, true), eps);
        };
        return sum(direction(x1) * direction(x2), axis).to(dtype);
    });
}

Tensor cosine_embedding_loss(const Tensor& input1, const Tensor& input2, const Tensor& target,
                             const CosineEmbeddingLossOptions& options) {
    const char* name = "cosine_embedding_loss";
    const DType dtype = loss_type(name, input1, input2);
    if (input1.dim() < 1 || input1.dim() > 2) fail(name, ": the inputs must be [D] or [N, D], not ", input1.shape());
    const Tensor a = input1.to(compute_type(dtype)), b = input2.to(compute_type(dtype));
    constexpr double least_square = 1e-12;
    const Tensor cosines = sum(a * b, -1) / sqrt((sum(a * a, -1) + least_square) * (sum(b * b, -1) + least_square));
    require_broadcast(name, "target", target, cosines);
    const Tensor losses = where(target == 1, 1 - cosines, where(target == -1, clamp(cosines - options.margin, 0), 0));
    return reduced(losses, {}, options.reduction, dtype);
}

Tensor triplet_margin_loss(const Tensor& anchor, const Tensor& positive, const Tensor& negative,
                           const TripletMarginLossOptions& options) {
    return named("triplet_margin_loss", [&] {
        if (anchor.dim() != positive.dim() || anchor.dim() != negative.dim())
            fail(anchor.shape(), ", ", positive.shape(), " and ", negative.shape(), " differ in rank");
        if (!(options.margin > 0)) fail("the margin must be positive, but is ", options.margin);
        const DType dtype = internal::autocast_up(floating_result_type({anchor, positive, negative}));
        const auto distance = [&](const Tensor& a, const Tensor& b) {
            return norm(a.to(compute_type(dtype)) - b + options.eps, options.p, -1);
        };
        Tensor to_negative = distance(anchor, negative);
        if (options.swap) to_negative = minimum(to_negative, distance(positive, negative));
        const Tensor losses = clamp(options.margin + distance(anchor, positive) - to_negative, 0);
        return reduced(losses, {}, options.reduction, dtype);
    });
}

}  // namespace tenon
