// The one kind of plan that all five ops share.
#pragma once

#include <tenon/plugin/kernel.hpp>
#include <tenon/plugin/loop.hpp>

namespace opencl {

using namespace tenon::plugin;

/// The most operands of a plan. OpenCL promises 1,024 bytes of parameters; an operand takes 16, and all else 32.
inline constexpr std::size_t most_operands = 62;

/// A number from the host as the bits of a kernel's `Value`, which holds no doubles.
std::int64_t float_bits(double number);

/// A plan that gives each iteration of `loop` a work item. That calls the function `compute` of `source`, with the
/// operands moved along by the loop's strides, and with `settings`. The kernel has room for `operand_room` operands.
std::unique_ptr<Plan> plan_loop(const Problem& problem, const Loop& loop, const Dims& settings,
                                const std::string& source, std::size_t operand_room);

}  // namespace opencl
