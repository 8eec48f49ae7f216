#include <tenon/ops/activation.hpp>
#include <tenon/ops/math.hpp>
#include <tenon/ops/shape.hpp>
#include <tenon/pointwise.hpp>

#include <numbers>

#include "tensor/axes.hpp"
#include "tensor/promotion.hpp"

namespace tenon {
namespace {

constexpr double inverse_sqrt2 = 1 / std::numbers::sqrt2;

// The tanh form of GELU is x * sigmoid(2u) for u = sqrt(2 / pi) * (x + 0.044715 x^3), which needs one exp and keeps its
// accuracy in the negative tail.
constexpr double gelu_linear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double gelu_cubic = 0.044715 * gelu_linear;

Tensor gelu_by_tanh(const Tensor& input) {
    return pointwise(
        "gelu", floating_result_type({input}), {input},
        [](Value x) { return x * sigmoid(x * (gelu_linear + gelu_cubic * x * x)); },
        [](auto grad, auto, auto x) {
            const auto gate = sigmoid(x * (gelu_linear + gelu_cubic * x * x));
            return grad * (gate + gate * (1 - gate) * x * (gelu_linear + 3 * gelu_cubic * x * x));
        });
}

constexpr double selu_scale = 1.0507009873554804934;
constexpr double selu_alpha = 1.6732632423543772848;

Value hard_gate(Value x) {
    return minimum(maximum(x + 3, 0), 6) * (1.0 / 6);
}

/// Beyond 20 it is 1 to the last digit, and the limit keeps `exp` finite.
template <class T>
T mish_gate(const T& x) {
    return tanh(log1p(exp(minimum(x, 20))));
}

}  // namespace

Tensor relu(const Tensor& input) {
    internal::reject_bool("relu", {input});
    return pointwise(
        "relu", input.dtype(), {input}, [](Value x) { return maximum(x, 0); },
        [](auto grad, auto y, auto) { return where(y <= 0, 0, grad); });
}

Tensor leaky_relu(const Tensor& input, double negative_slope) {
    return pointwise(
        "leaky_relu", floating_result_type({input}), {input, Operand(negative_slope)},
        [](Value x, Value slope) { return where(x > 0, x, x * slope); },
        [](auto grad, auto, auto x, auto slope) { return where(x > 0, grad, grad * slope); });
}

Tensor elu(const Tensor& input, double alpha) {
    return pointwise(
        "elu", floating_result_type({input}), {input, Operand(alpha)},
        [](Value x, Value scale) { return where(x > 0, x, scale * expm1(x)); },
        [](auto grad, auto, auto x, auto scale) { return where(x > 0, grad, grad * scale * exp(where(x > 0, 0, x))); });
}

Tensor selu(const Tensor& input) {
    return pointwise(
        "selu", floating_result_type({input}), {input},
        [](Value x) { return where(x > 0, selu_scale * x, selu_scale * selu_alpha * expm1(x)); },
        [](auto grad, auto, auto x) {
            return where(x > 0, grad * selu_scale, grad * (selu_scale * selu_alpha) * exp(where(x > 0, 0, x)));
        });
}

Tensor prelu(const Tensor& input, const Tensor& weight) {
    const std::int64_t channels = input.dim() > 1 ? input.size(1) : 1;
    if (weight.dim() > 1 || (weight.numel() != 1 && weight.numel() != channels))
        fail("prelu: input ", input.shape(), " needs 1 or ", channels, " slopes, but weight is ", weight.shape());
    const Tensor slopes =
        weight.reshape(input.dim() > 1 ? internal::along_axis(input.dim(), 1, weight.numel()) : Shape());
    return pointwise(
        "prelu", floating_result_type({input}), {input, slopes},
        [](Value x, Value slope) { return where(x > 0, x, x * slope); },
        [](auto grad, auto, auto x, auto slope) { return where(x > 0, grad, grad * slope); },
        [](auto grad, auto, auto x, auto) { return where(x > 0, 0, grad * x); });
}

Tensor hardtanh(const Tensor& input, double min_val, double max_val) {
    internal::reject_bool("hardtanh", {input});
    if (!(min_val <= max_val)) fail("hardtanh: min_val ", min_val, " is not at most max_val ", max_val);
    return pointwise(
        "hardtanh", input.dtype(), {input, Operand(min_val), Operand(max_val)},
        [](Value x, Value low, Value high) { return minimum(maximum(x, low), high); },
        [](auto grad, auto, auto x, auto low, auto high) { return where((x <= low) | (x >= high), 0, grad); });
}

Tensor relu6(const Tensor& input) {
    internal::reject_bool("relu6", {input});
    return pointwise(
        "relu6", input.dtype(), {input}, [](Value x) { return minimum(maximum(x, 0), 6); },
        [](auto grad, auto y, auto) { return where((y <= 0) | (y >= 6), 0, grad); });
}

Tensor hardsigmoid(const Tensor& input) {
    return pointwise(
        "hardsigmoid", floating_result_type({input}), {input}, [](Value x) { return hard_gate(x); },
        [](auto grad, auto, auto x) { return where(abs(x) < 3, grad / 6, 0); });
}

Tensor hardswish(const Tensor& input) {
    return pointwise(
        "hardswish", floating_result_type({input}), {input}, [](Value x) { return x * hard_gate(x); },
        [](auto grad, auto, auto x) { return where(x <= -3, 0, where(x >= 3, grad, grad * (x / 3 + 0.5))); });
}

Tensor gelu(const Tensor& input, const GeluOptions& options) {
    if (options.approximate == GeluApproximation::tanh) return gelu_by_tanh(input);
    return pointwise(
        "gelu", floating_result_type({input}), {input}, [](Value x) { return 0.5 * x * (1 + erf(x * inverse_sqrt2)); },
        [](auto grad, auto, auto x) {
            const auto density = exp(-0.5 * x * x) * (inverse_sqrt2 * std::numbers::inv_sqrtpi);
            return grad * (0.5 * (1 + erf(x * inverse_sqrt2)) + x * density);
        });
}

Tensor silu(const Tensor& input) {
    return pointwise(
        "silu", floating_result_type({input}), {input}, [](Value x) { return x / (1 + exp(-x)); },
        [](auto grad, auto, auto x) {
            const auto gate = sigmoid(x);
            return grad * gate * (1 + x * (1 - gate));
        });
}

Tensor mish(const Tensor& input) {
    return pointwise(
        "mish", floating_result_type({input}), {input}, [](Value x) { return x * mish_gate(x); },
        [](auto grad, auto, auto x) {
            const auto gate = mish_gate(x);
            return grad * (gate + x * sigmoid(x) * (1 - gate * gate));
        });
}

Tensor logsigmoid(const Tensor& input) {
    return pointwise(
        "logsigmoid", internal::autocast_up(floating_result_type({input})), {input},
        [](Value x) { return minimum(x, 0) - log1p(exp(-abs(x))); },
        [](auto grad, auto, auto x) { return grad * sigmoid(-x); });
}

Tensor glu(const Tensor& input, Axis dim) {
    const std::int64_t axis = internal::wrap_axis("glu", dim, input.shape());
    if (input.dim() == 0 || input.size(axis) % 2 != 0)
        fail("glu: axis ", axis, " of ", input.shape(), " has no halves");
    const std::int64_t half = input.size(axis) / 2;
    const Tensors halves = split(input, {half, half}, axis);
    return pointwise(
        "glu", floating_result_type({input}), {halves[0], halves[1]}, [](Value x, Value z) { return x * sigmoid(z); },
        [](auto grad, auto, auto, auto z) { return grad * sigmoid(z); },
        [](auto grad, auto, auto x, auto z) { return grad * x * sigmoid(z) * sigmoid(-z); });
}

Tensor sigmoid(const Tensor& input) {
    return pointwise(
        "sigmoid", floating_result_type({input}), {input}, [](Value x) { return sigmoid(x); },
        [](auto grad, auto y, auto) { return grad * y * (1 - y); });
}

Tensor softplus(const Tensor& input, const SoftplusOptions& options) {
    return pointwise(
        "softplus", internal::autocast_up(floating_result_type({input})),
        {input, Operand(options.beta), Operand(options.threshold)},
        [](Value x, Value beta, Value threshold) {
            const Value scaled = x * beta;
            return where(scaled > threshold, x, (maximum(scaled, 0) + log1p(exp(-abs(scaled)))) / beta);
        },
        [](auto grad, auto, auto x, auto beta, auto threshold) {
            return where(x * beta > threshold, grad, grad * sigmoid(x * beta));
        });
}

}  // namespace tenon
