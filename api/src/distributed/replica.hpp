// This rank's copy of a model that is trained in parallel.
#pragma once

#include <tenon/distributed.hpp>

namespace tenon::internal {

struct Replica {
    distributed::DataParallelOptions options;
    nn::NamedTensors parameters;
    nn::NamedTensors buffers;
    std::weak_ptr<const nn::Module*> model;
    /// The version of each buffer's storage when all ranks were given the same values.
    std::vector<std::uint64_t> buffer_versions;
    /// False under `no_sync`. Compiled functions watch it.
    std::shared_ptr<bool> averages = std::make_shared<bool>(true);
};

/// Throws on all ranks unless all have the same parameters, buffers and options.
void require_same_model(const Replica& replica);

/// Gives `tensors` the values that they have on rank 0.
void copy_from_first_rank(const Tensors& tensors, std::size_t bucket_bytes);

/// Makes backward passes average the replica's gradients, for as long as it lives.
void average_gradients_of(const std::shared_ptr<Replica>& replica);

}  // namespace tenon::internal
