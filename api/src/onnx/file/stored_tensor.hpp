// ONNX's message for a tensor, read and written.
#pragma once

#include <tenon/tensor.hpp>

#include <map>

#include "io/mapped_file.hpp"

namespace tenon::onnx {

struct StoredTensor {
    std::string name;
    std::int64_t element_type = 0;
    /// On the CPU. Undefined if Tenon lacks its element type.
    Tensor values;
};

/// Reads the tensors of one file, and those that it keeps in other files of its folder.
class TensorReader {
public:
    explicit TensorReader(const std::string& path);

    /// The whole file.
    std::string_view bytes() const;

    /// `message` is a part of `bytes()`.
    StoredTensor read(std::string_view message);

private:
    struct Source {
        const internal::MappedFile* file;
        std::string_view bytes;
    };

    Source external(const std::map<std::string, std::string>& entries, std::size_t size);

    std::string path_;
    internal::MappedFile file_;
    /// By their real paths, with the bytes that have been taken from each.
    std::map<std::string, std::pair<std::unique_ptr<internal::MappedFile>, std::size_t>> others_;
};

/// The message without the elements.
std::string tensor_header(const std::string& name, const Tensor& values);

/// The fields that say where in another file the elements are.
void add_external(std::string& header, const std::string& file, std::size_t offset, std::size_t size);

/// Row-major.
std::string bytes_of(const Tensor& values);

}  // namespace tenon::onnx
