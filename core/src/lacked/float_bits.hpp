// Exact conversions between f32 and the other floats, by arithmetic on their bits.
#pragma once

#include <tenon/core/array.hpp>

namespace tenon::internal {

/// One of the two is f32, and the other f64, bf16 or f16. They have one shape.
void convert_by_bits(const Array& source, const Array& target);

}  // namespace tenon::internal
