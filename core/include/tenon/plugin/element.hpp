// Single elements in host memory: the 16-bit floats, and the conversion rules that every backend follows.
#pragma once

#include <tenon/plugin/dtype.hpp>

#include <bit>
#include <cstring>
#include <limits>
#include <type_traits>

namespace tenon {

/// A bfloat16. Conversion from float rounds to nearest, ties to even.
struct BFloat16 {
    std::uint16_t bits = 0;

    BFloat16() = default;

    explicit BFloat16(float value) {
        const auto word = std::bit_cast<std::uint32_t>(value);
        const bool is_nan = (word & 0x7fffffffU) > 0x7f800000U;
        bits = static_cast<std::uint16_t>(is_nan ? 0x7fc0U : (word + 0x7fffU + ((word >> 16) & 1U)) >> 16);
    }

    explicit operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }
};

/// An IEEE half-precision float. Conversion from float rounds to nearest, ties to even.
struct Float16 {
    std::uint16_t bits = 0;

    Float16() = default;

    explicit Float16(float value) {
        const auto word = std::bit_cast<std::uint32_t>(value);
        const std::uint32_t magnitude = word & 0x7fffffffU;
        std::uint32_t result = 0;
        if (magnitude > 0x7f800000U) {
            result = 0x7e00U;
        } else if (magnitude >= 0x47800000U) {  // 2^16 and above
            result = 0x7c00U;
        } else if (magnitude < 0x38800000U) {  // below 2^-14: floats in [0.5, 1) have the spacing of subnormal halves
            result = std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000U;
        } else {
            result = (magnitude - (112U << 23) + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
        }
        bits = static_cast<std::uint16_t>(result | ((word >> 16) & 0x8000U));
    }

    explicit operator float() const {
        const std::uint32_t magnitude = bits & 0x7fffU;
        std::uint32_t word = (magnitude << 13) + (112U << 23);
        if (magnitude >= 0x7c00U) word = (magnitude << 13) | 0x7f800000U;
        if (magnitude < 0x400U) word = std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
        return std::bit_cast<float>(word | ((bits & 0x8000U) << 16));
    }
};

/// True for the two 16-bit float types.
template <class T>
inline constexpr bool is_half = std::is_same_v<T, BFloat16> || std::is_same_v<T, Float16>;

/// Converts one element. A float becomes an integer by truncating to 64 bits (saturating, NaN gives 0), narrower
/// integers wrap, anything but zero is true, and the 16-bit floats are reached through f32.
template <class To, class From>
To convert(From value) {
    if constexpr (std::is_same_v<To, From>) {
        return value;
    } else if constexpr (is_half<From>) {
        return convert<To>(static_cast<float>(value));
    } else if constexpr (is_half<To>) {
        return To(static_cast<float>(value));
    } else if constexpr (std::is_same_v<To, bool>) {
        return value != From{0};
    } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
        if (std::is_unsigned_v<To> && value >= From{0x1p63} && value < From{0x1p64})
            return static_cast<To>(static_cast<std::uint64_t>(value));
        if (value >= From{0x1p63}) return static_cast<To>(std::numeric_limits<std::int64_t>::max());
        if (value >= From{-0x1p63}) return static_cast<To>(static_cast<std::int64_t>(value));
        return value < 0 ? static_cast<To>(std::numeric_limits<std::int64_t>::min()) : To{0};
    } else {
        return static_cast<To>(value);
    }
}

/// Calls `function` with a value-initialised element of the C++ type that stores `dtype`.
template <class Function>
decltype(auto) visit_dtype(DType dtype, Function&& function) {
    switch (dtype) {
        case DType::f32: return function(float{});
        case DType::f64: return function(double{});
        case DType::bf16: return function(BFloat16{});
        case DType::f16: return function(Float16{});
        case DType::i64: return function(std::int64_t{});
        case DType::i32: return function(std::int32_t{});
        case DType::u8: return function(std::uint8_t{});
        case DType::i8: return function(std::int8_t{});
        case DType::i16: return function(std::int16_t{});
        case DType::u16: return function(std::uint16_t{});
        case DType::u32: return function(std::uint32_t{});
        case DType::u64: return function(std::uint64_t{});
        default: return function(bool{});
    }
}

/// Element `index` of the array of `dtype` at `data`, which may be misaligned, converted to T.
template <class T>
T load_element(DType dtype, const void* data, std::int64_t index = 0) {
    return visit_dtype(dtype, [&]<class Stored>(Stored) {
        std::conditional_t<std::is_same_v<Stored, bool>, std::uint8_t, Stored> element;
        std::memcpy(&element, static_cast<const std::byte*>(data) + index * sizeof element, sizeof element);
        return convert<T>(convert<Stored>(element));
    });
}

/// Converts `value` to `dtype` and writes it as element `index` of the array at `data`.
template <class T>
void store_element(DType dtype, void* data, std::int64_t index, T value) {
    visit_dtype(dtype, [&]<class Stored>(Stored) {
        const auto element = convert<Stored>(value);
        std::memcpy(static_cast<std::byte*>(data) + index * sizeof element, &element, sizeof element);
    });
}

}  // namespace tenon
