// One connected part of a portable graph, cut out with its own inputs and outputs.
#pragma once

#include <functional>

#include "portable_graph.hpp"

namespace tenon::internal {

/// The homes of its inputs and outputs are row-major, and no output shares a buffer with another of them.
struct Part {
    PortableGraph graph;

    /// The copies into and out of that form.
    std::vector<GraphNode> before;
    std::vector<GraphNode> after;
};

struct PartRequest {
    const PortableGraph& whole;

    /// By the nodes of `whole`.
    const std::vector<bool>& is_claimed;

    /// The places in `whole` of the part's nodes, without views.
    const std::vector<std::size_t>& nodes;

    /// Whether anything after the part may read what it writes there.
    std::function<bool(const Array&)> is_needed;

    /// Whether an operand whose axes lie in another order gets a `permute` in the part, or else a copy outside it.
    bool permutes = true;
};

/// Adds to `graph` the temporaries that the copies need.
Part cut_out(const PartRequest& request, Graph& graph);

}  // namespace tenon::internal
