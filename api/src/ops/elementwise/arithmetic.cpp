// Elementwise ops of several operands.
#include <tenon/ops/create.hpp>
#include <tenon/ops/math.hpp>
#include <tenon/pointwise.hpp>

#include "tensor/promotion.hpp"

namespace tenon {
namespace {

constexpr auto unchanged = [](auto grad, auto...) { return grad; };
constexpr auto negated = [](auto grad, auto...) { return -grad; };
constexpr auto no_slope = []<class T>(T grad, auto...) {
    if constexpr (std::is_same_v<T, Tensor>) return zeros_like(grad);
    if constexpr (std::is_same_v<T, Value>) return Value(0);
};

/// Whether C's remainder has the other sign than the divisor, where Python's differs from it.
Value signs_differ(Value rest, Value divisor) {
    return ((rest < 0) & (divisor > 0)) | ((rest > 0) & (divisor < 0));
}

/// The common exponents, without the cost of a general power.
std::optional<Tensor> special_power(const Tensor& base, double exponent, DType dtype) {
    if (exponent == 2) {
        return pointwise(
            "pow", dtype, {base}, [](Value x) { return x * x; }, [](auto grad, auto, auto x) { return 2 * grad * x; });
    }
    if (exponent == 3) {
        return pointwise(
            "pow", dtype, {base}, [](Value x) { return x * x * x; },
            [](auto grad, auto, auto x) { return 3 * grad * x * x; });
    }
    if (exponent == 0.5 && dtype == base.dtype()) return sqrt(base);
    if (exponent == -0.5 && dtype == base.dtype()) return rsqrt(base);
    return std::nullopt;
}

}  // namespace

Tensor operator+(const Operand& a, const Operand& b) {
    return pointwise("add", result_type({a, b}), {a, b}, [](Value x, Value y) { return x + y; }, unchanged, unchanged);
}

Tensor operator-(const Operand& a, const Operand& b) {
    internal::reject_bool("sub", {a, b});
    return pointwise("sub", result_type({a, b}), {a, b}, [](Value x, Value y) { return x - y; }, unchanged, negated);
}

Tensor operator*(const Operand& a, const Operand& b) {
    return pointwise(
        "mul", result_type({a, b}), {a, b}, [](Value x, Value y) { return x * y; },
        [](auto grad, auto, auto, auto y) { return grad * y; }, [](auto grad, auto, auto x, auto) { return grad * x; });
}

Tensor operator/(const Operand& a, const Operand& b) {
    return pointwise(
        "div", floating_result_type({a, b}), {a, b}, [](Value x, Value y) { return x / y; },
        [](auto grad, auto, auto, auto y) { return grad / y; },
        [](auto grad, auto, auto x, auto y) { return -grad * (x / y / y); });
}

Tensor neg(const Tensor& input) {
    internal::reject_bool("neg", {input});
    return pointwise("neg", input.dtype(), {input}, [](Value x) { return -x; }, negated);
}

Tensor operator-(const Tensor& input) {
    return neg(input);
}

Tensor pow(const Operand& base, const Operand& exponent) {
    const DType dtype = internal::autocast_up(result_type({base, exponent}));
    if (exponent.tensor().array().is_immediate()) {
        const double power = exponent.tensor().item();
        if (power < 0 && !is_floating(dtype)) fail("pow: integers cannot be raised to the power ", power);
        if (const std::optional<Tensor> result = special_power(base.tensor(), power, dtype)) return *result;
    }
    return pointwise(
        "pow", dtype, {base, exponent}, [](Value x, Value e) { return pow(x, e); },
        [](auto grad, auto, auto x, auto e) {
            return where((e == 0) & (x == 0), 0, grad * e * pow(where((e == 0) & (x == 0), 1, x), e - 1));
        },
        [](auto grad, auto result, auto x, auto e) { return grad * result * log(where((x == 0) & (e >= 0), 1, x)); });
}

Tensor remainder(const Operand& a, const Operand& b) {
    return pointwise(
        "remainder", result_type({a, b}), {a, b},
        [](Value x, Value y) { return where(signs_differ(fmod(x, y), y), fmod(x, y) + y, fmod(x, y)); }, unchanged,
        [](auto grad, auto result, auto x, auto y) { return -grad * round((x - result) / y); });
}

Tensor fmod(const Operand& a, const Operand& b) {
    return pointwise(
        "fmod", result_type({a, b}), {a, b}, [](Value x, Value y) { return fmod(x, y); }, unchanged,
        [](auto grad, auto result, auto x, auto y) { return -grad * round((x - result) / y); });
}

Tensor floor_divide(const Operand& a, const Operand& b) {
    const auto formula = [](Value x, Value y) {
        const Value borrow = where(signs_differ(fmod(x, y), y), 1, 0);
        if (!is_floating(expression::working_type())) return x / y - borrow;
        return where(y == 0, x / y, round((x - fmod(x, y)) / y - borrow));
    };
    return pointwise("floor_divide", result_type({a, b}), {a, b}, formula, no_slope, no_slope);
}

Tensor sign(const Tensor& input) {
    return pointwise("sign", input.dtype(), {input}, [](Value x) { return sign(x); }, no_slope);
}

Tensor floor(const Tensor& input) {
    if (!is_floating(input.dtype())) return input.clone();
    return pointwise("floor", input.dtype(), {input}, [](Value x) { return floor(x); }, no_slope);
}

Tensor ceil(const Tensor& input) {
    if (!is_floating(input.dtype())) return input.clone();
    return pointwise("ceil", input.dtype(), {input}, [](Value x) { return ceil(x); }, no_slope);
}

Tensor round(const Tensor& input) {
    if (!is_floating(input.dtype())) return input.clone();
    return pointwise("round", input.dtype(), {input}, [](Value x) { return round(x); }, no_slope);
}

Tensor lerp(const Tensor& start, const Operand& end, const Operand& weight) {
    return pointwise(
        "lerp", floating_result_type({start, end, weight}), {start, end, weight},
        [](Value a, Value b, Value w) { return where(abs(w) < 0.5, a + w * (b - a), b - (1 - w) * (b - a)); },
        [](auto grad, auto, auto, auto, auto w) { return grad * (1 - w); },
        [](auto grad, auto, auto, auto, auto w) { return grad * w; },
        [](auto grad, auto, auto a, auto b, auto) { return grad * (b - a); });
}

Tensor clamp(const Tensor& input, const Operand& min, const Operand& max) {
    if (!min.defined() && !max.defined()) fail("clamp: at least one bound is needed");
    const DType dtype = result_type({input, min, max});
    if (!max.defined()) {
        return pointwise(
            "clamp", dtype, {input, min}, [](Value x, Value low) { return maximum(x, low); },
            [](auto grad, auto, auto x, auto low) { return where(x >= low, grad, 0); },
            [](auto grad, auto, auto x, auto low) { return where(x < low, grad, 0); });
    }
    if (!min.defined()) {
        return pointwise(
            "clamp", dtype, {input, max}, [](Value x, Value high) { return minimum(x, high); },
            [](auto grad, auto, auto x, auto high) { return where(x <= high, grad, 0); },
            [](auto grad, auto, auto x, auto high) { return where(x > high, grad, 0); });
    }
    return pointwise(
        "clamp", dtype, {input, min, max},
        [](Value x, Value low, Value high) { return minimum(maximum(x, low), high); },
        [](auto grad, auto, auto x, auto low, auto high) { return where((x >= low) & (x <= high), grad, 0); },
        [](auto grad, auto, auto x, auto low, auto high) { return where((x < low) & (low < high), grad, 0); },
        [](auto grad, auto, auto x, auto low, auto high) { return where((x > high) | (high < low), grad, 0); });
}

Tensor minimum(const Operand& a, const Operand& b) {
    return pointwise(
        "minimum", result_type({a, b}), {a, b}, [](Value x, Value y) { return minimum(x, y); },
        [](auto grad, auto, auto x, auto y) { return where(x > y, 0, where(x == y, grad * 0.5, grad)); },
        [](auto grad, auto, auto x, auto y) { return where(x < y, 0, where(x == y, grad * 0.5, grad)); });
}

Tensor maximum(const Operand& a, const Operand& b) {
    return pointwise(
        "maximum", result_type({a, b}), {a, b}, [](Value x, Value y) { return maximum(x, y); },
        [](auto grad, auto, auto x, auto y) { return where(x < y, 0, where(x == y, grad * 0.5, grad)); },
        [](auto grad, auto, auto x, auto y) { return where(x > y, 0, where(x == y, grad * 0.5, grad)); });
}

Tensor where(const Tensor& condition, const Operand& a, const Operand& b) {
    if (condition.dtype() != DType::boolean)
        fail("where: the condition must be bool, but is ", condition.array().layout());
    const DType dtype = result_type({a, b});
    if (is_floating(dtype)) internal::require_numbers_fit("where", {a, b}, dtype);
    return pointwise(
        "where", dtype, {a, b, condition}, [](Value x, Value y, Value chosen) { return where(chosen, x, y); },
        [](auto grad, auto, auto, auto, auto chosen) { return where(chosen, grad, 0); },
        [](auto grad, auto, auto, auto, auto chosen) { return where(chosen, 0, grad); });
}

}  // namespace tenon
