// Conversions between dtypes and fills, one pass over a tile each.
#include <tenon/plugin/element.hpp>

#include <cmath>

#include "simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "elementwise/conversion.cpp"
#include <hwy/foreach_target.h>

#include "lanewise-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::onednn::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class To, class From>
HWY_INLINE To convert_number(From value) {
    if constexpr (std::is_same_v<To, std::uint64_t>) {
        return convert<To>(value);
    } else if constexpr (std::is_integral_v<To> && !std::is_same_v<To, bool> && std::is_floating_point_v<From>) {
        // Out of range any result will do, but C++ leaves the conversion undefined.
        using Whole =
            std::conditional_t<sizeof(To) == 8 || std::is_same_v<To, std::uint32_t>, std::int64_t, std::int32_t>;
        constexpr auto lowest = static_cast<From>(std::numeric_limits<Whole>::min());
        return static_cast<To>(static_cast<Whole>(std::fabs(value) < -lowest ? value : lowest));
    } else if constexpr (std::is_same_v<To, double> && std::is_same_v<From, std::int64_t> && HWY_TARGET == HWY_AVX2) {
        // AVX2 has no instruction for it. Each half is exact as the last bits of a large power of two.
        const std::uint64_t biased = static_cast<std::uint64_t>(value) ^ (std::uint64_t{1} << 63);
        const auto high = std::bit_cast<double>(std::bit_cast<std::uint64_t>(0x1p84) | biased >> 32);
        const auto low = std::bit_cast<double>(std::bit_cast<std::uint64_t>(0x1p52) | (biased & UINT32_MAX));
        return (high - (0x1p84 + 0x1p63 + 0x1p52)) + low;
    } else {
        return static_cast<To>(value);
    }
}

template <class From>
TileFunction number_conversion(DType to) {
    return visit_dtype(to, []<class To>(To) -> TileFunction {
        if constexpr (is_half<To>)
            return nullptr;
        else
            return lanewise([](From a) { return convert_number<To>(a); });
    });
}

// Only x86's instructions are used for f16, because Highway's portable conversion neither rounds nor keeps NaN.
void widen_f16(void* result, const void* a, const void*, const void*, const void*, std::int64_t count) {
    auto* to = static_cast<float*>(result);
    std::int64_t at = 0;
#if HWY_TARGET <= HWY_AVX2
    const hn::ScalableTag<float> d;
    const hn::Rebind<hwy::float16_t, decltype(d)> halves;
    for (; at + hn::Lanes(d) <= count; at += hn::Lanes(d)) {
        hn::StoreU(hn::PromoteTo(d, hn::LoadU(halves, static_cast<const hwy::float16_t*>(a) + at)), d, to + at);
    }
#endif
    for (; at < count; ++at) to[at] = static_cast<float>(static_cast<const Float16*>(a)[at]);
}

void narrow_to_f16(void* result, const void* a, const void*, const void*, const void*, std::int64_t count) {
    const auto* from = static_cast<const float*>(a);
    std::int64_t at = 0;
#if HWY_TARGET <= HWY_AVX2
    const hn::ScalableTag<float> d;
    const hn::Rebind<hwy::float16_t, decltype(d)> halves;
    for (; at + hn::Lanes(d) <= count; at += hn::Lanes(d)) {
        hn::StoreU(hn::DemoteTo(halves, hn::LoadU(d, from + at)), halves, static_cast<hwy::float16_t*>(result) + at);
    }
#endif
    for (; at < count; ++at) static_cast<Float16*>(result)[at] = Float16(from[at]);
}

template <class T>
void fill_tile(void* result, const void* a, const void*, const void*, const void*, std::int64_t count) {
    const T value = *static_cast<const T*>(a);
#pragma omp simd
    for (std::int64_t at = 0; at < count; ++at) static_cast<T*>(result)[at] = value;
}

template <class T>
void interleave_tiles(void* result, const void* a, const void* b, const void*, const void*, std::int64_t count) {
#pragma omp simd
    for (std::int64_t at = 0; at < count; ++at) {
        static_cast<T*>(result)[2 * at] = static_cast<const T*>(a)[at];
        static_cast<T*>(result)[2 * at + 1] = static_cast<const T*>(b)[at];
    }
}

template <class Find>
TileFunction by_size(DType dtype, Find find) {
    switch (size_of(dtype)) {
        case 1: return find(std::uint8_t{});
        case 2: return find(std::uint16_t{});
        case 4: return find(std::uint32_t{});
        default: return find(std::uint64_t{});
    }
}

template <class T>
TileFunction bit_copy(bool fills) {
    return fills ? fill_tile<T> : lanewise([](T a) { return a; });
}

TileFunction find_bit_copy(DType dtype, bool fills) {
    return by_size(dtype, [fills]<class T>(T) { return bit_copy<T>(fills); });
}

TileFunction find_interleaving(DType dtype) {
    return by_size(dtype, []<class T>(T) -> TileFunction { return interleave_tiles<T>; });
}

TileFunction find_conversion(DType to, DType from) {
    if (to == from) return find_bit_copy(to, false);
    if (to == DType::f16) return narrow_to_f16;
    if (to == DType::bf16) return lanewise([](float a) { return BFloat16(a).bits; });
    if (from == DType::f16) return widen_f16;
    if (from == DType::bf16) return lanewise([](std::uint16_t a) { return std::uint32_t{a} << 16; });
    return visit_dtype(from, [&]<class From>(From) {
        return number_conversion<std::conditional_t<is_half<From> || std::is_same_v<From, bool>, std::uint8_t, From>>(
            to);
    });
}

}  // namespace
}  // namespace tenon::onednn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::onednn {

HWY_EXPORT(find_conversion);
HWY_EXPORT(find_bit_copy);
HWY_EXPORT(find_interleaving);

TileFunction conversion_function(DType to, DType from) {
    return HWY_DYNAMIC_DISPATCH(find_conversion)(to, from);
}

TileFunction interleaving_function(DType dtype) {
    return HWY_DYNAMIC_DISPATCH(find_interleaving)(dtype);
}

TileFunction fill_function(DType dtype) {
    return HWY_DYNAMIC_DISPATCH(find_bit_copy)(dtype, true);
}

}  // namespace tenon::onednn
#endif
