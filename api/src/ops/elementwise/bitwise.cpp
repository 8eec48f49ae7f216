#include <tenon/ops/bitwise.hpp>
#include <tenon/ops/math.hpp>
#include <tenon/pointwise.hpp>

#include "tensor/promotion.hpp"

namespace tenon {
namespace {

DType checked_type(const char* name, List<TensorRef> operands) {
    const DType dtype = named(name, [&] { return result_type(operands); });
    if (is_floating(dtype)) fail(name, ": it takes integers and bools, but got ", dtype);
    return dtype;
}

/// Bools take the logical form, which every kernel knows.
template <class Formula>
Tensor combine(const char* name, const Operand& a, const Operand& b, decltype(logical_and) logical, Formula formula) {
    const DType dtype = checked_type(name, {a, b});
    if (dtype == DType::boolean) return named(name, [&] { return logical(a.tensor(), b.tensor()); });
    return pointwise(name, dtype, {a, b}, formula);
}

template <class Formula>
Tensor shift(const char* name, const Operand& input, const Operand& count, Formula formula) {
    const DType dtype = checked_type(name, {input, count});
    if (dtype == DType::boolean) fail(name, ": it does not take bool");
    return pointwise(name, dtype, {input, count}, formula);
}

}  // namespace

Tensor bitwise_and(const Operand& a, const Operand& b) {
    return combine("bitwise_and", a, b, logical_and, [](Value x, Value y) { return bitwise_and(x, y); });
}

Tensor bitwise_or(const Operand& a, const Operand& b) {
    return combine("bitwise_or", a, b, logical_or, [](Value x, Value y) { return bitwise_or(x, y); });
}

Tensor bitwise_xor(const Operand& a, const Operand& b) {
    return combine("bitwise_xor", a, b, logical_xor, [](Value x, Value y) { return bitwise_xor(x, y); });
}

Tensor bitwise_not(const Tensor& input) {
    const DType dtype = checked_type("bitwise_not", {input});
    if (dtype == DType::boolean) return logical_not(input);
    return pointwise("bitwise_not", dtype, {input}, [](Value x) { return -1 - x; });
}

Tensor bitwise_left_shift(const Operand& input, const Operand& count) {
    return shift("bitwise_left_shift", input, count, [](Value x, Value n) { return x << n; });
}

Tensor bitwise_right_shift(const Operand& input, const Operand& count) {
    return shift("bitwise_right_shift", input, count, [](Value x, Value n) { return x >> n; });
}

}  // namespace tenon
