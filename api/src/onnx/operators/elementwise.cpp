// Functions of single elements, and activations.
#include <cfloat>

#include "operators.hpp"

namespace tenon::onnx {
namespace {

template <Tensor (*function)(const Tensor&)>
Results unary(const OnnxNode& node) {
    return function(node.input(0));
}

template <Tensor (*function)(const Operand&, const Operand&)>
Results binary(const OnnxNode& node) {
    return function(node.input(0), node.input(1));
}

template <Tensor (*function)(const Operand&, const Operand&)>
Results variadic(const OnnxNode& node) {
    Tensor result = node.input(0);
    for (std::size_t index = 1; index < node.input_count(); ++index) result = function(result, node.input(index));
    return result;
}

/// For an activation of several steps, which rounds only once.
template <Tensor (*function)(const OnnxNode&, const Tensor&)>
Results activation(const OnnxNode& node) {
    const Tensor x = node.input(0);
    return function(node, widened(x)).to(x.dtype());
}

Tensor divide(const Operand& a, const Operand& b) {
    return is_floating(a.tensor().dtype()) ? a / b : floor_divide(a - fmod(a, b), b);
}

Results power(const OnnxNode& node) {
    const Tensor base = node.input(0), exponent = node.input(1);
    if (node.is_known(1) && exponent.dim() == 0 && node.real_of(1) == 2) return base * base;
    if (is_floating(base.dtype())) return pow(base, exponent.to(compute_type(base.dtype()))).to(base.dtype());
    const DType wide = is_floating(exponent.dtype()) ? DType::f64 : DType::i64;
    return pow(base.to(wide), exponent.to(wide)).to(base.dtype());
}

Results clip(const OnnxNode& node) {
    const Tensor x = node.input(0);
    if (node.version() < 11) return clamp(x, node.real("min", -FLT_MAX), node.real("max", FLT_MAX));
    if (node.is_known(1) && node.is_known(2) && node.real_of(1) == 0 && node.real_of(2) == 6) return relu6(x);
    const auto bound = [&](std::size_t index) {
        return node.has_input(index) ? node.input(index).reshape({}) : Tensor();
    };
    return node.has_input(1) || node.has_input(2) ? clamp(x, bound(1), bound(2)) : x;
}

Results is_infinite(const OnnxNode& node) {
    const Tensor x = node.input(0);
    const bool finds_positive = node.integer("detect_positive", 1) != 0;
    if (node.integer("detect_negative", 1) != 0) return finds_positive ? isinf(x) : x == -INFINITY;
    return finds_positive ? x == INFINITY : zeros_like(x, {.dtype = DType::boolean});
}

Results cast_bits(const OnnxNode& node) {
    const DType dtype = dtype_of_number(node.integer("to"));
    const Array bits = node.input(0).detach().contiguous().array();
    if (size_of(dtype) != size_of(bits.dtype())) fail(bits.dtype(), " and ", dtype, " differ in size");
    const DType stored = dtype == DType::boolean ? DType::u8 : dtype;
    return Tensor(Array(bits.storage(), Layout::contiguous(stored, bits.shape()), bits.offset())).clone().to(dtype);
}

Results shift(const OnnxNode& node) {
    return choice(node, "direction", {"LEFT", "RIGHT"}) == 0 ? node.input(0) << node.input(1)
                                                             : node.input(0) >> node.input(1);
}

Tensor gelu_of(const OnnxNode& node, const Tensor& x) {
    return gelu(x, {static_cast<GeluApproximation>(choice(node, "approximate", {"none", "tanh"}))});
}

Tensor swish(const OnnxNode& node, const Tensor& x) {
    return node.real("alpha", 1) == 1 ? silu(x) : x * sigmoid(x * node.real("alpha"));
}

template <Tensor (*gate)(const OnnxNode&, const Tensor&)>
Tensor gated(const OnnxNode& node, const Tensor& x) {
    return gate(node, x) * node.input(1);
}

Tensor celu(const OnnxNode& node, const Tensor& x) {
    const double alpha = node.real("alpha", 1);
    return where(x > 0, x, expm1(minimum(x, 0) / alpha) * alpha);
}

Tensor hard_sigmoid(const OnnxNode& node, const Tensor& x) {
    return hardtanh(x * node.real("alpha", 0.2) + node.real("beta", 0.5), 0, 1);
}

Tensor shrink(const OnnxNode& node, const Tensor& x) {
    const double limit = node.real("lambd", 0.5), bias = node.real("bias", 0);
    return where(x < -limit, x + bias, where(x > limit, x - bias, 0));
}

Results scaled_elu(const OnnxNode& node) {
    return elu(node.input(0), node.real("alpha", 1.67326319217681884765625)) *
           node.real("gamma", 1.05070102214813232421875);
}

Results mean_of(const OnnxNode& node) {
    return variadic<operator+ >(node).tensors[0] / static_cast<double>(node.input_count());
}

constexpr Operator rows[] = {
    {"Abs", 6, unary<abs>},
    {"Acos", 7, unary<acos>},
    {"Acosh", 9, unary<acosh>},
    {"Add", 7, binary<operator+ >},
    {"And", 7, binary<bitwise_and>},
    {"Asin", 7, unary<asin>},
    {"Asinh", 9, unary<asinh>},
    {"Atan", 7, unary<atan>},
    {"Atanh", 9, unary<atanh>},
    {"BitCast", 26, cast_bits},
    {"BitShift", 11, shift},
    {"BitwiseAnd", 18, binary<bitwise_and>},
    {"BitwiseNot", 18, unary<bitwise_not>},
    {"BitwiseOr", 18, binary<bitwise_or>},
    {"BitwiseXor", 18, binary<bitwise_xor>},
    {"Cast", 6, [](N n) -> Results { return n.input(0).to(dtype_of_number(n.integer("to"))); }},
    {"CastLike", 15, [](N n) -> Results { return n.input(0).to(n.input(1).dtype()); }, {.outlines = {1}}},
    {"Ceil", 6, unary<ceil>},
    {"Celu", 12, activation<celu>},
    {"Clip", 6, clip, {.settings = {1, 2}}},
    {"Cos", 7, unary<cos>},
    {"Cosh", 9, unary<cosh>},
    {"Div", 7, binary<divide>},
    {"Elu", 6, [](N n) -> Results { return elu(n.input(0), n.real("alpha", 1)); }},
    {"Equal", 7, binary<operator== >},
    {"Erf", 9, [](N n) -> Results { return typed_as(erf(n.input(0)), n.input(0)); }},
    {"Exp", 6, unary<exp>},
    {"Expm1", 29, unary<expm1>},
    {"Floor", 6, unary<floor>},
    {"GeGLU", 29, activation<gated<gelu_of>>},
    {"Gelu", 20, [](N n) -> Results { return gelu_of(n, n.input(0)); }},
    {"Greater", 7, binary<(operator>)>},
    {"GreaterOrEqual", 12, binary<(operator>=)>},
    {"HardSigmoid", 6, activation<hard_sigmoid>},
    {"HardSwish", 14, unary<hardswish>},
    {"IsInf", 10, is_infinite},
    {"IsNaN", 9, unary<isnan>},
    {"LeakyRelu", 6, [](N n) -> Results { return leaky_relu(n.input(0), n.real("alpha", 0.01)); }},
    {"Less", 7, binary<(operator<)>},
    {"LessOrEqual", 12, binary<(operator<=)>},
    {"Log", 6, unary<log>},
    {"Log1p", 29, unary<log1p>},
    {"Max", 6, variadic<maximum>},
    {"Mean", 6, mean_of},
    {"Min", 6, variadic<minimum>},
    {"Mish", 18, unary<mish>},
    {"Mod", 10, [](N n) { return n.integer("fmod", 0) != 0 ? binary<fmod>(n) : binary<remainder>(n); }},
    {"Mul", 7, binary<operator*>},
    {"Neg", 6, unary<neg>},
    {"Not", 1, unary<logical_not>},
    {"Or", 7, binary<bitwise_or>},
    {"PRelu", 7, [](N n) -> Results { return where(n.input(0) > 0, n.input(0), n.input(0) * n.input(1)); }},
    {"Pow", 7, power},
    {"Reciprocal", 6, [](N n) -> Results { return 1 / n.input(0); }},
    {"Relu", 6, unary<relu>},
    {"Round", 11, unary<round>},
    {"Selu", 6, scaled_elu},
    {"Shrink", 9, activation<shrink>},
    {"Sigmoid", 6, unary<sigmoid>},
    {"Sign", 9, [](N n) -> Results { return where(isnan(n.input(0)), n.input(0), sign(n.input(0))); }},
    {"Sin", 7, unary<sin>},
    {"Sinh", 9, unary<sinh>},
    {"Softplus", 1, [](N n) -> Results { return softplus(n.input(0), {.threshold = 40}); }},
    {"Softsign", 1, [](N n) -> Results { return n.input(0) / (1 + abs(n.input(0))); }},
    {"Sqrt", 6, unary<sqrt>},
    {"Sub", 7, binary<operator- >},
    {"Sum", 6, variadic<operator+ >},
    {"SwiGLU", 28, activation<gated<swish>>},
    {"Swish", 24, activation<swish>},
    {"Tan", 7, unary<tan>},
    {"Tanh", 6, unary<tanh>},
    {"ThresholdedRelu", 10, [](N n) -> Results { return where(n.input(0) > n.real("alpha", 1), n.input(0), 0); }},
    {"Where", 9, [](N n) -> Results { return where(n.input(0), n.input(1), n.input(2)); }},
    {"Xor", 7, binary<bitwise_xor>},
};

}  // namespace

const Family elementwise_operators = rows;

}  // namespace tenon::onnx
