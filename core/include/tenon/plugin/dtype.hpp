// Element types, shared by plugins and by Tenon itself.
#pragma once

#include <tenon/plugin/abi.h>

#include <cstddef>
#include <cstdint>
#include <optional>

namespace tenon {

/// The type of a tensor's elements.
enum class DType : std::int32_t {
    f32 = TENON_F32,
    f64 = TENON_F64,
    bf16 = TENON_BF16,
    f16 = TENON_F16,
    i64 = TENON_I64,
    i32 = TENON_I32,
    u8 = TENON_U8,
    boolean = TENON_BOOL,
    i8 = TENON_I8,
    i16 = TENON_I16,
    u16 = TENON_U16,
    u32 = TENON_U32,
    u64 = TENON_U64,
};

/// What there is to know about a dtype.
struct DTypeTraits {
    enum class Kind { boolean, unsigned_integer, signed_integer, floating };

    /// The short name, and NumPy's and PyTorch's.
    const char* name;
    const char* long_name;
    std::size_t size;
    Kind kind;

    /// The type in which its values are held while computing.
    DType computed_in;

    /// The bits of an integer's magnitude, or of a float's significand with the implicit one.
    int digits;

    /// The minor version of the ABI that brought it.
    int since = 0;
};

/// By the dtype's number.
inline constexpr DTypeTraits dtype_traits[TENON_DTYPE_COUNT] = {
    {"f32", "float32", 4, DTypeTraits::Kind::floating, DType::f32, 24},
    {"f64", "float64", 8, DTypeTraits::Kind::floating, DType::f64, 53},
    {"bf16", "bfloat16", 2, DTypeTraits::Kind::floating, DType::f32, 8},
    {"f16", "float16", 2, DTypeTraits::Kind::floating, DType::f32, 11},
    {"i64", "int64", 8, DTypeTraits::Kind::signed_integer, DType::i64, 63},
    {"i32", "int32", 4, DTypeTraits::Kind::signed_integer, DType::i32, 31},
    {"u8", "uint8", 1, DTypeTraits::Kind::unsigned_integer, DType::i32, 8},
    {"bool", "bool", 1, DTypeTraits::Kind::boolean, DType::boolean, 1},
    {"i8", "int8", 1, DTypeTraits::Kind::signed_integer, DType::i32, 7, 1},
    {"i16", "int16", 2, DTypeTraits::Kind::signed_integer, DType::i32, 15, 1},
    {"u16", "uint16", 2, DTypeTraits::Kind::unsigned_integer, DType::i32, 16, 1},
    {"u32", "uint32", 4, DTypeTraits::Kind::unsigned_integer, DType::i64, 32, 1},
    {"u64", "uint64", 8, DTypeTraits::Kind::unsigned_integer, DType::i64, 64, 1},
};

constexpr const DTypeTraits& traits_of(DType dtype) {
    return dtype_traits[static_cast<int>(dtype)];
}

/// Bytes per element.
constexpr std::size_t size_of(DType dtype) {
    return traits_of(dtype).size;
}

/// The short name: "f32", "i64", "bool".
constexpr const char* name_of(DType dtype) {
    return traits_of(dtype).name;
}

/// True for f32, f64, bf16 and f16.
constexpr bool is_floating(DType dtype) {
    return traits_of(dtype).kind == DTypeTraits::Kind::floating;
}

/// True for u8, u16, u32 and u64.
constexpr bool is_unsigned(DType dtype) {
    return traits_of(dtype).kind == DTypeTraits::Kind::unsigned_integer;
}

/// The type in which values of `dtype` are held while computing: f32 for the 16-bit floats, and i32 or i64 for
/// integers. A u64 is held as the i64 of the same bits.
constexpr DType compute_type(DType dtype) {
    return traits_of(dtype).computed_in;
}

/// The range in which a dtype has every whole number, as far as an i64 reaches.
constexpr std::int64_t highest_whole(DType dtype) {
    if (dtype == DType::u64) return INT64_MAX;
    return static_cast<std::int64_t>((std::uint64_t{1} << traits_of(dtype).digits) - (is_floating(dtype) ? 0 : 1));
}
constexpr std::int64_t lowest_whole(DType dtype) {
    if (is_floating(dtype)) return -highest_whole(dtype);
    return traits_of(dtype).kind == DTypeTraits::Kind::signed_integer ? -highest_whole(dtype) - 1 : 0;
}

/// For a floating dtype, the distance from 1 to the next number.
constexpr double epsilon_of(DType dtype) {
    return 2 / static_cast<double>(highest_whole(dtype));
}

/// The first dtype whose traits pass `test`.
template <class Test>
constexpr std::optional<DType> find_dtype(Test&& test) {
    for (int number = 0; number < TENON_DTYPE_COUNT; ++number) {
        if (test(dtype_traits[number])) return static_cast<DType>(number);
    }
    return std::nullopt;
}

/// The smallest dtype of an integer kind that holds all numbers of that many digits, or else i64.
constexpr DType integer_type(int digits, bool is_signed) {
    DType best = DType::i64;
    for (int number = 0; number < TENON_DTYPE_COUNT; ++number) {
        const DTypeTraits& each = dtype_traits[number];
        const bool fits = each.kind == DTypeTraits::Kind::signed_integer ||
                          (each.kind == DTypeTraits::Kind::unsigned_integer && !is_signed);
        if (fits && each.digits >= digits && each.size < size_of(best)) best = static_cast<DType>(number);
    }
    return best;
}

}  // namespace tenon
