// Highway's math functions, which are within 2 epsilon for ordinary arguments, with libm for the lanes that have
// others. A lane's result depends on no other lane. Included once per instruction set.
#if defined(TENON_RANGED_MATH_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef TENON_RANGED_MATH_INL_HPP
#undef TENON_RANGED_MATH_INL_HPP
#else
#define TENON_RANGED_MATH_INL_HPP
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "tile_functions.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::onednn::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Whether each lane is between the bounds, and neither 0 nor subnormal.
template <class Tag>
HWY_INLINE auto is_within(Tag tag, hn::Vec<Tag> x, double low, double high) {
    using T = hn::TFromD<Tag>;
    const auto is_normal = hn::Gt(hn::Abs(x), hn::Set(tag, std::numeric_limits<T>::min()));
    return hn::And(is_normal, hn::And(hn::Gt(x, hn::Set(tag, static_cast<T>(low))),
                                      hn::Lt(x, hn::Set(tag, static_cast<T>(high)))));
}

/// NaN in the lanes that it leaves to libm.
template <int opcode, class Tag>
HWY_INLINE hn::Vec<Tag> ranged(Tag tag, hn::Vec<Tag> x, hn::Vec<Tag> y) {
    const auto within = [&](double low, double high, auto function) HWY_ATTR {
        const auto fits = is_within(tag, x, low, high);
        return hn::IfThenElse(fits, function(tag, hn::IfThenElse(fits, x, hn::Set(tag, 1))), hn::NaN(tag));
    };
    using Vector = hn::Vec<Tag>;
    if constexpr (opcode == TENON_OP_SIN)
        return within(-39000, 39000, [](Tag t, Vector v) HWY_ATTR { return hn::Sin(t, v); });
    if constexpr (opcode == TENON_OP_COS)
        return within(-39000, 39000, [](Tag t, Vector v) HWY_ATTR { return hn::Cos(t, v); });
    if constexpr (opcode == TENON_OP_EXPM1)
        return within(-80, 80, [](Tag t, Vector v) HWY_ATTR { return hn::Expm1(t, v); });
    if constexpr (opcode == TENON_OP_LOG1P)
        return within(-1, 1e38, [](Tag t, Vector v) HWY_ATTR { return hn::Log1p(t, v); });
    if constexpr (opcode == TENON_OP_EXP)
        return within(-700, 700, [](Tag t, Vector v) HWY_ATTR { return hn::Exp(t, v); });
    if constexpr (opcode == TENON_OP_LOG)
        return within(0, 1e300, [](Tag t, Vector v) HWY_ATTR { return hn::Log(t, v); });
    if constexpr (opcode == TENON_OP_POW) {
        // In f64 the logarithm has digits to spare, so a result that f32 can hold is exact.
        const hn::Rebind<double, Tag> wide;
        const auto logarithm = ranged<TENON_OP_LOG>(wide, hn::PromoteTo(wide, x), hn::Zero(wide));
        return hn::DemoteTo(tag,
                            ranged<TENON_OP_EXP>(wide, hn::Mul(hn::PromoteTo(wide, y), logarithm), hn::Zero(wide)));
    }
}

template <int opcode, class T>
T by_libm(T x, T y) {
    switch (opcode) {
        case TENON_OP_SIN: return std::sin(x);
        case TENON_OP_COS: return std::cos(x);
        case TENON_OP_EXPM1: return std::expm1(x);
        case TENON_OP_LOG1P: return std::log1p(x);
        case TENON_OP_EXP: return std::exp(x);
        case TENON_OP_LOG: return std::log(x);
        default: return std::pow(x, y);
    }
}

template <int opcode, class T>
HWY_FLATTEN void apply_ranged(void* result, const void* a, const void* b, const void*, const void*,
                              std::int64_t count) {
    constexpr bool is_power = opcode == TENON_OP_POW;
    using Tag = hn::Rebind<T, hn::ScalableTag<std::conditional_t<is_power, double, T>>>;
    constexpr std::int64_t lanes = hn::MaxLanes(Tag());
    const auto compute = [](const T* first, const T* second, T* to) HWY_ATTR {
        const auto values = ranged<opcode>(Tag(), hn::LoadU(Tag(), first), hn::LoadU(Tag(), second));
        if (hn::AllFalse(Tag(), hn::IsNaN(values))) return hn::StoreU(values, Tag(), to);
        T each[lanes];
        hn::StoreU(values, Tag(), each);
        for (std::int64_t lane = 0; lane < lanes; ++lane)
            to[lane] = std::isnan(each[lane]) ? by_libm<opcode>(first[lane], second[lane]) : each[lane];
    };
    const auto *first = static_cast<const T*>(a), *second = static_cast<const T*>(is_power ? b : a);
    auto* to = static_cast<T*>(result);
    std::int64_t at = 0;
    for (; at + lanes <= count; at += lanes) compute(first + at, second + at, to + at);
    if (at == count) return;
    T rests[2][lanes];
    std::fill(std::copy(first + at, first + count, rests[0]), rests[0] + lanes, 2);
    std::fill(std::copy(second + at, second + count, rests[1]), rests[1] + lanes, 2);
    compute(rests[0], rests[1], rests[0]);
    std::copy_n(rests[0], count - at, to + at);
}

/// Null for any other, and without fused multiply-adds, on which their accuracy rests.
inline TileFunction ranged_math_function([[maybe_unused]] int opcode, [[maybe_unused]] DType type) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
    if (type == DType::f64 && opcode == TENON_OP_EXP) return apply_ranged<TENON_OP_EXP, double>;
    if (type == DType::f64 && opcode == TENON_OP_LOG) return apply_ranged<TENON_OP_LOG, double>;
    if (type == DType::f64 && opcode == TENON_OP_LOG1P) return apply_ranged<TENON_OP_LOG1P, double>;
    if (type == DType::f32 && opcode == TENON_OP_SIN) return apply_ranged<TENON_OP_SIN, float>;
    if (type == DType::f32 && opcode == TENON_OP_COS) return apply_ranged<TENON_OP_COS, float>;
    if (type == DType::f32 && opcode == TENON_OP_LOG1P) return apply_ranged<TENON_OP_LOG1P, float>;
    if (type == DType::f32 && opcode == TENON_OP_EXPM1) return apply_ranged<TENON_OP_EXPM1, float>;
    if (type == DType::f32 && opcode == TENON_OP_POW) return apply_ranged<TENON_OP_POW, float>;
#endif
    return nullptr;
}

}  // namespace tenon::onednn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
