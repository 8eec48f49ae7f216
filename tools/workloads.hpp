// The training steps that `tenon bench` times.
#pragma once

#include <tenon/tensor.hpp>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace tenon::tools {

std::vector<std::string> workload_names();

struct WorkloadOptions {
    bool compiles = false;
    /// In place of the workload's own size for that kind of device.
    std::optional<std::int64_t> batch;
    /// Leaves out the autocast that the larger workloads have on a GPU.
    bool in_f32 = false;
};

struct Workload {
    /// Takes one training step, and returns its loss.
    std::function<Tensor()> step;
    bool is_in_bf16 = false;
};

/// Builds a model, an optimizer and a random batch on the current device.
Workload make_workload(const std::string& name, const WorkloadOptions& options);

}  // namespace tenon::tools
