// The layers of a module that can have a low-rank update.
#pragma once

#include <tenon/nn/lora.hpp>

namespace tenon::internal {

using NamedLinears = std::vector<std::pair<std::string, nn::Linear*>>;

NamedLinears adaptable_layers(const nn::Module& module);

/// Those that have one. Throws if there is none.
NamedLinears adapted_layers(const nn::Module& module);

/// Its parameters lie on the layer's device, in f32 or for a layer of f64 in that. `B` starts at zero.
nn::LowRankUpdate update_for(const nn::Linear& layer, std::int64_t rank, double alpha, double dropout);

/// Freezes the module, which must have no updates yet, moves these into their layers, and returns their parameters.
Tensors attach(nn::Module& module, std::vector<std::pair<nn::Linear*, nn::LowRankUpdate>> updates);

}  // namespace tenon::internal
