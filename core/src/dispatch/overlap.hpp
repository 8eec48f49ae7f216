// How an op's destinations lie against its inputs.
#pragma once

#include "plan.hpp"

namespace tenon::internal {

struct Overlaps {
    Aliases aliases;
    /// Inputs that may share memory with a destination in a way that the op's kernels do not expect.
    SmallVector<std::size_t, 4> unsafe_inputs;
};

/// Errs on the safe side: views that interleave without touching count as overlapping.
Overlaps find_overlaps(const Op& op, const Signature& signature);

}  // namespace tenon::internal
