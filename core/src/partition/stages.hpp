// Which claimed nodes can run as one, and in which order the parts and the other nodes then come.
#pragma once

#include "graph/graph.hpp"

namespace tenon::internal {

/// What a graph compiler wants of one node.
struct Claim {
    bool is_claimed = false;

    /// The buffers that it has to read from memory, even where a claimed node has written them.
    std::vector<std::size_t> loaded;
};

/// The places of a connected part's nodes, or that of one node which is not claimed.
using Unit = std::vector<std::size_t>;

/// All the nodes, in an order in which the units can run. `is_constant` is by buffer, and those connect nothing.
std::vector<Unit> find_units(const Graph& graph, const std::vector<Claim>& claims,
                             const std::vector<bool>& is_constant);

}  // namespace tenon::internal
