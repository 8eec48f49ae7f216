// A `map` with each i64 as a pair of i32.
#pragma once

#include <tenon/core/op.hpp>

namespace tenon::internal {

/// The program has no draws. Returns false for a power or shift of an i64, and for positions beyond an i32.
bool run_on_word_pairs(const Call& call);

}  // namespace tenon::internal
