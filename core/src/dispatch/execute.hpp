// Carrying out a plan whose operands have memory.
#pragma once

#include "plan.hpp"

namespace tenon::internal {

/// `workspace` is as large as the plan asks, or undefined if it asks for none.
void execute(const Op& op, const Plan& plan, const Call& call, const Array& workspace);

/// Whether it is a map that only moves elements.
bool is_plain_copy(const Op& op, const Call& call);

/// The op's name, and for a region its steps too: "region[matmul,map]".
std::string title_of(const Op& op, const Attributes& attributes);

/// "map(f32[3], number) -> f32[3]: cpu_onednn/simd".
std::string describe_call(const Op& op, const Plan& plan, const Call& call);

}  // namespace tenon::internal
