// Elementwise ops whose result is bool.
#include <tenon/ops/math.hpp>
#include <tenon/ops/reduce.hpp>
#include <tenon/pointwise.hpp>

#include <algorithm>
#include <cmath>
#include <utility>

namespace tenon {
namespace {

/// A number is rounded as the tensor's elements were, so that a bf16 0.1 equals 0.1.
Operand rounded(const Operand& operand, DType dtype) {
    if (!is_floating(dtype) || size_of(dtype) != 2 || !operand.tensor().array().is_immediate()) return operand;
    return dtype == DType::bf16 ? Operand(operand.tensor().item<BFloat16>())
                                : Operand(operand.tensor().item<Float16>());
}

template <class Formula>
Tensor compare(const char* name, const Operand& a, const Operand& b, Formula formula) {
    DType dtype = result_type({a, b});
    // A number or 0-d tensor that is too large for the other's integers must not wrap.
    if (!is_floating(dtype) && dtype != DType::u64) dtype = promote_types(a.tensor().dtype(), b.tensor().dtype());
    return pointwise(name, dtype, {rounded(a, dtype), rounded(b, dtype)}, formula);
}

}  // namespace

Tensor operator==(const Operand& a, const Operand& b) {
    return compare("eq", a, b, [](Value x, Value y) { return x == y; });
}

Tensor operator!=(const Operand& a, const Operand& b) {
    return compare("ne", a, b, [](Value x, Value y) { return x != y; });
}

Tensor operator<(const Operand& a, const Operand& b) {
    return compare("lt", a, b, [](Value x, Value y) { return x < y; });
}

Tensor operator<=(const Operand& a, const Operand& b) {
    return compare("le", a, b, [](Value x, Value y) { return x <= y; });
}

Tensor operator>(const Operand& a, const Operand& b) {
    return compare("gt", a, b, [](Value x, Value y) { return x > y; });
}

Tensor operator>=(const Operand& a, const Operand& b) {
    return compare("ge", a, b, [](Value x, Value y) { return x >= y; });
}

Tensor logical_and(const Tensor& a, const Tensor& b) {
    return pointwise("logical_and", DType::boolean, {a, b}, [](Value x, Value y) { return x & y; });
}

Tensor logical_or(const Tensor& a, const Tensor& b) {
    return pointwise("logical_or", DType::boolean, {a, b}, [](Value x, Value y) { return x | y; });
}

Tensor logical_xor(const Tensor& a, const Tensor& b) {
    return pointwise("logical_xor", DType::boolean, {a, b}, [](Value x, Value y) { return (x | y) & !(x & y); });
}

Tensor logical_not(const Tensor& input) {
    return pointwise("logical_not", DType::boolean, {input}, [](Value x) { return !x; });
}

Tensor operator!(const Tensor& input) {
    if (input.dtype() != DType::boolean) fail("operator! takes bool tensors, but got ", input.array().layout());
    return logical_not(input);
}

Tensor isnan(const Tensor& input) {
    return pointwise("isnan", floating_result_type({input}), {input}, [](Value x) { return isnan(x); });
}

Tensor isinf(const Tensor& input) {
    return pointwise("isinf", floating_result_type({input}), {input}, [](Value x) { return abs(x) == INFINITY; });
}

Tensor isfinite(const Tensor& input) {
    return pointwise("isfinite", floating_result_type({input}), {input}, [](Value x) { return abs(x) < INFINITY; });
}

Tensor isclose(const Tensor& a, const Tensor& b, const IsCloseOptions& options) {
    if (!(options.rtol >= 0 && options.atol >= 0))
        fail("isclose: rtol is ", options.rtol, " and atol ", options.atol, ", but neither may be negative");
    const DType dtype = promote_types(a.dtype(), b.dtype());
    return pointwise("isclose", is_floating(dtype) ? dtype : DType::f64,
                     {a, b, Operand(options.rtol), Operand(options.atol), Operand(options.equal_nan ? 1 : 0)},
                     [](Value x, Value y, Value rtol, Value atol, Value equal_nan) {
                         const Value gap = abs(x - y);
                         return (x == y) | ((gap < INFINITY) & (gap <= atol + rtol * abs(y))) |
                                (equal_nan & isnan(x) & isnan(y));
                     });
}

bool allclose(const Tensor& a, const Tensor& b, const IsCloseOptions& options) {
    return named("allclose", [&] { return all(isclose(a, b, options)).item<bool>(); });
}

bool equal(const Tensor& a, const Tensor& b) {
    if (a.shape() != b.shape()) return false;
    // On the CPU, growing parts let an early difference end the search.
    constexpr std::int64_t first_elements = 1 << 10, growth = 32;
    if (!a.device().is_cpu() || a.numel() <= growth * first_elements) return all(a == b).item<bool>();
    const std::int64_t axis = std::ranges::max_element(a.strides()) - a.strides().begin(), size = a.size(axis);
    std::int64_t stop = std::max<std::int64_t>(first_elements / (a.numel() / size), 1);
    for (std::int64_t start = 0; start < size; start = std::exchange(stop, stop * growth)) {
        if (!all(a.slice(axis, start, stop) == b.slice(axis, start, stop)).item<bool>()) return false;
    }
    return true;
}

}  // namespace tenon
