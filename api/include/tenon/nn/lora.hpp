// LoRA: training a small update to each of a module's linear layers, quantised or not. docs/models/fine-tuning.md shows
// it.
#pragma once

#include <tenon/nn/linear.hpp>

#pragma GCC visibility push(default)
namespace tenon::nn {

/// Options of `add_lora`.
struct LoraOptions {
    std::int64_t rank = 8;
    /// The update is scaled by `alpha / rank`.
    double alpha = 16;
    /// Of the update's input, in training.
    double dropout = 0;
    /// The ends of layers' dotted names, such as "q_proj". By default every Linear but one that is called "lm_head".
    std::vector<std::string> targets = {};
};

/// Freezes `module`, and gives its layers updates that start at zero. Returns their parameters, which are all that is
/// left to train. Left alone are the layers of a MultiheadAttention, and those under a weight norm.
Tensors add_lora(Module& module, const LoraOptions& options = {});

/// The parameters of the updates, under names such as "hidden.lora.A".
NamedTensors lora_parameters(const Module& module);

/// Adds each update to its layer's weight, and removes it. A layer that was quantised or tied gets a plain weight of
/// its own.
void merge_lora(Module& module);

/// Drops the updates. The module stays frozen.
void remove_lora(Module& module);

/// Options of `save_lora`, for `peft`'s Auto classes.
struct SaveLoraOptions {
    /// The name or folder of the model that was adapted.
    std::string base_model = {};
    /// Such as "CAUSAL_LM".
    std::string task_type = {};
};

/// Writes `adapter_config.json` and `adapter_model.safetensors`, as Python's `peft` has them.
void save_lora(const Module& module, const std::string& folder, const SaveLoraOptions& options = {});

/// Like `add_lora`, with the updates in such a folder. If any of it does not fit, it throws and changes nothing.
Tensors load_lora(Module& module, const std::string& folder);

}  // namespace tenon::nn
#pragma GCC visibility pop
