// ONNX models under `tenon check`: the folders of ONNX's own tests, and any model with inputs for it.
#pragma once

#include <tenon/nn/state_dict.hpp>

#include <optional>

namespace tenon::check {

/// The tensors of a file of weights, on the current device.
StateDict load_inputs(const std::string& path);

/// Whether a folder has `model.onnx`, and a folder `test_data_set_*` beside it.
bool is_onnx_case(const std::string& folder);

/// Says how the outputs differ from the expected ones, if they do. Throws if the model cannot be run.
std::optional<std::string> run_onnx_case(const std::string& folder);

/// Runs a model with each kernel checked against cpu_reference. The first that differs throws, naming its node.
void verify_model(const std::string& path, const std::string& inputs);

}  // namespace tenon::check
