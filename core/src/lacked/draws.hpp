// The opcode RANDOM in i32 arithmetic, bit for bit as philox.hpp has it.
#pragma once

#include <tenon/core/array.hpp>

namespace tenon::internal {

/// The draws of `dtype`, f32 or i64, for at most 2^31 elements. The seed and the counter are 0-d i64 arrays.
Array draw_by_words(const Array& seed, const Array& counter, DType dtype, const Shape& shape);

}  // namespace tenon::internal
