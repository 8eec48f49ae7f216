#include "expression.hpp"

#include <optional>

namespace tenon::cuda_custom {
namespace {

using plugin::Instruction;

/// The name in C's math library of an opcode on doubles, or null.
const char* math_function(int opcode) {
    switch (opcode) {
        case TENON_OP_ABS: return "fabs";
        case TENON_OP_SQRT: return "sqrt";
        case TENON_OP_RSQRT: return "rsqrt";
        case TENON_OP_EXP: return "exp";
        case TENON_OP_EXPM1: return "expm1";
        case TENON_OP_LOG: return "log";
        case TENON_OP_LOG1P: return "log1p";
        case TENON_OP_SIN: return "sin";
        case TENON_OP_COS: return "cos";
        case TENON_OP_TAN: return "tan";
        case TENON_OP_ASIN: return "asin";
        case TENON_OP_ACOS: return "acos";
        case TENON_OP_ATAN: return "atan";
        case TENON_OP_SINH: return "sinh";
        case TENON_OP_COSH: return "cosh";
        case TENON_OP_TANH: return "tanh";
        case TENON_OP_ERF: return "erf";
        case TENON_OP_FLOOR: return "floor";
        case TENON_OP_CEIL: return "ceil";
        case TENON_OP_ROUND: return "rint";
        case TENON_OP_REM: return "fmod";
        case TENON_OP_POW: return "pow";
        default: return nullptr;
    }
}

std::string converted(DType dtype, const std::string& value) {
    return std::string("convert<") + name_of(dtype) + ">(" + value + ")";
}

/// Spelt through its bits, which serves for infinities, NaN and the lowest integer too.
std::string constant(const Instruction& step) {
    const std::string bits = "i64(" + std::to_string(static_cast<std::uint64_t>(step.a)) + "ULL)";
    return converted(step.dtype, is_floating(step.dtype) ? "__longlong_as_double(" + bits + ")" : bits);
}

std::string operation(const Instruction& step, const ProgramNames& names) {
    const std::string a = value_name(step.a);
    const std::string b = value_name(step.b);
    const std::string arguments = step.arity() == 1 ? a : a + ", " + b;
    const auto call = [&](const std::string& name) { return name + "(" + arguments + ")"; };
    const auto call_with = [&](const std::string& name, const std::string& last) {
        return name + "(" + arguments + ", " + last + ")";
    };
    const bool is_real = is_floating(step.dtype);
    if (const char* name = math_function(step.opcode); name != nullptr && is_real) {
        return call(std::string(name) + (step.dtype == DType::f32 ? "f" : ""));
    }
    switch (step.opcode) {
        case TENON_OP_RANDOM: return call_with(std::string("random_draw<") + name_of(step.dtype) + ">", names.position);
        case TENON_OP_CAST:
            if (step.dtype == DType::bf16) return "round_to_bf16(" + converted(DType::f32, a) + ")";
            return converted(step.type(), converted(step.dtype, a));
        case TENON_OP_NEG: return call("negate");
        case TENON_OP_ABS: return call("integer_abs");
        case TENON_OP_NOT: return "!" + a;
        case TENON_OP_ADD: return call("add");
        case TENON_OP_SUB: return call("subtract");
        case TENON_OP_MUL: return call("multiply");
        case TENON_OP_DIV: return is_real ? a + " / " + b : call_with("integer_quotient", names.errors);
        case TENON_OP_REM: return call_with("integer_remainder", names.errors);
        case TENON_OP_POW: return call("integer_power");
        case TENON_OP_MIN: return call("minimum");
        case TENON_OP_MAX: return call("maximum");
        case TENON_OP_EQ: return a + " == " + b;
        case TENON_OP_NE: return a + " != " + b;
        case TENON_OP_LT: return a + " < " + b;
        case TENON_OP_LE: return a + " <= " + b;
        case TENON_OP_AND: return a + " && " + b;
        case TENON_OP_OR: return a + " || " + b;
        case TENON_OP_BIT_AND: return a + " & " + b;
        case TENON_OP_BIT_OR: return a + " | " + b;
        case TENON_OP_BIT_XOR: return a + " ^ " + b;
        case TENON_OP_SHIFT_LEFT: return call("shift_left");
        case TENON_OP_SHIFT_RIGHT: return call("shift_right");
        case TENON_OP_SELECT: return a + " ? " + b + " : " + value_name(step.c);
        default:
            throw std::invalid_argument("opcode " + std::to_string(step.opcode) + " does not take " +
                                        name_of(step.dtype));
    }
}

std::string expression(const Instruction& step, const ProgramNames& names) {
    switch (step.opcode) {
        case TENON_OP_INPUT: return converted(step.type(), names.inputs.at(step.a));
        case TENON_OP_CONSTANT: return constant(step);
        case TENON_OP_INDEX: return "i64(" + names.position + ")";
        default: return operation(step, names);
    }
}

bool has_16_bits(DType dtype) {
    return dtype == DType::bf16 || dtype == DType::f16;
}

/// For each instruction, whether its value can reach an output without being rounded to 16 bits on the way.
std::vector<bool> find_precise(const plugin::Program& program, std::span<const DType> output_dtypes) {
    std::vector<bool> is_precise(program.instructions.size());
    for (std::size_t at = 0; at < program.results.size(); ++at) {
        if (!has_16_bits(output_dtypes[at])) is_precise[program.results[at]] = true;
    }
    for (std::size_t at = is_precise.size(); at-- > 0;) {
        const Instruction& step = program.instructions[at];
        const std::int64_t arguments[] = {step.a, step.b, step.c};
        for (int which = 0; which < step.arity() && is_precise[at] && !has_16_bits(step.dtype); ++which)
            is_precise[arguments[which]] = true;
    }
    return is_precise;
}

/// A cheaper form of an f32 instruction, for a value that will be rounded to 16 bits. Activations such as GELU would
/// otherwise take longer to compute than to move.
std::optional<std::string> quick_form(const plugin::Program& program, const Instruction& step) {
    const auto at = [&](std::int64_t position) -> const Instruction& { return program.instructions[position]; };
    const auto is_one = [&](std::int64_t position) {
        return at(position).opcode == TENON_OP_CONSTANT && at(position).real() == 1;
    };
    const auto is_one_plus = [&](const Instruction& sum, int opcode) {
        return sum.opcode == TENON_OP_ADD && is_one(sum.a) && at(sum.b).opcode == opcode;
    };
    if (step.dtype != DType::f32) return std::nullopt;
    if (step.opcode == TENON_OP_EXP) return "__expf(" + value_name(step.a) + ")";
    if (is_one_plus(step, TENON_OP_ERF)) return "quick_erf_plus_one(" + value_name(at(step.b).a) + ")";
    if (step.opcode != TENON_OP_DIV || !is_one_plus(at(step.b), TENON_OP_EXP)) return std::nullopt;
    const std::int64_t power = at(at(step.b).b).a;
    if (is_one(step.a)) return "quick_reciprocal(1 + quick_exp(" + value_name(power) + "))";
    return "quick_gate(" + value_name(step.a) + ", " + value_name(power) + ")";
}

}  // namespace

bool may_fault(const Instruction& step) {
    return (step.opcode == TENON_OP_DIV || step.opcode == TENON_OP_REM) && !is_floating(step.dtype);
}

std::string value_name(std::int64_t instruction) {
    return "v" + std::to_string(instruction);
}

std::vector<std::string> statements_of(const plugin::Program& program, const ProgramNames& names,
                                       std::span<const DType> output_dtypes) {
    const std::vector<bool> is_precise = find_precise(program, output_dtypes);
    std::vector<std::string> statements;
    for (const Instruction& step : program.instructions) {
        const std::size_t at = statements.size();
        const std::optional<std::string> quick = is_precise[at] ? std::nullopt : quick_form(program, step);
        const std::string value = quick ? *quick : expression(step, names);
        statements.push_back(std::string("const ") + name_of(step.type()) + " " +
                             value_name(static_cast<std::int64_t>(at)) + " = " + value + ";");
    }
    return statements;
}

}  // namespace tenon::cuda_custom
