// Math functions on Highway's, which are within 4 ulp for ordinary arguments, with libm for the lanes that have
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
#include <numbers>

#include "libmvec.hpp"
#include "simd/vector_math-inl.hpp"
#include "tile_functions.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::onednn::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// `function` of the lanes that are between the bounds, and NaN in the others.
template <class Tag, class Function>
HWY_INLINE hn::Vec<Tag> between(Tag tag, hn::Vec<Tag> x, double low, double high, const Function& function) {
    using T = hn::TFromD<Tag>;
    const auto fits = hn::And(x > hn::Set(tag, static_cast<T>(low)), x < hn::Set(tag, static_cast<T>(high)));
    return hn::IfThenElse(fits, function(hn::IfThenElse(fits, x, hn::Set(tag, 1))), hn::NaN(tag));
}

/// For a function that rounds to its argument near 0, where Highway loses signs and subnormal numbers.
template <class Tag>
HWY_INLINE hn::Vec<Tag> or_tiny(Tag tag, hn::Vec<Tag> x, hn::Vec<Tag> result) {
    return hn::IfThenElse(hn::Abs(x) <= hn::Set(tag, std::numeric_limits<hn::TFromD<Tag>>::min()), x, result);
}

/// The rounded quotient is at most 1 too large, and what either leaves is exact.
template <class Tag>
HWY_INLINE hn::Vec<Tag> remainder_of(Tag tag, hn::Vec<Tag> x, hn::Vec<Tag> y) {
    const auto dividend = hn::Abs(x), divisor = hn::Abs(y);
    const double most = 1 / std::numeric_limits<hn::TFromD<Tag>>::epsilon();
    return between(tag, dividend / divisor, -1, most, [&](hn::Vec<Tag> quotient) HWY_ATTR {
        const auto rest = hn::NegMulAdd(hn::Trunc(quotient), divisor, dividend);
        return hn::CopySign(hn::IfThenElse(rest < hn::Zero(tag), rest + divisor, rest), x);
    });
}

HWY_INLINE Floats hyperbolic_sine(Floats x) {
    const Floats size = hn::Abs(x), square = x * x, grown = vector_exp(size);
    const Floats series = polynomial(square, 1 / 362880.0F, 1 / 5040.0F, 1 / 120.0F, 1 / 6.0F);
    const Floats far = splat(0.5F) * (grown - splat(1) / grown);
    return hn::CopySign(hn::IfThenElse(size > splat(1), far, hn::MulAdd(size * square, series, size)), x);
}

HWY_INLINE Floats two_to_the(Floats x) {
    const auto near_one = [](Floats fraction)
                              HWY_ATTR { return exp_near_zero(fraction * splat(std::numbers::ln2_v<float>)); };
    if (HWY_LIKELY(hn::AllTrue(FloatTag(), hn::Abs(x) < splat(126))))
        return near_one(x - hn::Round(x)) * power_of_two(hn::NearestInt(x));
    const auto vanishes = x < splat(-151);
    const Floats limited = hn::Min(hn::IfThenZeroElse(vanishes, x), splat(129)), whole = hn::Round(limited);
    const Floats result = scaled(near_one(limited - whole), hn::NearestInt(whole));
    return hn::IfThenElse(hn::IsNaN(x), x, hn::IfThenZeroElse(vanishes, result));
}

/// From the nearest multiple of pi / 2, which is subtracted in three parts.
HWY_INLINE Floats tangent(Floats x) {
    const auto quarters = hn::NearestInt(x * splat(2 * std::numbers::inv_pi_v<float>));
    const Floats whole = hn::ConvertTo(FloatTag(), quarters);
    Floats rest = x;
    rest = hn::NegMulAdd(whole, splat(0x1.921fb6p+0F), rest);
    rest = hn::NegMulAdd(whole, splat(-0x1.777a5cp-25F), rest);
    rest = hn::NegMulAdd(whole, splat(-0x1.ee59dap-50F), rest);
    const Floats square = rest * rest;
    const Floats series = polynomial(square, 0.00445417454F, -6.51826558e-05F, 0.0109551828F, 0.0212372318F,
                                     0.0540683977F, 0.133325905F, 0.333333522F);
    const Floats near = hn::MulAdd(rest * square, series, rest);
    const auto is_odd = hn::RebindMask(FloatTag(), hn::TestBit(quarters, hn::Set(IntTag(), 1)));
    return hn::IfThenElse(is_odd, splat(-1) / near, near);
}

