// Between a `map` program's instructions and the integers of its attribute.
#pragma once

#include <tenon/core/array.hpp>
#include <tenon/core/attributes.hpp>
#include <tenon/plugin/program.hpp>

namespace tenon::internal {

/// The `kind` of `reduce` that each opcode from TENON_OP_REDUCE_SUM on stands for.
inline constexpr const char* reduction_kinds[] = {"sum", "max", "min"};

inline bool is_dtype(std::int64_t number) {
    return number >= 0 && number < TENON_DTYPE_COUNT;
}

/// Throws unless `program` and `results` are valid. They can come from case files, and kernels trust them.
void check_program(const Attributes& attributes, std::size_t input_count, bool allows_reductions = false);

/// The words must be a valid program.
std::vector<plugin::Instruction> decode_program(const Shape& words);

/// Leaves out what `results` do not need, and renumbers them to match. `inputs` gets the old numbers of the inputs that
/// are still read, in their new order.
Shape encode_program(const std::vector<plugin::Instruction>& steps, Shape& results, Axes& inputs);

/// The CONSTANT with the value that an INPUT of `dtype` makes of an immediate.
plugin::Instruction constant_for(const Array& immediate, DType dtype);

/// The position of `step` in `steps`, where it is added unless it is there already.
std::int64_t append_instruction(std::vector<plugin::Instruction>& steps, const plugin::Instruction& step);

}  // namespace tenon::internal
