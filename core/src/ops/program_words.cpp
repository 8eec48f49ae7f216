#include "program_words.hpp"

#include <tenon/core/error.hpp>
#include <tenon/plugin/element.hpp>

namespace tenon::internal {
namespace {

using plugin::Instruction;

bool is_known_opcode(std::int64_t opcode, bool allows_reductions) {
    if (opcode >= TENON_OP_REDUCE_SUM && opcode <= TENON_OP_REDUCE_MIN) return allows_reductions;
    return (opcode >= TENON_OP_INPUT && opcode <= TENON_OP_CAST) ||
           (opcode >= TENON_OP_NEG && opcode <= TENON_OP_ROUND) || (opcode >= TENON_OP_ADD && opcode <= TENON_OP_OR) ||
           (opcode >= TENON_OP_BIT_AND && opcode <= TENON_OP_SHIFT_RIGHT) || opcode == TENON_OP_SELECT;
}

/// Whether the last of `steps` follows the typing rules of docs/kernels.md.
bool is_well_typed(const std::vector<Instruction>& steps) {
    const Instruction& step = steps.back();
    const auto type = [&](std::int64_t operand) { return steps[operand].type(); };
    if (step.opcode == TENON_OP_CAST) return true;
    if (step.dtype != step.type()) return false;
    switch (step.opcode) {
        case TENON_OP_INPUT:
        case TENON_OP_CONSTANT: return true;
        case TENON_OP_INDEX: return step.dtype == DType::i64 || step.dtype == DType::i32;
        case TENON_OP_RANDOM:
            return type(step.a) == DType::i64 && type(step.b) == DType::i64 &&
                   (is_floating(step.dtype) || step.dtype == DType::i64);
        case TENON_OP_SELECT:
            return type(step.a) == DType::boolean && type(step.b) == step.dtype && type(step.c) == step.dtype;
        default: break;
    }
    const DType operand = type(step.a);
    if (step.is_bitwise())
        return (operand == DType::i32 || operand == DType::i64) && type(step.b) == operand && step.dtype == operand;
    const bool is_logic = step.opcode == TENON_OP_NOT || step.opcode >= TENON_OP_AND;
    if ((step.arity() == 2 && type(step.b) != operand) || is_logic != (operand == DType::boolean)) return false;
    if (step.opcode >= TENON_OP_SQRT && step.opcode <= TENON_OP_REDUCE_MIN && !is_floating(operand)) return false;
    return step.dtype == (step.opcode >= TENON_OP_EQ ? DType::boolean : operand);
}

}  // namespace

void check_program(const Attributes& attributes, std::size_t input_count, bool allows_reductions) {
    const Shape& words = attributes.integers("program");
    if (words.size() % TENON_INSTRUCTION_WORDS != 0) fail("its program ends in the middle of an instruction");
    std::vector<Instruction> steps;
    for (const std::int64_t* word = words.begin(); word != words.end(); word += TENON_INSTRUCTION_WORDS) {
        const std::size_t at = steps.size();
        if (!is_known_opcode(word[0], allows_reductions) || !is_dtype(word[1]))
            fail("instruction ", at, " of its program is unknown");
        steps.push_back({static_cast<int>(word[0]), static_cast<DType>(word[1]), word[2], word[3], word[4]});
        bool in_range = word[0] != TENON_OP_INPUT || static_cast<std::size_t>(word[2]) < input_count;
        for (int which = 0; which < steps[at].arity(); ++which)
            in_range &= static_cast<std::size_t>(word[2 + which]) < at;
        if (!in_range || !is_well_typed(steps)) fail("instruction ", at, " of its program has wrong operands");
    }
    const Shape& results = attributes.integers("results");
    const auto exists = [&](std::int64_t result) { return static_cast<std::size_t>(result) < steps.size(); };
    if (results.empty() || !std::all_of(results.begin(), results.end(), exists))
        fail("its results ", results, " are wrong");
}

std::vector<Instruction> decode_program(const Shape& words) {
    return plugin::decode_instructions({words.data(), words.size()});
}

Shape encode_program(const std::vector<Instruction>& steps, Shape& results, Axes& inputs) {
    std::vector<bool> is_needed(steps.size());
    for (const std::int64_t result : results) is_needed[result] = true;
    for (std::size_t at = steps.size(); at-- > 0;) {
        const std::int64_t operands[] = {steps[at].a, steps[at].b, steps[at].c};
        for (int which = 0; is_needed[at] && which < steps[at].arity(); ++which) is_needed[operands[which]] = true;
        if (is_needed[at] && steps[at].opcode == TENON_OP_INPUT && !inputs.contains(steps[at].a)) {
            inputs.push_back(steps[at].a);
        }
    }
    std::sort(inputs.begin(), inputs.end());

    Shape words;
    std::vector<std::int64_t> renumbered(steps.size());
    for (std::size_t at = 0; at < steps.size(); ++at) {
        if (!is_needed[at]) continue;
        const Instruction& step = steps[at];
        std::int64_t operands[] = {step.a, step.b, step.c};
        for (int which = 0; which < step.arity(); ++which) operands[which] = renumbered[operands[which]];
        if (step.opcode == TENON_OP_INPUT)
            operands[0] = std::find(inputs.begin(), inputs.end(), step.a) - inputs.begin();
        renumbered[at] = static_cast<std::int64_t>(words.size() / TENON_INSTRUCTION_WORDS);
        words.append(Shape(step.opcode, static_cast<int>(step.dtype)));
        words.append(operands);
    }
    for (std::int64_t& result : results) result = renumbered[result];
    return words;
}

Instruction constant_for(const Array& immediate, DType dtype) {
    std::byte converted[sizeof(double)];
    if (is_floating(immediate.dtype())) {
        store_element(dtype, converted, 0, load_element<double>(immediate.dtype(), immediate.own_address()));
    } else {
        store_element(dtype, converted, 0, load_element<std::int64_t>(immediate.dtype(), immediate.own_address()));
    }
    return {TENON_OP_CONSTANT, dtype,
            is_floating(dtype) ? std::bit_cast<std::int64_t>(load_element<double>(dtype, converted))
                               : load_element<std::int64_t>(dtype, converted)};
}

std::int64_t append_instruction(std::vector<Instruction>& steps, const Instruction& step) {
    const std::int64_t position = std::find(steps.begin(), steps.end(), step) - steps.begin();
    if (position == steps.size()) steps.push_back(step);
    return position;
}

}  // namespace tenon::internal
