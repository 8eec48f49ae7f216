// The arithmetic of `map` programs. Each function is one pass over a tile, bound by L1's one store per cycle, but for
// the math functions. Of those, f32 has our own vector forms of exp, log, tanh and erf. Highway has some more, for
// ordinary arguments, glibc has most of those of f64, and the rest call libm.
#include <tenon/plugin/kernel.hpp>

#include <algorithm>
#include <cmath>

#include "simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "elementwise/arithmetic.cpp"
#include <hwy/foreach_target.h>

#include "lanewise-inl.hpp"
#include "ranged_math-inl.hpp"
#include "simd/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::onednn::HWY_NAMESPACE {
namespace {

template <Floats (*function)(Floats)>
HWY_FLATTEN void apply_to_vectors(void* result, const void* a, const void*, const void*, const void*,
                                  std::int64_t count) {
    const auto call = [](Floats x) HWY_ATTR { return function(x); };
    transform(static_cast<float*>(result), count, call, static_cast<const float*>(a));
}

HWY_FLATTEN void apply_limits(void* result, const void* a, const void* b, const void* c, const void*,
                              std::int64_t count) {
    const float low = *static_cast<const float*>(b), high = *static_cast<const float*>(c);
    if (std::isunordered(low, high)) return static_cast<void>(std::fill_n(static_cast<float*>(result), count, NAN));
    // Each choice is one instruction, and passes a NaN on.
#pragma omp simd
    for (std::int64_t at = 0; at < count; ++at) {
        const float x = static_cast<const float*>(a)[at], raised = low > x ? low : x;
        static_cast<float*>(result)[at] = high < raised ? high : raised;
    }
}

TileFunction vector_math_function(int opcode) {
    switch (opcode) {
        case limit: return apply_limits;
        case TENON_OP_EXP: return apply_to_vectors<vector_exp>;
        case TENON_OP_LOG: return apply_to_vectors<vector_log>;
        case TENON_OP_TANH: return apply_to_vectors<vector_tanh>;
        case TENON_OP_ERF: return apply_to_vectors<vector_erf>;
        default: return nullptr;
    }
}

template <class T>
TileFunction ordering_function(int opcode) {
    switch (opcode) {
        case TENON_OP_MIN: return lanewise([](T a, T b) { return smaller(a, b); });
        case TENON_OP_MAX: return lanewise([](T a, T b) { return larger(a, b); });
        case TENON_OP_EQ: return lanewise([](T a, T b) { return a == b; });
        case TENON_OP_NE: return lanewise([](T a, T b) { return a != b; });
        case TENON_OP_LT: return lanewise([](T a, T b) { return a < b; });
        case TENON_OP_LE: return lanewise([](T a, T b) { return a <= b; });
        case TENON_OP_SELECT: return lanewise([](Flag a, T b, T c) { return a != 0 ? b : c; });
        default: return nullptr;
    }
}

template <class T>
TileFunction floating_function(int opcode) {
    switch (opcode) {
        case TENON_OP_NEG: return lanewise([](T a) { return -a; });
        case TENON_OP_ABS: return lanewise([](T a) { return std::fabs(a); });
        case TENON_OP_SQRT: return lanewise([](T a) { return std::sqrt(a); });
        case TENON_OP_RSQRT: return lanewise([](T a) { return 1 / std::sqrt(a); });
        case TENON_OP_FLOOR: return lanewise([](T a) { return std::floor(a); });
        case TENON_OP_CEIL: return lanewise([](T a) { return std::ceil(a); });
        case TENON_OP_ROUND: return lanewise([](T a) { return std::nearbyint(a); });
        case TENON_OP_ADD: return lanewise([](T a, T b) { return a + b; });
        case TENON_OP_SUB: return lanewise([](T a, T b) { return a - b; });
        case TENON_OP_MUL: return lanewise([](T a, T b) { return a * b; });
        case TENON_OP_DIV: return lanewise([](T a, T b) { return a / b; });
        case multiply_add: return lanewise([](T a, T b, T c) { return a * b + c; });
        case multiply_subtract: return lanewise([](T a, T b, T c) { return c - a * b; });
        case select_less: return lanewise([](T a, T b, T c, T d) { return a < b ? c : d; });
        case select_less_equal: return lanewise([](T a, T b, T c, T d) { return a <= b ? c : d; });
        case select_equal: return lanewise([](T a, T b, T c, T d) { return a == b ? c : d; });
        default: return ordering_function<T>(opcode);
    }
}

template <class T>
TileFunction wrapping_function(int opcode) {
    using Bits = std::make_unsigned_t<T>;
    static constexpr Bits top = std::numeric_limits<T>::digits;
    switch (opcode) {
        case TENON_OP_NEG: return lanewise([](Bits a) { return -a; });
        case TENON_OP_ABS: return lanewise([](T a) { return a < 0 ? -Bits(a) : Bits(a); });
        case TENON_OP_ADD: return lanewise([](Bits a, Bits b) { return a + b; });
        case TENON_OP_SUB: return lanewise([](Bits a, Bits b) { return a - b; });
        case TENON_OP_MUL: return lanewise([](Bits a, Bits b) { return a * b; });
        case TENON_OP_BIT_AND: return lanewise([](Bits a, Bits b) { return a & b; });
        case TENON_OP_BIT_OR: return lanewise([](Bits a, Bits b) { return a | b; });
        case TENON_OP_BIT_XOR: return lanewise([](Bits a, Bits b) { return a ^ b; });
        case TENON_OP_SHIFT_LEFT: return lanewise([](Bits a, Bits b) { return b <= top ? a << (b & top) : 0; });
        case TENON_OP_SHIFT_RIGHT: return lanewise([](T a, Bits b) { return a >> (b < top ? b : top); });
        default: return ordering_function<T>(opcode);
    }
}

TileFunction logical_function(int opcode) {
    switch (opcode) {
        case TENON_OP_NOT: return lanewise([](Flag a) -> Flag { return a ^ 1; });
        case TENON_OP_AND: return lanewise([](Flag a, Flag b) -> Flag { return a & b; });
        case TENON_OP_OR: return lanewise([](Flag a, Flag b) -> Flag { return a | b; });
        default: return ordering_function<Flag>(opcode);
    }
}

TileFunction find_vectorised(int opcode, DType type) {
    if (const TileFunction ranged = ranged_math_function(opcode, type)) return ranged;
    if (type == DType::f32 && vector_math_function(opcode) != nullptr) return vector_math_function(opcode);
    switch (type) {
        case DType::f32: return floating_function<float>(opcode);
        case DType::f64: return floating_function<double>(opcode);
        case DType::i32: return wrapping_function<std::int32_t>(opcode);
        case DType::i64: return wrapping_function<std::int64_t>(opcode);
        default: return logical_function(opcode);
    }
}

}  // namespace
}  // namespace tenon::onednn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::onednn {
namespace {

template <class T, T (*function)(T)>
void one_by_one(void* result, const void* a, const void*, const void*, const void*, std::int64_t count) {
    std::transform(static_cast<const T*>(a), static_cast<const T*>(a) + count, static_cast<T*>(result), function);
}

template <class T, T (*function)(T, T)>
void pair_by_pair(void* result, const void* a, const void* b, const void*, const void*, std::int64_t count) {
    const auto* first = static_cast<const T*>(a);
    std::transform(first, first + count, static_cast<const T*>(b), static_cast<T*>(result), function);
}

template <class T>
TileFunction libm_function(int opcode) {
    switch (opcode) {
        case TENON_OP_EXP: return one_by_one<T, std::exp>;
        case TENON_OP_EXPM1: return one_by_one<T, std::expm1>;
        case TENON_OP_LOG: return one_by_one<T, std::log>;
        case TENON_OP_LOG1P: return one_by_one<T, std::log1p>;
        case TENON_OP_SIN: return one_by_one<T, std::sin>;
        case TENON_OP_COS: return one_by_one<T, std::cos>;
        case TENON_OP_TAN: return one_by_one<T, std::tan>;
        case TENON_OP_ASIN: return one_by_one<T, std::asin>;
        case TENON_OP_ACOS: return one_by_one<T, std::acos>;
        case TENON_OP_ATAN: return one_by_one<T, std::atan>;
        case TENON_OP_SINH: return one_by_one<T, std::sinh>;
        case TENON_OP_COSH: return one_by_one<T, std::cosh>;
        case TENON_OP_TANH: return one_by_one<T, std::tanh>;
        case TENON_OP_ERF: return one_by_one<T, std::erf>;
        case TENON_OP_REM: return pair_by_pair<T, std::fmod>;
        case TENON_OP_POW: return pair_by_pair<T, real_power<T>>;
        default: return nullptr;
    }
}

template <class T>
T quotient(T a, T b) {
    if (b == 0) throw std::domain_error(plugin::fault_message(TENON_FAULT_DIVISION_BY_ZERO));
    return b == -1 ? static_cast<T>(-static_cast<std::uint64_t>(a)) : a / b;
}

template <class T>
T remainder(T a, T b) {
    if (a >= 0 && a < b) return a;
    return b == -1 ? 0 : a - quotient(a, b) * b;
}

template <class T>
T power(T base, T exponent) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
    std::make_unsigned_t<T> result = 1;
    for (decltype(result) square = base, bits = exponent; bits != 0; bits /= 2, square *= square) {
        if (bits % 2 == 1) result *= square;
    }
    return static_cast<T>(result);
}

template <class T>
TileFunction slow_integer_function(int opcode) {
    switch (opcode) {
        case TENON_OP_DIV: return pair_by_pair<T, quotient<T>>;
        case TENON_OP_REM: return pair_by_pair<T, remainder<T>>;
        case TENON_OP_POW: return pair_by_pair<T, power<T>>;
        default: return nullptr;
    }
}

}  // namespace

HWY_EXPORT(find_vectorised);

TileFunction arithmetic_function(int opcode, DType type) {
    if (const TileFunction vectorised = HWY_DYNAMIC_DISPATCH(find_vectorised)(opcode, type)) return vectorised;
    switch (type) {
        case DType::f32: return libm_function<float>(opcode);
        case DType::f64: return libm_function<double>(opcode);
        case DType::i32: return slow_integer_function<std::int32_t>(opcode);
        case DType::i64: return slow_integer_function<std::int64_t>(opcode);
        default: return nullptr;
    }
}

}  // namespace tenon::onednn
#endif
