// What the pickle of a `torch.save` file means: tensors are calls that make views of storages, which lie outside it.
#pragma once

#include <tenon/io/safetensors.hpp>

#include "pickle.hpp"
#include "stored_type.hpp"

namespace tenon::internal {

/// Throws unless a state dict, or a training checkpoint of plain values, can need this "module.name".
void check_torch_global(std::string_view name);

/// What a persistent value says of a storage.
struct TorchStorage {
    explicit TorchStorage(const PickleValue& persistent);

    std::string_view key;
    /// NumPy's name for the type of its elements.
    std::string_view type;
    std::uint64_t bytes = 0;
    /// How many elements are passed over, in the views of storages that PyTorch once had.
    std::int64_t offset = 0;
};

/// Where the tensors' elements come from.
struct TorchStorages {
    /// Is asked once for each key.
    std::function<FileBytes(std::string_view key)> read;
    bool is_big_endian = false;
    Memory memory = Memory::own;
};

/// The tensors, and the numbers and texts as metadata, each under the keys that lead to it, joined by dots.
TensorFile flatten_torch_pickle(const Pickle& pickle, const TorchStorages& storages);

}  // namespace tenon::internal
