// Elementwise programs, written as ordinary arithmetic: `[](Value x, Value y) { return x * exp(y) + 1; }`.
#pragma once

#include <tenon/core/attributes.hpp>

#include <atomic>
#include <functional>

namespace tenon::expression {
class Tracer;
}  // namespace tenon::expression

#pragma GCC visibility push(default)
namespace tenon::expression {

/// One element's value while a formula is being traced. A number takes the type of the value that it meets.
class Value {
public:
    Value(double number = 0) : number_(number) {}

    /// Converted to `dtype`. On an input, this reads it in that type directly, with no rounding on the way.
    Value as(DType dtype) const;

private:
    friend class Tracer;
    int instruction_ = -1;
    double number_;
};

/// The results of a formula with several outputs.
using Values = SmallVector<Value, 4>;

/// The element's row-major position in the output, as i64.
Value position();

/// The random draw of `dtype` (f32, f64 or i64) for this element. See docs/kernels.md.
Value random(Value seed, Value counter, DType dtype);

/// The type in which the formula is being computed. Its inputs arrive converted to it.
DType working_type();

/// Any TENON_OP of one or two operands.
Value unary(int opcode, Value a);
Value binary(int opcode, Value a, Value b);

Value where(Value condition, Value a, Value b);

// clang-format off
inline Value operator-(Value a) { return unary(TENON_OP_NEG, a); }
inline Value operator!(Value a) { return unary(TENON_OP_NOT, a.as(DType::boolean)); }
inline Value abs(Value a) { return unary(TENON_OP_ABS, a); }
inline Value sqrt(Value a) { return unary(TENON_OP_SQRT, a); }
inline Value rsqrt(Value a) { return unary(TENON_OP_RSQRT, a); }
inline Value exp(Value a) { return unary(TENON_OP_EXP, a); }
inline Value expm1(Value a) { return unary(TENON_OP_EXPM1, a); }
inline Value log(Value a) { return unary(TENON_OP_LOG, a); }
inline Value log1p(Value a) { return unary(TENON_OP_LOG1P, a); }
inline Value sin(Value a) { return unary(TENON_OP_SIN, a); }
inline Value cos(Value a) { return unary(TENON_OP_COS, a); }
inline Value tan(Value a) { return unary(TENON_OP_TAN, a); }
inline Value asin(Value a) { return unary(TENON_OP_ASIN, a); }
inline Value acos(Value a) { return unary(TENON_OP_ACOS, a); }
inline Value atan(Value a) { return unary(TENON_OP_ATAN, a); }
inline Value sinh(Value a) { return unary(TENON_OP_SINH, a); }
inline Value cosh(Value a) { return unary(TENON_OP_COSH, a); }
inline Value tanh(Value a) { return unary(TENON_OP_TANH, a); }
inline Value erf(Value a) { return unary(TENON_OP_ERF, a); }
inline Value floor(Value a) { return unary(TENON_OP_FLOOR, a); }
inline Value ceil(Value a) { return unary(TENON_OP_CEIL, a); }
inline Value round(Value a) { return unary(TENON_OP_ROUND, a); }

inline Value operator+(Value a, Value b) { return binary(TENON_OP_ADD, a, b); }
inline Value operator-(Value a, Value b) { return binary(TENON_OP_SUB, a, b); }
inline Value operator*(Value a, Value b) { return binary(TENON_OP_MUL, a, b); }
inline Value operator/(Value a, Value b) { return binary(TENON_OP_DIV, a, b); }
inline Value fmod(Value a, Value b) { return binary(TENON_OP_REM, a, b); }
inline Value pow(Value a, Value b) { return binary(TENON_OP_POW, a, b); }
inline Value minimum(Value a, Value b) { return binary(TENON_OP_MIN, a, b); }
inline Value maximum(Value a, Value b) { return binary(TENON_OP_MAX, a, b); }
inline Value operator==(Value a, Value b) { return binary(TENON_OP_EQ, a, b); }
inline Value operator!=(Value a, Value b) { return binary(TENON_OP_NE, a, b); }
inline Value operator<(Value a, Value b) { return binary(TENON_OP_LT, a, b); }
inline Value operator<=(Value a, Value b) { return binary(TENON_OP_LE, a, b); }
inline Value operator>(Value a, Value b) { return b < a; }
inline Value operator>=(Value a, Value b) { return b <= a; }
inline Value operator&(Value a, Value b) { return binary(TENON_OP_AND, a.as(DType::boolean), b.as(DType::boolean)); }
inline Value operator|(Value a, Value b) { return binary(TENON_OP_OR, a.as(DType::boolean), b.as(DType::boolean)); }
inline Value bitwise_and(Value a, Value b) { return binary(TENON_OP_BIT_AND, a, b); }
inline Value bitwise_or(Value a, Value b) { return binary(TENON_OP_BIT_OR, a, b); }
inline Value bitwise_xor(Value a, Value b) { return binary(TENON_OP_BIT_XOR, a, b); }
inline Value operator<<(Value a, Value b) { return binary(TENON_OP_SHIFT_LEFT, a, b); }
inline Value operator>>(Value a, Value b) { return binary(TENON_OP_SHIFT_RIGHT, a, b); }
inline Value isnan(Value a) { return a != a; }  // NOLINT(misc-redundant-expression)
inline Value sigmoid(Value a) { return 1 / (1 + exp(-a)); }
inline Value sign(Value a) { return where(a > 0, 1, where(a < 0, -1, 0)); }
// clang-format on

/// A formula traced for one dtype, in the form that `map` takes.
struct Program {
    Attributes attributes;
    /// The formula's arguments that it reads, in the order in which `map` expects them.
    Axes inputs;
    /// Whether its one result is simply its one input.
    bool is_identity = false;
};

/// Traces `body`, a function of `arity` values. It is computed in `compute_type(dtype)`, or in i32 for bool, and the
/// results of that type are stored as `dtype`. For u64, values of that type are compared and divided as unsigned.
Program trace(const std::function<Values(List<Value>)>& body, std::size_t arity, DType dtype);

/// A formula with its programs, each traced on first use. It is never destroyed, so keep it in a static.
class Formula {
public:
    using Body = Values (*)(List<Value>);

    constexpr Formula(Body body, std::size_t arity) : body_(body), arity_(arity) {}

    const Program& program(DType dtype) const {
        const Program* known = programs_[static_cast<int>(dtype)].load(std::memory_order_acquire);
        return known != nullptr ? *known : trace_once(dtype);
    }

private:
    const Program& trace_once(DType dtype) const;

    Body body_;
    std::size_t arity_;
    mutable std::atomic<const Program*> programs_[TENON_DTYPE_COUNT] = {};
};

/// Calls a default-constructed `Lambda` with the first `Arity` of `arguments`.
template <class Lambda, std::size_t Arity, class Result, class Argument>
Result call_with(List<Argument> arguments) {
    static_assert(std::is_empty_v<Lambda>, "a formula cannot capture: pass what it needs as an input");
    return [&]<std::size_t... Index>(std::index_sequence<Index...>) {
        return Result{Lambda{}(arguments[Index]...)};
    }(std::make_index_sequence<Arity>());
}

/// The Formula of a lambda type.
template <class Lambda, std::size_t Arity>
inline constinit Formula formula_of{call_with<Lambda, Arity, Values, Value>, Arity};

}  // namespace tenon::expression

namespace tenon {
using expression::Value;
using expression::Values;
}  // namespace tenon
#pragma GCC visibility pop
