#include "float_bits.hpp"

#include <tenon/core/base_ops.hpp>

#include <cmath>

#include "words.hpp"

namespace tenon::internal {
namespace {

using enum DType;

template <std::size_t arity, class Lambda>
void map_words(Lambda /*formula*/, List<ArrayRef> inputs, List<ArrayRef> outputs) {
    base::map(expression::formula_of<Lambda, arity>.program(i32), inputs, outputs);
}

Value without_sign(Value bits) {
    return where(bits < 0, bits + INT32_MIN, bits);
}

/// A float that is `significand * 2^(exponent - 29)`. The last of those 30 bits stands for all that were dropped.
struct Unpacked {
    Value is_negative;
    Value is_nan;
    Value exponent;
    Value significand;
};

Unpacked unpack_f32(Value bits) {
    const Value rest = without_sign(bits), field = rest / (1 << 23);
    return {bits < 0, rest > 0x7f800000, maximum(field, 1) - 127,
            (fmod(rest, 1 << 23) + where(field > 0, 1 << 23, 0)) * 64};
}

/// Zero and subnormals get an implicit one too, which is far too small for an f32.
Unpacked unpack_f64(Value low, Value high) {
    const Value rest = without_sign(high);
    const Value is_inexact = low_bits(low, 24) != 0;
    return {high < 0, rest + where((low != 0) & (rest == 0x7ff00000), 1, 0) > 0x7ff00000, rest / (1 << 20) - 1023,
            (fmod(rest, 1 << 20) + (1 << 20)) * 512 + bits_above(low, 24) * 2 + where(is_inexact, 1, 0)};
}

/// The bits of the nearest number of `dtype`, with ties to even.
Value pack(const Unpacked& x, DType dtype) {
    const int width = 8 * static_cast<int>(size_of(dtype)), fraction = traits_of(dtype).digits - 1;
    const int top_field = (1 << (width - 1 - fraction)) - 1, infinity = top_field << fraction;
    const int bias = top_field / 2;
    const Value field = x.exponent + bias;
    const Value dropped = 29 - fraction + maximum(1 - field, 0);
    const Value unit = pow(2, minimum(dropped, 30));
    const Value kept = x.significand / unit, twice_rest = 2 * fmod(x.significand, unit);
    const Value rounded = kept + where(twice_rest + fmod(kept, 2) > unit, 1, 0);
    // The implicit one adds to the exponent's field, as does a carry.
    const Value finite = where(dropped > 30, 0, (maximum(field, 1) - 1) * (1 << fraction) + rounded);
    const Value magnitude =
        where(x.is_nan, infinity + (1 << (fraction - 1)), where(field >= top_field, infinity, finite));
    return magnitude + where(x.is_negative, word(std::int64_t{1} << (width - 1)), 0);
}

Value f16_value(Value bits) {
    const Value field = fmod(bits / 1024, 32), fraction = fmod(bits, 1024);
    const Value whole = (fraction + where(field > 0, 1024, 0)).as(f32) * pow(2, maximum(field, 1)).as(f32);
    const Value special = where(fraction == 0, Value(INFINITY).as(f32), NAN);
    const Value magnitude = where(field == 31, special, whole * 0x1p-25);
    return where(bits >= 32768, -magnitude, magnitude);
}

/// A subnormal f32 is a normal f64. Its bits, converted as an integer, are 2^149 times as large and normal.
void widen_to_f64(const Array& source, const Array& target) {
    const Array bits = bits_of(source, i32), scaled = empty_like(source, f32);
    map_words<1>([](Value x) { return without_sign(x).as(f32); }, {bits}, {scaled});
    const auto widen = [](Value given, Value scaled_bits) {
        const Value rest = without_sign(given), is_subnormal = rest < 1 << 23;
        const Value normal = where(is_subnormal, scaled_bits, rest);
        const Value shift = where(rest == 0, 0, where(is_subnormal, 896 - 149, where(rest >= 0x7f800000, 1792, 896)));
        return Values{fmod(normal, 8) * (1 << 29), normal / 8 + shift * (1 << 20) + where(given < 0, INT32_MIN, 0)};
    };
    map_words<2>(widen, {bits, bits_of(scaled, i32)}, {words_of(target).low, words_of(target).high});
}

}  // namespace

void convert_by_bits(const Array& source, const Array& target) {
    if (target.dtype() == f64) {
        widen_to_f64(source, target);
    } else if (source.dtype() == f64) {
        map_words<2>([](Value low, Value high) { return pack(unpack_f64(low, high), f32); },
                     {words_of(source).low, words_of(source).high}, {bits_of(target, i32)});
    } else if (source.dtype() == bf16) {
        map_words<1>([](Value bits) { return bits * 65536; }, {bits_of(source, u16)}, {bits_of(target, i32)});
    } else if (source.dtype() == f16) {
        map_words<1>([](Value bits) { return f16_value(bits); }, {bits_of(source, u16)}, {target});
    } else if (target.dtype() == bf16) {
        map_words<1>([](Value x) { return pack(unpack_f32(x), bf16); }, {bits_of(source, i32)}, {bits_of(target, u16)});
    } else {
        map_words<1>([](Value x) { return pack(unpack_f32(x), f16); }, {bits_of(source, i32)}, {bits_of(target, u16)});
    }
}

}  // namespace tenon::internal
