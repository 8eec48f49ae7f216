// The arithmetic of docs/kernels.md where it differs from C's: integers wrap, NaN wins, and division reports a fault.
#pragma once

#include "faults.cuh"

template <class T>
using Wrapping = Choose<is_same<T, i32>, u32, Choose<is_same<T, i64>, u64, T>>;

template <class T>
T add(T a, T b) {
    return T(Wrapping<T>(a) + Wrapping<T>(b));
}

template <class T>
T subtract(T a, T b) {
    return T(Wrapping<T>(a) - Wrapping<T>(b));
}

template <class T>
T multiply(T a, T b) {
    return T(Wrapping<T>(a) * Wrapping<T>(b));
}

template <class T>
T negate(T a) {
    return T(-Wrapping<T>(a));
}

template <class T>
T minimum(T a, T b) {
    return a < b || a != a ? a : b;
}

template <class T>
T maximum(T a, T b) {
    return a > b || a != a ? a : b;
}

#if __CUDA_ARCH__ >= 800
inline f32 minimum(f32 a, f32 b) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

inline f32 maximum(f32 a, f32 b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
#endif

template <class T>
T shift_left(T a, T count) {
    return Wrapping<T>(count) < 8 * sizeof(T) ? T(Wrapping<T>(a) << count) : 0;
}

template <class T>
T shift_right(T a, T count) {
    return a >> (Wrapping<T>(count) < 8 * sizeof(T) ? count : 8 * sizeof(T) - 1);
}

/// What to subtract before exponentiating. While all elements are -inf they must add nothing, and not NaN.
template <class T>
T shift_for(T largest) {
    return largest == -infinity() ? T(0) : largest;
}

/// One that the compiler may not join with an addition, for a value that decides between pixels.
inline f32 rounded_product(f32 a, f32 b) {
    return __fmul_rn(a, b);
}

inline f64 rounded_product(f64 a, f64 b) {
    return __dmul_rn(a, b);
}

/// Within 2 ulp, in one instruction.
inline f32 quick_exp2(f32 power) {
    f32 result;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(power));
    return result;
}

/// A quarter of the instructions of `expf`, for a relative error of 2 ulp and another `power` / 2.
inline f32 quick_exp(f32 power) {
    return quick_exp2(power * 1.442695041F);
}

/// Within 1 ulp for a `value` from 2^-126 to 2^126, without the branch that division has.
inline f32 quick_reciprocal(f32 value) {
    f32 result;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
    return result;
}

/// `1 + erf(value)` within 1e-6, in a third of the instructions. The polynomial is a fit of log2(erfc) that keeps
/// falling.
inline f32 quick_erf_plus_one(f32 value) {
    constexpr f32 terms[] = {4.1232684e-4F, -4.7784304e-3F, 3.2720624e-2F, -0.15100852F, -0.91778041F, -1.6279591F};
    f32 power = -1.6e-5F;
#pragma unroll
    for (const f32 term : terms) power = fmaf(power, fabsf(value), term);
    const f32 tail = quick_exp2(power * fabsf(value));
    return value < 0 ? tail : 2 - tail;
}

/// `factor / (1 + exp(power))`. The quarters keep the reciprocal from being flushed to 0 while the exponential is
/// finite.
inline f32 quick_gate(f32 factor, f32 power) {
    return 0.25F * factor * quick_reciprocal(fmaf(quick_exp(power), 0.25F, 0.25F));
}

template <class T>
T integer_abs(T a) {
    return a < 0 ? negate(a) : a;
}

template <class T>
T integer_quotient(T a, T b, ErrorRecord* errors) {
    if (b != 0) return b == -1 ? negate(a) : a / b;
    report(errors, Fault::division_by_zero);
    return 0;
}

template <class T>
T integer_remainder(T a, T b, ErrorRecord* errors) {
    return subtract(a, multiply(integer_quotient(a, b, errors), b));
}

template <class T>
T integer_power(T base, T exponent) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
    T result = 1;
#pragma unroll 1
    for (Wrapping<T> bits = exponent; bits != 0; bits /= 2) {
        if (bits % 2 == 1) result = multiply(result, base);
        base = multiply(base, base);
    }
    return result;
}
