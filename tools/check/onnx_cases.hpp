// ONNX models under `tenon check`: the folders of ONNX's own tests, and any model with inputs for it.
#pragma once

#include <tenon/onnx.hpp>

#include <optional>

namespace tenon::check {

inline bool is_onnx_path(const std::string& path) {
    return path.ends_with(".onnx");
}

/// A model in evaluation mode, and the tensors of a file of weights for it, on the current device.
struct ModelWithInputs {
    OnnxModel model;
    StateDict inputs;
};

ModelWithInputs load_with_inputs(const std::string& path, const std::string& inputs);

/// Whether a folder has `model.onnx`, and a folder `test_data_set_*` beside it.
bool is_onnx_case(const std::string& folder);

/// Says how the outputs differ from the expected ones, if they do. Throws if the model cannot be run.
std::optional<std::string> run_onnx_case(const std::string& folder, bool compiles);

/// A model's inputs in order, from a file of weights. Without one they are made up: normal floats, and otherwise ones.
/// An axis that varies then has 1 element if it comes first, and else 16.
Tensors example_inputs(const OnnxModel& model, const std::string& path);

}  // namespace tenon::check
