// The elementary functions of one operand, each with its derivative in terms of the result `y` or the input `x`.
#include <tenon/ops/math.hpp>
#include <tenon/pointwise.hpp>

#include <numbers>

#include "tensor/promotion.hpp"

namespace tenon {
namespace {

template <int Opcode, class Derivative>
Tensor function(const char* name, const Tensor& input, Derivative derivative) {
    const DType dtype = floating_result_type({input});
    return pointwise(
        name, Opcode == TENON_OP_TANH ? dtype : internal::autocast_up(dtype), {input},
        [](Value x) { return unary(Opcode, x); }, derivative);
}

}  // namespace

Tensor abs(const Tensor& input) {
    return pointwise(
        "abs", input.dtype(), {input}, [](Value x) { return abs(x); },
        [](auto grad, auto, auto x) { return grad * sign(x); });
}

Tensor sqrt(const Tensor& input) {
    return function<TENON_OP_SQRT>("sqrt", input, [](auto grad, auto y, auto) { return grad / (2 * y); });
}

Tensor rsqrt(const Tensor& input) {
    return function<TENON_OP_RSQRT>("rsqrt", input, [](auto grad, auto y, auto) { return -0.5 * grad * y * y * y; });
}

Tensor exp(const Tensor& input) {
    return function<TENON_OP_EXP>("exp", input, [](auto grad, auto y, auto) { return grad * y; });
}

Tensor expm1(const Tensor& input) {
    return function<TENON_OP_EXPM1>("expm1", input, [](auto grad, auto, auto x) { return grad * exp(x); });
}

Tensor log(const Tensor& input) {
    return function<TENON_OP_LOG>("log", input, [](auto grad, auto, auto x) { return grad / x; });
}

Tensor log1p(const Tensor& input) {
    return function<TENON_OP_LOG1P>("log1p", input, [](auto grad, auto, auto x) { return grad / (1 + x); });
}

Tensor sin(const Tensor& input) {
    return function<TENON_OP_SIN>("sin", input, [](auto grad, auto, auto x) { return grad * cos(x); });
}

Tensor cos(const Tensor& input) {
    return function<TENON_OP_COS>("cos", input, [](auto grad, auto, auto x) { return -grad * sin(x); });
}

Tensor tan(const Tensor& input) {
    return function<TENON_OP_TAN>("tan", input, [](auto grad, auto y, auto) { return grad * (1 + y * y); });
}

Tensor asin(const Tensor& input) {
    return function<TENON_OP_ASIN>("asin", input,
                                   [](auto grad, auto, auto x) { return grad * rsqrt((1 - x) * (1 + x)); });
}

Tensor acos(const Tensor& input) {
    return function<TENON_OP_ACOS>("acos", input,
                                   [](auto grad, auto, auto x) { return -grad * rsqrt((1 - x) * (1 + x)); });
}

Tensor atan(const Tensor& input) {
    return function<TENON_OP_ATAN>("atan", input, [](auto grad, auto, auto x) { return grad / (1 + x * x); });
}

Tensor sinh(const Tensor& input) {
    return function<TENON_OP_SINH>("sinh", input, [](auto grad, auto, auto x) { return grad * cosh(x); });
}

Tensor cosh(const Tensor& input) {
    return function<TENON_OP_COSH>("cosh", input, [](auto grad, auto, auto x) { return grad * sinh(x); });
}

Tensor tanh(const Tensor& input) {
    return function<TENON_OP_TANH>("tanh", input, [](auto grad, auto y, auto) { return grad * (1 - y * y); });
}

Tensor erf(const Tensor& input) {
    return function<TENON_OP_ERF>(
        "erf", input, [](auto grad, auto, auto x) { return grad * (2 * std::numbers::inv_sqrtpi) * exp(-x * x); });
}

}  // namespace tenon
