// Weights in files. Saving writes safetensors; loading also takes what `torch.save` wrote, and the index of a model in
// shards. docs/saving.md has the limits.
#pragma once

#include <tenon/nn/module.hpp>

#pragma GCC visibility push(default)
namespace tenon {

/// Text that is stored beside the tensors.
using Metadata = std::map<std::string, std::string>;

/// Writes tensors of any device and layout. A kill or a full disk leaves the old file whole.
void save(const StateDict& tensors, const std::string& path, const Metadata& metadata = {});

/// Writes a module's `state_dict()`. A tied tensor is written once, under the first of its names in the alphabet.
void save(const nn::Module& module, const std::string& path, const Metadata& metadata = {});

/// Copies a file's tensors into a module, whose parameters keep their identity, device and dtype. An error lists every
/// name that does not fit, and then nothing has changed.
LoadReport load(nn::Module& module, const std::string& path, const LoadOptions& options = {});

/// What a file of weights holds. Of nested dicts and lists, the keys are joined by dots, and numbers become metadata.
struct TensorFile {
    StateDict tensors;
    Metadata metadata;
};

/// Reads a file into CPU tensors, which do not depend on it afterwards. Those that shared memory in PyTorch still do.
TensorFile load_tensors(const std::string& path);

}  // namespace tenon
#pragma GCC visibility pop
