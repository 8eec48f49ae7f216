// Computing one of a node's results again, from other values that the node has or could store.
#pragma once

#include "node_steps.hpp"

namespace tenon::internal {

struct Derivation {
    /// Its one output is that result.
    GraphNode map;
    /// What has to run before the map.
    Nodes preparations;
    /// Inputs of the map that have no memory so far: a product, what a reduction gives, or a 16-bit value.
    std::vector<Array> kept;
    /// The steps of the node once it stores those, and the result no longer.
    Nodes steps;
};

/// Where a derivation starts within a map.
enum class Route {
    from_inputs,
    /// From the map's other results, where it meets their values.
    from_results,
    /// From the 16-bit values that it meets, which the map then stores instead.
    from_halves,
};

std::optional<Derivation> derive(Graph& graph, const GraphNode& node, const Array& result, Route route);

}  // namespace tenon::internal
