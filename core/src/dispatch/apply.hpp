// The steps of `apply`, for recorders, which take some of them.
#pragma once

#include <tenon/core/untimed.hpp>

#include "overlap.hpp"

namespace tenon::internal {

/// Throws if the operands are on different devices, or one cannot be used.
const Backend& backend_for(const Signature& signature);

/// Applies the op to copies of the inputs that a destination would overwrite too soon.
Arrays apply_to_copies(const Op& op, const Signature& signature, const Overlaps& overlaps);

/// The shape rule's answer, for which no kernel is chosen unless the op has an opaque output.
Layouts output_layouts(const Op& op, const Signature& signature, const Dispatch& how, const Aliases& aliases);

/// The destinations, which now count as written, and new arrays for the other outputs. A collective has one more.
Arrays outputs_for(const Op& op, const Signature& signature, const Layouts& layouts, Device device);

/// Runs the op now. This thread must have no recorder.
Arrays dispatch(const Op& op, const Signature& signature);

}  // namespace tenon::internal
