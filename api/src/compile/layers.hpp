// The passes that know Tenon's layers.
#pragma once

#include "compile/layer_passes.hpp"

namespace tenon::internal {

/// Folds a scale and shift for each channel, such as batch norm's, into a layer with constant weights before it. Where
/// the backend packs weights, the layer then becomes a `packed_layer`, with any addition and relu that follow.
void rewrite_layers(Graph& graph, const ConstantInputs& inputs);

/// The same for a function of one size that is to be served, which may also spend memory on larger linear layers.
void rewrite_traced_layers(Graph& graph, const ConstantInputs& inputs);

/// Where a region reads an earlier one's result only to compare it with a number, or to find the maxima that were
/// pooled, lets the earlier one store the answer instead: a bit for each element, or a byte for each window.
void narrow_saved(Graph& graph);

/// Lets the few readers of a value of `least_bytes` or more compute it from what is kept anyway or is no larger: an
/// activation from its input, a wide copy from a narrow one, or the result of a norm or a softmax.
void recompute_saved(Graph& graph, std::int64_t least_bytes);

inline void shrink_saved(Graph& graph) {
    narrow_saved(graph);
    // A processor takes longer to compute a value than to load it. Values under 1 MiB stay in a GPU's cache, and their
    // kernels take little more than a launch.
    if (!graph.nodes.empty() && !graph.nodes[0].device().is_cpu()) recompute_saved(graph, 1 << 20);
}

inline constexpr LayerPasses layer_passes{rewrite_layers, shrink_saved};
inline constexpr LayerPasses traced_layer_passes{rewrite_traced_layers, shrink_saved};

}  // namespace tenon::internal
