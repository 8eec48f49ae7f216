// The steps that `tenon bench` times and checks. scripts/torch_workloads.py has the same in PyTorch.
#pragma once

#include <tenon/tensor.hpp>

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace tenon::tools {

std::vector<std::string> workload_names();

/// How large a workload's model and batch are. `small` keeps each kind of layer, and `gpu` also brings autocast.
enum class Sizes { small, cpu, gpu };

struct WorkloadOptions {
    bool compiles = false;

    /// In place of the workload's own for that kind of device. The size is a length, a side, or a number of nodes.
    std::optional<std::int64_t> batch;
    std::optional<std::int64_t> size;

    /// Leaves out the autocast that the larger workloads have on a GPU.
    bool in_f32 = false;

    /// By default `cpu` on the CPU, and `gpu` on any other device.
    std::optional<Sizes> sizes;

    /// Gives any workload that autocast, and one that only predicts, weights in bf16.
    bool in_bf16 = false;
};

/// In f32, or in the workload's own precision.
enum class Precision { f32, own };

/// Nudged inputs are off by about 1e-5, unless they are integers.
enum class Inputs { given, nudged };

struct Workload {
    /// Takes one step. It returns the loss, or the prediction of a workload that does not train.
    std::function<Tensor()> step;

    /// Returns the gradients that a step would take, or else the logits.
    std::function<Tensors(Precision, Inputs)> probe;

    bool trains = true;
    bool is_in_bf16 = false;
};

/// Builds a model, an optimizer and a random batch on the current device.
Workload make_workload(const std::string& name, const WorkloadOptions& options);

}  // namespace tenon::tools
