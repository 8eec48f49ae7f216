// The core's ops beyond the five, and the rules that other ops borrow from those.
#pragma once

#include <tenon/core/base_ops.hpp>

namespace tenon::base {

/// Many independent maps of one program, with a destination for every output.
extern const Op& map_each_op;

/// What `compile()` fuses into: maps around reductions over one set of axes, and any other small graph of ops.
extern const Op& map_reduce_op;
extern const Op& region_op;

/// A `gather`, perhaps times some factors, and the `scatter_add` of that, without the terms ever being stored.
extern const Op& gather_add_op;

/// The shape rule of `scatter_add`, for any dtype.
Layouts scatter_layouts(const Signature& signature);

/// The empty rule of `scatter_add`.
void scatter_nothing(const Call& call);

/// The index range of `gather` and `scatter_add`.
IndexRange positions_along_axis(const Signature& signature);

/// The `axis` attribute, checked against the rank of the first input.
std::int64_t checked_axis(const Signature& signature);

}  // namespace tenon::base
