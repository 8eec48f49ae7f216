// f64 functions from glibc's library of vector maths.
#pragma once

#include "tile_functions.hpp"

namespace tenon::onednn {

/// They need AVX2. Null for an opcode that is not among them, and where glibc is older than 2.35.
TileFunction libmvec_function(int opcode);

}  // namespace tenon::onednn
