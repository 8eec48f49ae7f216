// What the `tenon` command does with ONNX models.
#pragma once

#include <string>

#include "bench.hpp"

namespace tenon::tools {

/// `tenon run`.
void run_model(const std::string& model, const std::string& inputs, const std::string& outputs);

/// `tenon bench`: prints a JSON line for each mode.
void time_model(const std::string& model, const std::string& inputs, const BenchArguments& arguments);

/// `tenon inspect`: prints the inputs, the outputs and the weights.
void describe_model(const std::string& model);

}  // namespace tenon::tools
