// exp, log, tanh and erf on vectors of f32: within 2 ulp over the whole range, subnormals included, with C's results
// for NaN, infinities and zeros. The polynomials are minimax fits whose own error is under 0.1 ulp. Like Highway's own
// headers, this one is included once per instruction set.
#if defined(TENON_VECTOR_MATH_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef TENON_VECTOR_MATH_INL_HPP
#undef TENON_VECTOR_MATH_INL_HPP
#else
#define TENON_VECTOR_MATH_INL_HPP
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <cstdint>
#include <limits>

HWY_BEFORE_NAMESPACE();
namespace tenon::onednn::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using IntTag = hn::RebindToSigned<FloatTag>;
using Floats = hn::Vec<FloatTag>;

inline constexpr std::int64_t float_lanes = hn::MaxLanes(FloatTag());
inline constexpr float infinity = std::numeric_limits<float>::infinity();

// ln 2 in two parts. The first has 9 bits, so that its product with an exponent is exact.
inline constexpr float ln2_high = 0.693359375F;
inline constexpr float ln2_low = -2.12194440e-4F;

HWY_INLINE Floats splat(float value) {
    return hn::Set(FloatTag(), value);
}

HWY_INLINE Floats load(const float* from) {
    return hn::LoadU(FloatTag(), from);
}

HWY_INLINE void store(float* to, Floats value) {
    hn::StoreU(value, FloatTag(), to);
}

/// Loads `count` lanes, fewer than all, and sets the others to `rest`.
HWY_INLINE Floats load_first(const float* from, std::int64_t count, float rest = 0) {
#if !HWY_MEM_OPS_MIGHT_FAULT
    const auto wanted = hn::FirstN(FloatTag(), count);
    return hn::IfThenElse(wanted, hn::MaskedLoad(wanted, FloatTag(), from), splat(rest));
#elif HWY_TARGET == HWY_AVX2
    // Highway doubts that the other lanes never fault, but compilers and oneDNN rely on it too.
    const auto wanted = hn::FirstN(FloatTag(), count);
    const auto bits = hn::BitCast(IntTag(), hn::VecFromMask(FloatTag(), wanted));
    return hn::IfThenElse(wanted, Floats{_mm256_maskload_ps(from, bits.raw)}, splat(rest));
#else
    float lanes[float_lanes];
    store(lanes, splat(rest));
    hn::SafeCopyN(count, FloatTag(), from, lanes);
    return load(lanes);
#endif
}

HWY_INLINE void store_first(float* to, std::int64_t count, Floats value) {
#if !HWY_MEM_OPS_MIGHT_FAULT
    hn::BlendedStore(value, hn::FirstN(FloatTag(), count), FloatTag(), to);
#elif HWY_TARGET == HWY_AVX2
    // A masked store is slow on Zen.
    __m128 part = _mm256_castps256_ps128(value.raw);
    if ((count & 4) != 0) {
        _mm_storeu_ps(to, part);
        part = _mm256_extractf128_ps(value.raw, 1);
    }
    if ((count & 2) != 0) _mm_storeu_si64(to + (count & 4), _mm_castps_si128(part));
    if ((count & 1) != 0) _mm_store_ss(to + (count & 6), (count & 2) != 0 ? _mm_movehl_ps(part, part) : part);
#else
    float lanes[float_lanes];
    store(lanes, value);
    hn::SafeCopyN(count, FloatTag(), lanes, to);
#endif
}

/// `to[i] = function(from[i]...)` for i in [0, count).
template <class Function, class... Sources>
HWY_INLINE void transform(float* to, std::int64_t count, const Function& function, Sources... from) {
    std::int64_t at = 0;
    for (; at + float_lanes <= count; at += float_lanes) {
        // A long function fills the processor's window, which then cannot reach the next loads by itself.
        (hwy::Prefetch(from + at + 512), ...);
        store(to + at, function(load(from + at)...));
    }
    if (at < count) store_first(to + at, count - at, function(load_first(from + at, count - at)...));
}

/// The coefficient of the highest power comes first.
template <class Vector, class... Coefficients>
HWY_INLINE Vector polynomial(Vector x, hn::TFromV<Vector> highest, Coefficients... others) {
    const hn::DFromV<Vector> d;
    Vector result = hn::Set(d, highest);
    ((result = hn::MulAdd(result, x, hn::Set(d, others))), ...);
    return result;
}

/// 2^n for n in [-126, 127].
HWY_INLINE Floats power_of_two(hn::Vec<IntTag> n) {
    return hn::BitCast(FloatTag(), hn::ShiftLeft<23>(n + hn::Set(IntTag(), 127)));
}

/// x 2^n. It takes two factors, as 2^n itself may be out of range.
HWY_INLINE Floats scaled(Floats x, hn::Vec<IntTag> n) {
    const auto half = hn::ShiftRight<1>(n);
    return x * power_of_two(half) * power_of_two(n - half);
}

