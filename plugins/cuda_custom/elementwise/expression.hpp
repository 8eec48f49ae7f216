// Elementwise programs as CUDA C++.
#pragma once

#include <tenon/plugin/program.hpp>

namespace tenon::cuda_custom {

/// The expressions through which generated statements reach the kernel around them.
struct ProgramNames {
    /// One element of each input, of any element type.
    std::vector<std::string> inputs;
    /// The element's row-major position.
    std::string position;
    /// An `ErrorRecord*`.
    std::string errors;
};

/// Whether an instruction can report a fault, as a division of integers does.
bool may_fault(const plugin::Instruction& step);

/// The variable that holds an instruction's value.
std::string value_name(std::int64_t instruction);

/// One statement for each instruction. They need arithmetic.cuh and random.cuh.
std::vector<std::string> statements_of(const plugin::Program& program, const ProgramNames& names,
                                       std::span<const DType> output_dtypes);

}  // namespace tenon::cuda_custom
