// What compile() does to linear layers and convolutions whose weights are the same in every call.
#pragma once

#include "passes/fixed_work.hpp"

namespace tenon::internal {

/// Folds a scale and shift for each channel, such as batch norm's, into the layer before it. Where the backend packs
/// weights, the layer then becomes a `packed_layer`, with any addition and relu that follow.
void rewrite_layers(Graph& graph, const Steady& steady);

}  // namespace tenon::internal