/// For |r| <= ln(2) / 2.
HWY_INLINE Floats exp_near_zero(Floats r) {
    const Floats series = polynomial(r, 0.00138145592F, 0.0083687352F, 0.041668389F, 0.166665211F, 0.49999994F);
    return hn::MulAdd(r * r, series, r) + splat(1);
}

/// exp(r), where x = n ln(2) + r. `exponent` gets n.
HWY_INLINE Floats exp_fraction(Floats x, hn::Vec<IntTag>& exponent) {
    exponent = hn::NearestInt(x * splat(1.44269504F));
    const Floats n = hn::ConvertTo(FloatTag(), exponent);
    return exp_near_zero(hn::NegMulAdd(n, splat(ln2_low), hn::NegMulAdd(n, splat(ln2_high), x)));
}

/// For |x| < 87.
HWY_INLINE Floats moderate_exp(Floats x) {
    hn::Vec<IntTag> exponent;
    const auto bits = hn::BitCast(IntTag(), exp_fraction(x, exponent));
    return hn::BitCast(FloatTag(), bits + hn::ShiftLeft<23>(exponent));
}

/// exp(x) = 2^n exp(r). Both paths give the same bits, so no element depends on its neighbours.
HWY_INLINE Floats vector_exp(Floats x) {
    if (HWY_LIKELY(hn::AllTrue(FloatTag(), hn::Abs(x) < splat(87.0F)))) return moderate_exp(x);
    hn::Vec<IntTag> exponent;
    // Making a zero by underflow takes some processors over a hundred cycles, and masked logits would all do it.
    const auto vanishes = x < splat(-104.0F);
    const Floats fraction = exp_fraction(hn::Min(hn::IfThenZeroElse(vanishes, x), splat(89.0F)), exponent);
    const Floats result = scaled(fraction, exponent);
    return hn::IfThenElse(hn::IsNaN(x), x, hn::IfThenZeroElse(vanishes, result));
}

/// log(x) = n ln(2) + 2 atanh(f / (2 + f)), with 1 + f in [sqrt(1/2), sqrt(2)).
HWY_INLINE Floats vector_log(Floats x) {
    const auto is_subnormal = x < splat(0x1p-126F);
    const Floats normal = hn::Abs(hn::IfThenElse(is_subnormal, x * splat(0x1p23F), x));
    const auto root_half = hn::Set(IntTag(), 0x3f3504f3);
    const auto shifted = hn::BitCast(IntTag(), normal) - root_half;
    const Floats n =
        hn::ConvertTo(FloatTag(), hn::ShiftRight<23>(shifted)) - hn::IfThenElseZero(is_subnormal, splat(23));
    const Floats f = hn::BitCast(FloatTag(), (shifted & hn::Set(IntTag(), 0x7fffff)) + root_half) - splat(1);
    const Floats s = f / (f + splat(2));
    const Floats rest = s * s * polynomial(s * s, 0.298721552F, 0.399775267F, 0.666667759F);
    const Floats result = hn::MulAdd(n, splat(ln2_high), hn::NegMulAdd(s, f - rest, n * splat(ln2_low)) + f);
    const Floats outside = hn::IfThenElse(x == splat(0), splat(-infinity), hn::NaN(FloatTag()));
    return hn::IfThenElse(x > splat(0), hn::IfThenElse(x == splat(infinity), x, result), outside);
}

HWY_INLINE Floats vector_tanh(Floats x) {
    const Floats size = hn::Abs(x);
    const Floats square = x * x;
    const Floats series =
        polynomial(square, -0.0057170419F, 0.0206505843F, -0.0537434965F, 0.133314908F, -0.333332837F);
    const Floats near = hn::MulAdd(size * square, series, size);
    const Floats far = splat(1) - splat(2) / (vector_exp(size + size) + splat(1));
    return hn::CopySign(hn::IfThenElse(size > splat(0.625F), far, near), x);
}

/// Beyond 1, a polynomial gives the fourth root of erfc. From 4 on, erf rounds to 1.
HWY_INLINE Floats vector_erf(Floats x) {
    const Floats size = hn::Abs(x);
    const Floats series = polynomial(x * x, 7.88912148e-05F, -0.000802084222F, 0.00518953521F, -0.0268544443F,
                                     0.112836003F, -0.37612626F, 0.128379166F);
    const Floats root = polynomial(hn::Min(size, splat(4)) - splat(1), 1.13420883e-05F, -0.00012228296F,
                                   0.000354334974F, 0.000745587633F, -0.00493252836F, -0.00402049953F, 0.0508857407F,
                                   0.00431656465F, -0.415485382F, 0.629769504F);
    const Floats far = hn::NegMulAdd(root * root, root * root, splat(1));
    return hn::CopySign(hn::IfThenElse(size > splat(1), far, hn::MulAdd(size, series, size)), x);
}

}  // namespace tenon::onednn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
