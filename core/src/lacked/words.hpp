// Wider numbers as 32-bit words: views of their memory, and formulas on words that need no bitwise opcode.
#pragma once

#include <tenon/core/array.hpp>
#include <tenon/core/formula.hpp>

namespace tenon::internal {

/// The same memory as another dtype of the same size.
inline Array bits_of(const Array& array, DType dtype) {
    return {array.storage(), Layout::strided(dtype, array.shape(), array.strides()), array.offset()};
}

struct WordViews {
    Array low;
    Array high;
};

/// The halves of a 64-bit array, as i32.
inline WordViews words_of(const Array& array) {
    Strides strides = array.strides();
    for (std::int64_t& stride : strides) stride *= 2;
    const LayoutPtr layout = Layout::strided(DType::i32, array.shape(), strides);
    return {{array.storage(), layout, array.offset()},
            {array.storage(), layout, array.offset() + sizeof(std::int32_t)}};
}

inline Array empty_like(const Array& model, DType dtype) {
    return Array::empty(Layout::ordered_like(dtype, model.shape(), model.layout()), model.device());
}

/// The i32 with the low 32 bits of `number`.
inline Value word(std::int64_t number) {
    return Value(static_cast<std::int32_t>(number)).as(DType::i32);
}

/// The high word of an i64 that fits in its low one.
inline Value sign_word(Value low) {
    return where(low < 0, word(-1), word(0));
}

inline Value is_below_unsigned(Value a, Value b) {
    return a + INT32_MIN < b + INT32_MIN;
}

/// `count` is from 2 to 30, here and below.
inline Value low_bits(Value x, int count) {
    const Value rest = fmod(x, 1 << count);
    return where(rest < 0, rest + (1 << count), rest);
}

/// The other bits, shifted down with zeros.
inline Value bits_above(Value x, int count) {
    return (x - low_bits(x, count)) / (1 << count) + where(x < 0, word(1 << (32 - count)), 0);
}

/// The high word of the product of two unsigned words.
inline Value high_product(Value a, Value b) {
    const Value a_low = low_bits(a, 16), a_high = bits_above(a, 16), b_low = low_bits(b, 16),
                b_high = bits_above(b, 16);
    const Value first = a_high * b_low + bits_above(a_low * b_low, 16);
    const Value second = a_low * b_high + low_bits(first, 16);
    return a_high * b_high + bits_above(first, 16) + bits_above(second, 16);
}

}  // namespace tenon::internal