/// For a positive x in the range of f32, within 1e-9. So a result that f32 can hold rounds to exactly that.
template <class Wide>
HWY_INLINE hn::Vec<Wide> power_in_f64(Wide wide, hn::Vec<Wide> x, hn::Vec<Wide> y) {
    const hn::RebindToUnsigned<Wide> words;
    const auto number = [wide](double value) HWY_ATTR { return hn::Set(wide, value); };
    const auto bits = [words](hn::Vec<Wide> value) HWY_ATTR { return hn::BitCast(words, value); };
    // x = m 2^e, where m is within a factor of sqrt(2) of 1. The low bits of 2^52 + n are those of a whole n.
    const auto biased = hn::ShiftRight<52>(bits(x) + bits(number(1)) - bits(number(std::numbers::sqrt2 / 2)));
    const auto m = hn::BitCast(wide, bits(x) + bits(number(1)) - hn::ShiftLeft<52>(biased));
    const auto e = hn::BitCast(wide, biased | bits(number(0x1p52))) - number(0x1p52 + 1023);
    const auto z = (m - number(1)) / (m + number(1));
    const auto log_m = z * polynomial(z * z, 2.0 / 13, 2.0 / 11, 2.0 / 9, 2.0 / 7, 2.0 / 5, 2.0 / 3, 2);
    const auto t = hn::Min(hn::Max(y * hn::MulAdd(log_m, number(std::numbers::log2e), e), number(-200)), number(200));
    const auto whole = t + number(0x1.8p52), r = (t - (whole - number(0x1.8p52))) * number(std::numbers::ln2);
    const auto fraction = polynomial(r, 1.0 / 40320, 1.0 / 5040, 1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 0.5, 1, 1);
    return hn::BitCast(wide, bits(fraction) + hn::ShiftLeft<52>(bits(whole)));
}

/// NaN in the lanes that it leaves to libm.
template <int opcode, class Tag>
HWY_INLINE hn::Vec<Tag> ranged(Tag tag, hn::Vec<Tag> x, hn::Vec<Tag> y) {
    using Vector = hn::Vec<Tag>;
    constexpr double least = std::numeric_limits<hn::TFromD<Tag>>::min(), turns = 39000, past_one = 1 + 0x1p-23;
    const auto odd = [&](double low, double high, auto function)
                         HWY_ATTR { return or_tiny(tag, x, between(tag, x, low, high, function)); };
    if constexpr (opcode == TENON_OP_SIN) {
        return odd(-turns, turns, [](Vector v) HWY_ATTR { return hn::Sin(Tag(), v); });
    } else if constexpr (opcode == TENON_OP_COS) {
        const Vector cosine = between(tag, x, -turns, turns, [](Vector v) HWY_ATTR { return hn::Cos(Tag(), v); });
        return hn::IfThenElse(hn::Abs(x) < hn::Set(tag, 0x1p-13F), hn::Set(tag, 1), cosine);
    } else if constexpr (opcode == TENON_OP_TAN) {
        return odd(-turns, turns, [](Vector v) HWY_ATTR { return tangent(v); });
    } else if constexpr (opcode == TENON_OP_ASIN) {
        return odd(-past_one, past_one, [](Vector v) HWY_ATTR { return hn::Asin(Tag(), v); });
    } else if constexpr (opcode == TENON_OP_ACOS) {
        return between(tag, x, -past_one, past_one, [](Vector v) HWY_ATTR { return hn::Acos(Tag(), v); });
    } else if constexpr (opcode == TENON_OP_ATAN) {
        return odd(-1e37, 1e37, [](Vector v) HWY_ATTR { return hn::Atan(Tag(), v); });
    } else if constexpr (opcode == TENON_OP_SINH) {
        return between(tag, x, -87, 87, [](Vector v) HWY_ATTR { return hyperbolic_sine(v); });
    } else if constexpr (opcode == TENON_OP_COSH) {
        return between(tag, x, -87, 87, [](Vector v) HWY_ATTR {
            const Vector grown = vector_exp(hn::Abs(v));
            return splat(0.5F) * (grown + splat(1) / grown);
        });
    } else if constexpr (opcode == TENON_OP_EXPM1) {
        const Vector near = or_tiny(tag, x, hn::Expm1(tag, hn::Min(hn::Max(x, splat(-20)), splat(20))));
        const auto is_near = x < splat(20);
        return hn::AllTrue(tag, is_near) ? near : hn::IfThenElse(is_near, near, vector_exp(x));
    } else if constexpr (opcode == TENON_OP_LOG1P) {
        return odd(-1, 1e38, [](Vector v) HWY_ATTR { return hn::Log1p(Tag(), v); });
    } else if constexpr (opcode == TENON_OP_EXP) {
        return between(tag, x, -700, 700, [](Vector v) HWY_ATTR { return hn::Exp(Tag(), v); });
    } else if constexpr (opcode == TENON_OP_LOG) {
        return between(tag, x, least, 1e300, [](Vector v) HWY_ATTR { return hn::Log(Tag(), v); });
    } else if constexpr (opcode == TENON_OP_REM) {
        return remainder_of(tag, x, y);
    } else if constexpr (opcode == exponential_of_two) {
        return two_to_the(x);
    } else {
        const hn::Rebind<double, Tag> wide;
        const Vector power = hn::DemoteTo(tag, power_in_f64(wide, hn::PromoteTo(wide, x), hn::PromoteTo(wide, y)));
        const auto is_ordinary = hn::And(x > hn::Zero(tag), hn::And(hn::IsFinite(x), hn::IsFinite(y)));
        return hn::IfThenElse(is_ordinary, power, hn::NaN(tag));
    }
}

