// Finding out ahead that an op will fail, so that the program's code after it does not run.
#pragma once

#include <tenon/core/op.hpp>

namespace tenon::internal {

/// Whether the op has indices that can be read without running or waiting for anything, and one is out of range.
bool has_known_bad_index(const Op& op, const Signature& signature);

}  // namespace tenon::internal
