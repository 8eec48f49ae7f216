// A `map` in dtypes that its device lacks.
#pragma once

#include <tenon/core/op.hpp>

namespace tenon::internal {

/// Whether it is an immediate of a lacked dtype that is read as other than its own or its 32-bit type.
bool needs_converting(const Array& input, DType read_as, Device device);

/// A floating array's values as f32.
Array in_f32(const Array& array);

/// Returns false for arithmetic in a lacked f64, and for that on i64 which `run_on_word_pairs` leaves.
bool run_lacked_map(const Call& call);

}  // namespace tenon::internal
