// `map`: interprets the program one element at a time. Floats are computed in double and rounded after each step.
#include <tenon/plugin/philox.hpp>
#include <tenon/plugin/program.hpp>

#include <cmath>

#include "kernels.hpp"

namespace tenon::reference {
namespace {

/// A floating value lives in `real`, and an integer or a bool in `integer`.
struct Value {
    double real = 0;
    std::int64_t integer = 0;
};

/// `number` converted to `dtype`.
template <class T>
Value as(DType dtype, T number) {
    return visit_dtype(dtype, [&]<class Stored>(Stored) {
        const auto stored = convert<Stored>(number);
        return is_floating(dtype) ? Value{.real = convert<double>(stored)}
                                  : Value{.integer = convert<std::int64_t>(stored)};
    });
}

double real_arithmetic(int opcode, double a, double b) {
    switch (opcode) {
        case TENON_OP_NEG: return -a;
        case TENON_OP_ABS: return std::fabs(a);
        case TENON_OP_SQRT: return std::sqrt(a);
        case TENON_OP_RSQRT: return 1 / std::sqrt(a);
        case TENON_OP_EXP: return std::exp(a);
        case TENON_OP_EXPM1: return std::expm1(a);
        case TENON_OP_LOG: return std::log(a);
        case TENON_OP_LOG1P: return std::log1p(a);
        case TENON_OP_SIN: return std::sin(a);
        case TENON_OP_COS: return std::cos(a);
        case TENON_OP_TAN: return std::tan(a);
        case TENON_OP_ASIN: return std::asin(a);
        case TENON_OP_ACOS: return std::acos(a);
        case TENON_OP_ATAN: return std::atan(a);
        case TENON_OP_SINH: return std::sinh(a);
        case TENON_OP_COSH: return std::cosh(a);
        case TENON_OP_TANH: return std::tanh(a);
        case TENON_OP_ERF: return std::erf(a);
        case TENON_OP_FLOOR: return std::floor(a);
        case TENON_OP_CEIL: return std::ceil(a);
        case TENON_OP_ROUND: return std::nearbyint(a);
        case TENON_OP_ADD: return a + b;
        case TENON_OP_SUB: return a - b;
        case TENON_OP_MUL: return a * b;
        case TENON_OP_DIV: return a / b;
        case TENON_OP_REM: return std::fmod(a, b);
        case TENON_OP_POW: return std::pow(a, b);
        case TENON_OP_MIN: return a < b || std::isnan(a) ? a : b;
        case TENON_OP_MAX: return a > b || std::isnan(a) ? a : b;
        default: throw std::invalid_argument("opcode " + std::to_string(opcode) + " does not take floats");
    }
}

Wrapping integer_power(std::int64_t base, std::int64_t exponent) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
    Wrapping result = 1;
    Wrapping square = base;
    for (Wrapping bits = exponent; bits != 0; bits /= 2) {
        if (bits % 2 == 1) result *= square;
        square *= square;
    }
    return result;
}

Wrapping integer_arithmetic(int opcode, std::int64_t a, std::int64_t b) {
    if ((opcode == TENON_OP_DIV || opcode == TENON_OP_REM) && b == 0) {
        throw std::domain_error(fault_message(TENON_FAULT_DIVISION_BY_ZERO));
    }
    switch (opcode) {
        case TENON_OP_NEG: return -Wrapping(a);
        case TENON_OP_ABS: return a < 0 ? -Wrapping(a) : a;
        case TENON_OP_ADD: return Wrapping(a) + Wrapping(b);
        case TENON_OP_SUB: return Wrapping(a) - Wrapping(b);
        case TENON_OP_MUL: return Wrapping(a) * Wrapping(b);
        case TENON_OP_DIV: return b == -1 ? -Wrapping(a) : a / b;
        case TENON_OP_REM: return b == -1 ? 0 : a % b;
        case TENON_OP_POW: return integer_power(a, b);
        case TENON_OP_MIN: return std::min(a, b);
        case TENON_OP_MAX: return std::max(a, b);
        case TENON_OP_BIT_AND: return a & b;
        case TENON_OP_BIT_OR: return a | b;
        case TENON_OP_BIT_XOR: return a ^ b;
        case TENON_OP_SHIFT_LEFT: return Wrapping(b) < 64 ? Wrapping(a) << b : 0;
        case TENON_OP_SHIFT_RIGHT: return a >> std::min<Wrapping>(b, 63);
        case TENON_OP_NOT: return a == 0;
        case TENON_OP_AND: return a != 0 && b != 0;
        case TENON_OP_OR: return a != 0 || b != 0;
        default: throw std::invalid_argument("opcode " + std::to_string(opcode) + " does not take integers");
    }
}

template <class T>
bool compare(int opcode, T a, T b) {
    switch (opcode) {
        case TENON_OP_EQ: return a == b;
        case TENON_OP_NE: return a != b;
        case TENON_OP_LT: return a < b;
        default: return a <= b;
    }
}

Value draw(DType dtype, std::int64_t seed, std::int64_t counter, std::int64_t position) {
    if (dtype == DType::f32) return {.real = random_f32(seed, counter, position)};
    if (dtype == DType::f64) return {.real = random_f64(seed, counter, position)};
    return {.integer = random_i64(seed, counter, position)};
}

class MapPlan : public Plan {
public:
    explicit MapPlan(const Problem& problem)
        : program_(problem),
          operands_(problem.operands()),
          input_count_(problem.input_count()),
          loop_(broadcast_loop(operands_.back().shape, operands_).coalesced()) {}

