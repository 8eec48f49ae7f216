#include <tenon/ops.hpp>
#include <tenon/pointwise.hpp>

#include "array/lineage.hpp"
#include "autograd/recomputation.hpp"
#include "ops/composite.hpp"
#include "ops/reduce/pivots.hpp"
#include "tensor/axes.hpp"
#include "tensor/promotion.hpp"

namespace tenon {
namespace {

using namespace internal;

/// A `[c]` vector, ready to broadcast against `x`.
Tensor per_channel(const Tensor& vector, const Tensor& x) {
    return vector.reshape(along_axis(x.dim(), 1, x.size(1)));
}

double values_per_channel(const Shape& shape) {
    return static_cast<double>(shape[0]) * static_cast<double>(shape.part(2, shape.size()).numel());
}

/// Checks the image and the vectors that follow it, and gives the layout of such a vector.
LayoutPtr checked_vectors(const Signature& signature, std::size_t image, std::size_t count) {
    const Layout& x = floating_input(signature, image);
    if (x.rank() < 2 || values_per_channel(x.shape()) < 2) {
        fail("training needs more than one value for each channel, but the input has shape ", x.shape());
    }
    for (std::size_t at = 1; at <= count; ++at) {
        expect_input(signature, image + at, "vector for each channel", compute_type(x.dtype()), x.shape()[1]);
    }
    return Layout::contiguous(compute_type(x.dtype()), x.shape()[1]);
}

Layouts batch_layouts(const Signature& signature) {
    const bool tracks = signature.has_input(3) || signature.has_input(4);
    const LayoutPtr vector = checked_vectors(signature, 0, tracks ? 4 : 2);
    const Layout& x = signature.input(0);
    return {Layout::channels_last(x.dtype(), x.shape()), vector, vector, tracks ? vector : nullptr,
            tracks ? vector : nullptr};
}

Layouts batch_backward_layouts(const Signature& signature) {
    const LayoutPtr vector = checked_vectors(signature, 1, 3);
    const Layout& x = signature.input(1);
    expect_input(signature, 0, "gradient", x.dtype(), x.shape());
    return {Layout::channels_last(x.dtype(), x.shape()), vector, vector};
}

void decompose_batch(const Call& call) {
    const Tensor x = widened(input(call, 0));
    const Axes axes = all_but_channels(x.dim());
    const Tensor average = output(call, 1).copy_(pivoted_mean(x, axes).flatten());
    const Tensor centred = x - per_channel(average, x);
    const Tensor variance = mean(centred * centred, axes);
    const Tensor rstd = output(call, 2).copy_(rsqrt(variance + call.attributes.real("eps")));
    map_elements(
        x.dtype(), {centred, per_channel(rstd * input(call, 1), x), per_channel(input(call, 2), x)},
        [](Value value, Value scale, Value shift) { return value * scale + shift; }, call.outputs.part(0, 1));
    if (!call.outputs[3]) return;
    const double momentum = call.attributes.real("momentum");
    const double count = values_per_channel(x.shape());
    output(call, 3).copy_(input(call, 3) * (1 - momentum) + average * momentum);
    output(call, 4).copy_(input(call, 4) * (1 - momentum) + variance * (momentum * count / (count - 1)));
}

void decompose_batch_backward(const Call& call) {
    const Tensor grad = widened(input(call, 0));
    const Tensor rstd = input(call, 4);
    const Axes axes = all_but_channels(grad.dim());
    const Tensor normalised = (input(call, 1) - per_channel(input(call, 3), grad)) * per_channel(rstd, grad);
    const Tensor weight_grad = output(call, 1).copy_(sum(grad * normalised, axes));
    const Tensor bias_grad = output(call, 2).copy_(sum(grad, axes));
    map_elements(
        grad.dtype(),
        {grad, normalised, per_channel(weight_grad, grad), per_channel(bias_grad, grad),
         per_channel(rstd * input(call, 2), grad), Array::immediate(1 / values_per_channel(grad.shape()))},
        [](Value derivative, Value value, Value by_weight, Value by_bias, Value scale, Value share) {
            return (derivative - (by_bias + value * by_weight) * share) * scale;
        },
        call.outputs.part(0, 1));
}

const Op& forward_op = define_op({
    .name = "batch_norm",
    .shape_rule = batch_layouts,
    .decompose = decompose_batch,
    .may_alias = [](const Signature&, std::size_t output, std::size_t input) { return output >= 3 && output == input; },
    .fusion = Fusion::anywhere,
    .is_timed = true,
});

const Op& backward_op = define_op({
    .name = "batch_norm_backward",
    .shape_rule = batch_backward_layouts,
    .decompose = decompose_batch_backward,
    .fusion = Fusion::anywhere,
    .is_timed = true,
});

/// One of the `[c]` arguments, contiguous and in the wide type; `otherwise` fills it if it is left out.
Tensor channel_vector(const char* role, const Tensor& vector, const Tensor& x, int otherwise = 0) {
    const DType wide = compute_type(x.dtype());
    if (!vector.defined()) return full(x.size(1), otherwise, {.dtype = wide, .device = x.device()});
    if (vector.shape() != Shape(x.size(1)))
        fail("input ", x.shape(), " has ", x.size(1), " channels, but the ", role, " is ", vector.shape());
    if (vector.dtype() != wide && vector.dtype() != x.dtype())
        fail("the input is ", x.dtype(), ", but the ", role, " is ", vector.dtype());
    return vector.to(wide).contiguous();
}

/// The backward op in ordinary ops, with the statistics taken again so that they depend on `x`.
Grads differentiable_batch_gradients(const Tensor& grad, const Tensor& x, const Tensor& weight, double eps) {
    const Axes axes = all_but_channels(x.dim());
    const Tensor centred = x - mean(x, axes, true);
    const Tensor rstd = rsqrt(mean(centred * centred, axes, true) + eps);
    const Tensor normalised = centred * rstd;
    const Tensor by_weight = sum(grad * normalised, axes, true);
    const Tensor by_bias = sum(grad, axes, true);
    const Tensor through_statistics = (by_bias + normalised * by_weight) / values_per_channel(x.shape());
    return {(grad - through_statistics) * (rstd * per_channel(weight, x)), by_weight.flatten(), by_bias.flatten()};
}

Tensor train(const Tensor& x, const Tensor& weight, const Tensor& bias, const Tensor& running_mean,
             const Tensor& running_var, const BatchNormFuncOptions& options) {
    const bool tracks = running_mean.defined() && !is_recomputing();
    const Tensor means = tracks ? channel_vector("running_mean", running_mean.detach(), x) : Tensor();
    const Tensor variances = tracks ? channel_vector("running_var", running_var.detach(), x) : Tensor();
    const Attributes attributes{{"eps", options.eps}, {"momentum", options.momentum}};
    const Arrays results =
        apply(forward_op, {x, weight, bias, means, variances}, attributes, {{}, {}, {}, means, variances});
    // These do not depend on the running statistics, which a checkpoint's second run leaves out.
    Lineage::note(forward_op, {{x, weight, bias}, attributes, {}}, List<Array>(results).part(0, 3));
    for (const auto& [original, updated] : {std::pair(&running_mean, &means), std::pair(&running_var, &variances)}) {
        if (tracks && original->array().storage() != updated->array().storage())
            base::copy(updated->array(), original->array());
    }
    return record(Tensor(results[0]),
                  {.name = "batch_norm",
                   .inputs = {x, weight, bias},
                   .saved = {x, weight, Tensor(results[1]), Tensor(results[2])}},
                  [eps = options.eps](const Saved& saved, const Tensor& grad) {
                      if (grad_enabled())
                          return differentiable_batch_gradients(widened(grad), widened(saved[0]), saved[1], eps);
                      const Arrays grads =
                          apply(backward_op, {grad.channels_last(), saved[0], saved[1], saved[2], saved[3]});
                      return Grads{Tensor(grads[0]), Tensor(grads[1]), Tensor(grads[2])};
                  });
}

Tensor evaluate(const Tensor& x, const Tensor& weight, const Tensor& bias, const Tensor& running_mean,
                const Tensor& running_var, double eps) {
    const Tensor scale = pointwise(
        "batch_norm", weight.dtype(), {weight, channel_vector("running_var", running_var.detach(), x), Operand(eps)},
        [](Value gain, Value variance, Value floor) { return gain * rsqrt(variance + floor); },
        [](auto grad, auto, auto, auto variance, auto floor) { return grad * rsqrt(variance + floor); });
    const Tensor centre = channel_vector("running_mean", running_mean.detach(), x);
    // With a gradient for f32 parameters the products must not be rounded to 16 bits.
    const DType dtype = needs_recording({scale, bias}) ? scale.dtype() : x.dtype();
    return pointwise(
               "batch_norm", dtype, {x, per_channel(scale, x), per_channel(bias, x), per_channel(centre, x)},
               [](Value value, Value gain, Value shift, Value average) { return (value - average) * gain + shift; },
               [](auto grad, auto, auto, auto gain, auto, auto) { return grad * gain; },
               [](auto grad, auto, auto value, auto, auto, auto average) { return grad * (value - average); },
               [](auto grad, auto...) { return grad; })
        .to(x.dtype());
}

}  // namespace

Tensor batch_norm(const Tensor& input, const Tensor& running_mean, const Tensor& running_var,
                  const BatchNormFuncOptions& options) {
    require_floating("batch_norm", input);
    return named("batch_norm", [&] {
        if (input.dim() < 2) fail("the input must be [N, C, ...], but has shape ", input.shape());
        if (running_mean.defined() != running_var.defined() || (!options.training && !running_mean.defined())) {
            fail("both running_mean and running_var are needed, though in training both may be left out");
        }
        if (!(options.eps >= 0)) fail("eps is ", options.eps);
        const Tensor weight = channel_vector("weight", options.weight, input, 1);
        const Tensor bias = channel_vector("bias", options.bias, input, 0);
        if (input.numel() == 0)  // which has no statistics, and gives the parameters gradients of zero
            return (input * per_channel(weight, input) + per_channel(bias, input)).to(input.dtype());
        if (options.training) return train(input.channels_last(), weight, bias, running_mean, running_var, options);
        return evaluate(input, weight, bias, running_mean, running_var, options.eps);
    });
}

}  // namespace tenon
