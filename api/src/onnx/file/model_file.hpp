// A model's file, taken apart into its tensors and the rest, and put together again.
#pragma once

#include "stored_tensor.hpp"

namespace tenon::onnx {

/// How deep graphs and the calls of functions may lie inside each other.
inline constexpr int most_nesting = 32;

struct ModelFile {
    /// The model's message, with each tensor replaced by a *stub* of its position among `tensors`.
    std::string skeleton;
    std::vector<StoredTensor> tensors;

    /// Adds a tensor, and returns its stub.
    std::string add(StoredTensor tensor);
};

std::size_t position_in_stub(std::string_view stub);

ModelFile read_model_file(const std::string& path);

/// Turns its batch norms and dropouts into those of inference.
void leave_training_mode(ModelFile& file);

/// Tensors that are too large for one file together go to `path` + ".data".
void write_model_file(const ModelFile& file, const std::string& path);

}  // namespace tenon::onnx
