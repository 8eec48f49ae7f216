#include <tenon/ops/activation.hpp>
#include <tenon/ops/math.hpp>
#include <tenon/pointwise.hpp>

#include <numbers>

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
