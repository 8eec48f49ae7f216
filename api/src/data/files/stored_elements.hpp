// Arrays of numbers as binary files hold them.
#pragma once

#include <tenon/tensor.hpp>

#include "input_file.hpp"

namespace tenon::internal {

/// The type of a file's elements.
struct StoredType {
    enum class Kind { boolean, signed_integer, unsigned_integer, real };

    Kind kind;
    std::size_t bytes;
    bool is_big_endian;
};

/// Reads row-major elements, with which the file must end, into a CPU tensor of the smallest dtype that holds them.
Tensor read_elements(InputFile& file, StoredType type, const Shape& shape);

}  // namespace tenon::internal