/// Lanes whose result is NaN indeed. They are common in the side of a `where` that is not taken.
template <int opcode, class Tag>
HWY_INLINE hn::Mask<Tag> is_outside_domain(Tag tag, hn::Vec<Tag> x) {
    if constexpr (opcode == TENON_OP_POW) return hn::FirstN(tag, 0);
    const auto is_nan = hn::IsNaN(x);
    if constexpr (opcode == TENON_OP_LOG) return hn::Or(is_nan, x < hn::Zero(tag));
    if constexpr (opcode == TENON_OP_LOG1P) return hn::Or(is_nan, x < hn::Set(tag, -1));
    if constexpr (opcode == TENON_OP_ASIN || opcode == TENON_OP_ACOS) return hn::Or(is_nan, hn::Abs(x) > splat(1));
    return is_nan;
}

template <int opcode, class T>
T by_libm(T x, T y) {
    switch (opcode) {
        case TENON_OP_SIN: return std::sin(x);
        case TENON_OP_COS: return std::cos(x);
        case TENON_OP_TAN: return std::tan(x);
        case TENON_OP_ASIN: return std::asin(x);
        case TENON_OP_ACOS: return std::acos(x);
        case TENON_OP_ATAN: return std::atan(x);
        case TENON_OP_SINH: return std::sinh(x);
        case TENON_OP_COSH: return std::cosh(x);
        case TENON_OP_REM: return std::fmod(x, y);
        case exponential_of_two: return std::exp2(x);
        case TENON_OP_EXPM1: return std::expm1(x);
        case TENON_OP_LOG1P: return std::log1p(x);
        case TENON_OP_EXP: return std::exp(x);
        case TENON_OP_LOG: return std::log(x);
        default: return real_power(x, y);
    }
}

template <int opcode, class T>
HWY_FLATTEN void apply_ranged(void* result, const void* a, const void* b, const void*, const void*,
                              std::int64_t count) {
    constexpr bool is_binary = opcode == TENON_OP_POW || opcode == TENON_OP_REM;
    using Tag = hn::Rebind<T, hn::ScalableTag<std::conditional_t<opcode == TENON_OP_POW, double, T>>>;
    constexpr std::int64_t lanes = hn::MaxLanes(Tag());
    const auto compute = [](const T* first, const T* second, T* to) HWY_ATTR {
        const auto x = hn::LoadU(Tag(), first), values = ranged<opcode>(Tag(), x, hn::LoadU(Tag(), second));
        if (hn::AllFalse(Tag(), hn::AndNot(is_outside_domain<opcode>(Tag(), x), hn::IsNaN(values))))
            return hn::StoreU(values, Tag(), to);
        T each[lanes];
        hn::StoreU(values, Tag(), each);
        for (std::int64_t lane = 0; lane < lanes; ++lane)
            to[lane] = std::isnan(each[lane]) ? by_libm<opcode>(first[lane], second[lane]) : each[lane];
    };
    const auto *first = static_cast<const T*>(a), *second = static_cast<const T*>(is_binary ? b : a);
    auto* to = static_cast<T*>(result);
    std::int64_t at = 0;
    for (; at + lanes <= count; at += lanes) {
        hwy::Prefetch(first + at + 512);
        compute(first + at, second + at, to + at);
    }
    if (at == count) return;
    T rests[2][lanes];
    std::fill(std::copy(first + at, first + count, rests[0]), rests[0] + lanes, 2);
    std::fill(std::copy(second + at, second + count, rests[1]), rests[1] + lanes, 2);
    compute(rests[0], rests[1], rests[0]);
    std::copy_n(rests[0], count - at, to + at);
}

template <class T, int... opcodes>
TileFunction ranged_function_among(int opcode) {
    TileFunction found = nullptr;
    ((found = opcode == opcodes ? apply_ranged<opcodes, T> : found), ...);
    return found;
}

/// Null for any other, and without fused multiply-adds, on which their accuracy rests.
inline TileFunction ranged_math_function([[maybe_unused]] int opcode, [[maybe_unused]] DType type) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
    if (type == DType::f64 && libmvec_function(opcode) != nullptr) return libmvec_function(opcode);
    if (type == DType::f64)
        return ranged_function_among<double, TENON_OP_EXP, TENON_OP_LOG, TENON_OP_LOG1P, TENON_OP_REM>(opcode);
    if (type == DType::f32) {
        return ranged_function_among<float, TENON_OP_SIN, TENON_OP_COS, TENON_OP_TAN, TENON_OP_ASIN, TENON_OP_ACOS,
                                     TENON_OP_ATAN, TENON_OP_SINH, TENON_OP_COSH, TENON_OP_LOG1P, TENON_OP_EXPM1,
                                     TENON_OP_POW, TENON_OP_REM, exponential_of_two>(opcode);
    }
#endif
    return nullptr;
}

}  // namespace tenon::onednn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
