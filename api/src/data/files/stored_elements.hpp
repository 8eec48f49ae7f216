// The elements of a file that holds one array.
#pragma once

#include "input_file.hpp"
#include "io/stored_type.hpp"

namespace tenon::internal {

/// Reads row-major elements, with which the file must end, into a CPU tensor.
Tensor read_elements(InputFile& file, StoredType type, const Shape& shape);

}  // namespace tenon::internal
