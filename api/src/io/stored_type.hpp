// Arrays of numbers as binary files hold them, and the tensors that are made of them.
#pragma once

#include <tenon/tensor.hpp>

#include "mapped_file.hpp"

namespace tenon::internal {

/// The type of a file's elements.
struct StoredType {
    /// What they are read as: their own dtype, or for integers without one, the smallest that holds them.
    DType dtype;
    DTypeTraits::Kind kind;
    std::size_t bytes;
    bool is_big_endian;
};

/// The type that NumPy and PyTorch call so, such as "int16", unless it cannot be read.
std::optional<StoredType> stored_type(std::string_view long_name, bool is_big_endian = false);

/// A part of a file's content.
struct FileBytes {
    std::string_view bytes;
    /// What holds them, if either does: the mapped file, or a u8 tensor that they were unpacked into.
    std::shared_ptr<MappedFile> file = {};
    Tensor unpacked = {};

    FileBytes part(std::size_t start, std::size_t count = std::string_view::npos) const {
        return {bytes.substr(start, count), file, unpacked};
    }
};

/// All of a file. Errors do not name it.
FileBytes map_file(const std::string& path);

/// Whether tensors may go on reading the mapped file, for a caller that copies them at once.
enum class Memory { own, borrowed };

/// A CPU tensor of the row-major elements with which `source` starts. The caller has checked that they are there.
Tensor take_elements(const FileBytes& source, StoredType type, const Shape& shape, Memory memory = Memory::own);

}  // namespace tenon::internal
