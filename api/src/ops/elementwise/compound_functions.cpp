// The elementary functions that have no opcode, as formulas that neither overflow early nor lose digits near 0.
#include <tenon/ops.hpp>
#include <tenon/pointwise.hpp>

#include <cmath>
#include <numbers>

#include "tensor/promotion.hpp"

namespace tenon {
namespace {

using std::numbers::ln10, std::numbers::ln2, std::numbers::pi;

/// Beyond this, adding 1 to a square changes nothing even in f64.
constexpr double huge = 1 << 28;

DType real_type(List<TensorRef> operands) {
    return internal::autocast_up(floating_result_type(operands));
}

/// A logarithm within rounding of a whole number becomes that number, so that those of the base's powers are exact.
Value snapped(Value logarithm) {
    const Value whole = round(logarithm);
    return where(abs(logarithm - whole) < 2 * epsilon_of(expression::working_type()) * abs(whole), whole, logarithm);
}

/// Also for -0.
Value is_negative(Value x) {
    return (x < 0) | (1 / x < 0);
}

template <class T>
T over_squares(const T& value, const T& a, const T& b) {
    const T squares = a * a + b * b;
    return where(squares == 0, 0, value / where(squares == 0, 1, squares));
}

double largest_finite(DType dtype) {
    const int highest_exponent = dtype == DType::f64 ? 1023 : dtype == DType::f16 ? 15 : 127;
    return std::ldexp(2 - std::ldexp(1.0, 1 - traits_of(dtype).digits), highest_exponent);
}

}  // namespace

Tensor exp2(const Tensor& input) {
    return pointwise(
        "exp2", real_type({input}), {input}, [](Value x) { return pow(2, x); },
        [](auto grad, auto y, auto) { return grad * y * ln2; });
}

Tensor log2(const Tensor& input) {
    return pointwise(
        "log2", real_type({input}), {input}, [](Value x) { return snapped(log(x) / ln2); },
        [](auto grad, auto, auto x) { return grad / (x * ln2); });
}

Tensor log10(const Tensor& input) {
    return pointwise(
        "log10", real_type({input}), {input}, [](Value x) { return snapped(log(x) / ln10); },
        [](auto grad, auto, auto x) { return grad / (x * ln10); });
}

Tensor asinh(const Tensor& input) {
    const auto formula = [](Value x) {
        const Value a = abs(x);
        const Value size = where(a > huge, log(a) + ln2, log1p(a + a * a / (1 + sqrt(1 + a * a))));
        return where(is_negative(x), -size, size);
    };
    return pointwise("asinh", real_type({input}), {input}, formula,
                     [](auto grad, auto, auto x) { return grad * rsqrt(1 + x * x); });
}

Tensor acosh(const Tensor& input) {
    const auto formula = [](Value x) {
        const Value excess = x - 1;
        return where(x > huge, log(x) + ln2, log1p(excess + sqrt(excess) * sqrt(x + 1)));
    };
    return pointwise("acosh", real_type({input}), {input}, formula,
                     [](auto grad, auto, auto x) { return grad * rsqrt((x - 1) * (x + 1)); });
}

Tensor atanh(const Tensor& input) {
    return pointwise(
        "atanh", real_type({input}), {input}, [](Value x) { return 0.5 * (log1p(x) - log1p(-x)); },
        [](auto grad, auto, auto x) { return grad / ((1 - x) * (1 + x)); });
}

Tensor atan2(const Operand& y, const Operand& x) {
    const auto formula = [](Value up, Value along) {
        const Value slope = where(abs(up) == abs(along), where(up == 0, 0, Value(1).as(expression::working_type())),
                                  abs(up) / abs(along));
        const Value angle = where(is_negative(along), pi - atan(slope), atan(slope));
        return where(is_negative(up), -angle, angle);
    };
    return pointwise(
        "atan2", real_type({y, x}), {y, x}, formula,
        [](auto grad, auto, auto up, auto along) { return grad * over_squares(along, up, along); },
        [](auto grad, auto, auto up, auto along) { return -grad * over_squares(up, up, along); });
}

Tensor hypot(const Operand& a, const Operand& b) {
    const auto formula = [](Value x, Value y) {
        const Value larger = maximum(abs(x), abs(y));
        const Value ratio = minimum(abs(x), abs(y)) / larger;
        const Value length = where(larger == 0, 0, larger * sqrt(1 + ratio * ratio));
        return where((abs(x) == INFINITY) | (abs(y) == INFINITY), INFINITY, length);
    };
    return pointwise(
        "hypot", real_type({a, b}), {a, b}, formula,
        [](auto grad, auto length, auto x, auto) { return grad * (x / length); },
        [](auto grad, auto length, auto, auto y) { return grad * (y / length); });
}

Tensor logaddexp(const Operand& a, const Operand& b) {
    return pointwise(
        "logaddexp", real_type({a, b}), {a, b},
        [](Value x, Value y) { return where(x == y, x + ln2, maximum(x, y) + log1p(exp(-abs(x - y)))); },
        [](auto grad, auto, auto x, auto y) { return grad * sigmoid(x - y); },
        [](auto grad, auto, auto x, auto y) { return grad * sigmoid(y - x); });
}

Tensor logit(const Tensor& input, std::optional<double> eps) {
    const DType dtype = real_type({input});
    // In 16 bits, 1 - eps would round to 1.
    if (eps) return logit(clamp(input.to(compute_type(dtype)), *eps, 1 - *eps)).to(dtype);
    return pointwise(
        "logit", dtype, {input}, [](Value p) { return log(p / (1 - p)); },
        [](auto grad, auto, auto p) { return where((p < 0) | (p > 1), NAN, grad / (p * (1 - p))); });
}

Tensor nan_to_num(const Tensor& input, const NanToNumOptions& options) {
    if (!is_floating(input.dtype())) return input.clone();
    const double largest = largest_finite(input.dtype());
    const Operand nan(options.nan), high(options.posinf.value_or(largest)), low(options.neginf.value_or(-largest));
    internal::require_numbers_fit("nan_to_num", {nan, high, low}, input.dtype());
    return pointwise(
        "nan_to_num", input.dtype(), {input, nan, high, low},
        [](Value x, Value for_nan, Value for_high, Value for_low) {
            return where(isnan(x), for_nan, where(x == INFINITY, for_high, where(x == -INFINITY, for_low, x)));
        },
        [](auto grad, auto, auto x, auto, auto, auto) { return where(abs(x) < INFINITY, grad, 0); });
}

}  // namespace tenon
