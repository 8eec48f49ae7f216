// When each buffer of a graph needs memory.
#pragma once

#include <algorithm>

#include "arena.hpp"
#include "graph/graph.hpp"

namespace tenon::internal {

/// For each node, the bytes of its kernel's workspace.
std::vector<std::size_t> workspaces_of(const Graph& graph);

/// One for each buffer, and then one for each of `workspace_bytes`. An input's is empty, and an output's goes on past
/// the last node.
std::vector<Lifetime> lifetimes_of(const Graph& graph, const std::vector<std::size_t>& workspace_bytes = {});

/// A node is not made to wait for a later one while it holds so many large inputs, beyond one for each result. The sum
/// of a weight's gradients over the steps of a loop would otherwise keep many of them.
inline constexpr std::int64_t most_waiting_inputs = 3;

/// How many temporaries, each as large as its result, could be freed after a node.
template <class IsLastRead>
std::int64_t large_inputs_freed(const Graph& graph, const GraphNode& node, const IsLastRead& is_last_read) {
    return std::ranges::count_if(node.inputs, [&](const Array& input) {
        return graph.is_temporary(input) && is_last_read(input) &&
               input.layout().extent_bytes() >= node.outputs[0].layout().extent_bytes();
    });
}

}  // namespace tenon::internal
