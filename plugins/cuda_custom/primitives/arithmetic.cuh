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

template <class T>
T shift_left(T a, T count) {
    return Wrapping<T>(count) < 8 * sizeof(T) ? T(Wrapping<T>(a) << count) : 0;
}

template <class T>
T shift_right(T a, T count) {
    return a >> (Wrapping<T>(count) < 8 * sizeof(T) ? count : 8 * sizeof(T) - 1);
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

/// Within 1 ulp for a `value` of 1 or more, without the branch that division has.
inline f32 quick_reciprocal(f32 value) {
    f32 result;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
    return result;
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
