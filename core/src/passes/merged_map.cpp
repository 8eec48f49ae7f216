#include "merged_map.hpp"

namespace tenon::internal {
namespace {

using plugin::Instruction;

// Beyond these, a kernel runs short of registers and gains little more.
constexpr std::size_t most_operands = 16;
constexpr std::size_t most_instructions = 160;

}  // namespace

Shape MergedMap::append(const GraphNode& node, const std::vector<Array>& earlier, const Shape& stored) {
    Shape positions;
    for (Instruction step : decode_program(node.attributes.integers("program"))) {
        std::int64_t* operands[] = {&step.a, &step.b, &step.c};
        for (int which = 0; which < step.arity(); ++which) *operands[which] = positions[*operands[which]];
        if (step.opcode != TENON_OP_INPUT) {
            positions.push_back(emit(step));
            continue;
        }
        const Array& input = node.inputs[step.a];
        const std::size_t source = find_view(earlier, input);
        // A value does not say that it is unsigned, so only memory can give a u64 as a float.
        is_possible_ &= source == earlier.size() || input.dtype() != DType::u64 || !is_floating(step.dtype);
        // Through the stored dtype, so that fusing changes no rounding.
        positions.push_back(source < earlier.size() ? cast(cast(stored[source], input.dtype()), step.dtype)
                                                    : emit({TENON_OP_INPUT, step.dtype, slot_of(input)}));
    }
    Shape results;
    for (const std::int64_t result : node.attributes.integers("results")) results.push_back(positions[result]);
    return results;
}

void MergedMap::store(const Array& output, std::int64_t value) {
    outputs_.push_back(output);
    results_.push_back(value);
}

bool MergedMap::replace(GraphNode& node) {
    if (!is_possible_) return false;
    Axes used;
    const Shape words = encode_program(steps_, results_, used);
    if (used.size() + outputs_.size() > most_operands || words.size() > most_instructions * TENON_INSTRUCTION_WORDS)
        return false;
    node.attributes = {{"program", words}, {"results", results_}};
    node.inputs.clear();
    for (const std::int64_t input : used) node.inputs.push_back(inputs_[input]);
    node.outputs = outputs_;
    return true;
}

std::int64_t MergedMap::cast(std::int64_t value, DType dtype) {
    return steps_[value].dtype == dtype || steps_[value].type() == dtype ? value : emit({TENON_OP_CAST, dtype, value});
}

std::int64_t MergedMap::slot_of(const Array& input) {
    const std::size_t slot = find_view(inputs_, input);
    if (slot == inputs_.size()) inputs_.push_back(input);
    return static_cast<std::int64_t>(slot);
}

bool is_positional(const GraphNode& map) {
    return std::ranges::any_of(decode_program(map.attributes.integers("program")), &Instruction::is_positional);
}

}  // namespace tenon::internal