    std::size_t workspace_size() const override { return program_.instructions.size() * sizeof(Value); }

    void run(const Launch& launch) const override {
        auto* values = launch.workspace<Value>();
        for (std::int64_t position = 0, count = loop_.count(); position < count; ++position) {
            for (std::size_t at = 0; at < program_.instructions.size(); ++at) {
                values[at] = evaluate(program_.instructions[at], values, launch, position);
            }
            for (std::size_t output = 0; output < program_.results.size(); ++output) {
                const std::int64_t result = program_.results[output];
                const int operand = input_count_ + static_cast<int>(output);
                const auto store = [&](auto number) {
                    store_element(operands_[operand].dtype, launch.operand(operand), loop_.offset(operand, position),
                                  number);
                };
                is_real(result) ? store(values[result].real) : store(values[result].integer);
            }
        }
    }

private:
    bool is_real(std::int64_t instruction) const { return is_floating(program_.instructions[instruction].dtype); }

    Value read_input(int input, DType dtype, const Launch& launch, std::int64_t position) const {
        const DType stored = operands_[input].dtype;
        const std::int64_t offset = loop_.offset(input, position);
        if (is_floating(stored)) return as(dtype, load_element<double>(stored, launch.input(input), offset));
        if (stored == DType::u64) return as(dtype, load_element<std::uint64_t>(stored, launch.input(input), offset));
        return as(dtype, load_element<std::int64_t>(stored, launch.input(input), offset));
    }

    Value evaluate(const Instruction& step, const Value* values, const Launch& launch, std::int64_t position) const {
        const Value a = step.arity() > 0 ? values[step.a] : Value{};
        const Value b = step.arity() > 1 ? values[step.b] : Value{};
        switch (step.opcode) {
            case TENON_OP_INPUT: return read_input(static_cast<int>(step.a), step.dtype, launch, position);
            case TENON_OP_CONSTANT:
                return is_floating(step.dtype) ? as(step.dtype, step.real()) : as(step.dtype, step.a);
            case TENON_OP_INDEX: return {.integer = position};
            case TENON_OP_RANDOM: return draw(step.dtype, a.integer, b.integer, position);
            case TENON_OP_CAST: return is_real(step.a) ? as(step.dtype, a.real) : as(step.dtype, a.integer);
            case TENON_OP_SELECT: return a.integer != 0 ? b : values[step.c];
            case TENON_OP_EQ:
            case TENON_OP_NE:
            case TENON_OP_LT:
            case TENON_OP_LE:
                return {.integer = is_real(step.a) ? compare(step.opcode, a.real, b.real)
                                                   : compare(step.opcode, a.integer, b.integer)};
            default:
                if (is_floating(step.dtype)) return as(step.dtype, real_arithmetic(step.opcode, a.real, b.real));
                return as(step.dtype, integer_arithmetic(step.opcode, a.integer, b.integer));
        }
    }

    Program program_;
    std::vector<TensorInfo> operands_;
    int input_count_;
    Loop loop_;
};

}  // namespace

std::unique_ptr<Plan> prepare_map(const Problem& problem) {
    return prepare_as<MapPlan>(problem);
}

}  // namespace tenon::reference
