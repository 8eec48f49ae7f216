// Functions of the bits of integers and bools, with broadcasting and type promotion.
#pragma once

#include <tenon/tensor.hpp>

#pragma GCC visibility push(default)
namespace tenon {

Tensor bitwise_and(const Operand& a, const Operand& b);
Tensor bitwise_or(const Operand& a, const Operand& b);
Tensor bitwise_xor(const Operand& a, const Operand& b);
Tensor bitwise_not(const Tensor& input);

/// Shifts of integers. One to the right keeps the sign. A count that is negative, or too large, shifts everything out.
Tensor bitwise_left_shift(const Operand& input, const Operand& count);
Tensor bitwise_right_shift(const Operand& input, const Operand& count);

// clang-format off
inline Tensor operator&(const Operand& a, const Operand& b) { return bitwise_and(a, b); }
inline Tensor operator|(const Operand& a, const Operand& b) { return bitwise_or(a, b); }
inline Tensor operator^(const Operand& a, const Operand& b) { return bitwise_xor(a, b); }
inline Tensor operator~(const Tensor& input) { return bitwise_not(input); }
inline Tensor operator<<(const Operand& input, const Operand& count) { return bitwise_left_shift(input, count); }
inline Tensor operator>>(const Operand& input, const Operand& count) { return bitwise_right_shift(input, count); }
// clang-format on

}  // namespace tenon
#pragma GCC visibility pop
