// The reader of each format that `load` takes. Errors do not name the file.
#pragma once

#include <tenon/io/safetensors.hpp>

#include "stored_type.hpp"

namespace tenon::internal {

TensorFile read_safetensors(const FileBytes& file, Memory memory);

/// What `torch.save` writes: a zip archive since PyTorch 1.6, and before that pickles followed by the storages.
TensorFile read_torch_zip(const FileBytes& file, Memory memory);
TensorFile read_legacy_torch(const FileBytes& file, Memory memory);

/// What a file such as `model.safetensors.index.json` says.
struct ShardIndex {
    /// For each tensor's name, a path that is relative to the index's folder, and within it.
    std::map<std::string, std::string> shard_of;
    Metadata metadata;
};

ShardIndex parse_shard_index(std::string_view text);

}  // namespace tenon::internal
