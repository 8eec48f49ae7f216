#pragma once

#include "workloads.hpp"

namespace tenon::tools {

struct CoverageArguments {
    /// A workload's name, or the path of an ONNX model.
    std::string model;
    /// The file of that model's inputs.
    std::string inputs;
    bool compiles = false;
    Sizes sizes = Sizes::cpu;
    double seconds = 1;
    std::string json;
    std::string html;
};

/// `tenon coverage`: prints each op of a step with what runs it, ordered by its time.
void report_coverage(CoverageArguments arguments);

}  // namespace tenon::tools
