// Rewriting a `map` program in the dtypes and opcodes of ABI 1.0.
#pragma once

#include <tenon/core/op.hpp>

namespace tenon::internal {

/// The same memory in dtypes of 1.0: the low and the high bytes of a 16-bit integer, and else one array of its size.
Arrays planes_of(const Array& array);

/// Runs a `map` on the planes of its operands.
void run_lowered_map(const Call& call);

}  // namespace tenon::internal
