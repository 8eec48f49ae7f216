// When each buffer of a graph needs memory.
#pragma once

#include "arena.hpp"
#include "graph/graph.hpp"

namespace tenon::internal {

/// For each node, the bytes of its kernel's workspace.
std::vector<std::size_t> workspaces_of(const Graph& graph);

/// One for each buffer, and then one for each of `workspace_bytes`. An input's is empty, and an output's goes on past
/// the last node.
std::vector<Lifetime> lifetimes_of(const Graph& graph, const std::vector<std::size_t>& workspace_bytes = {});

}  // namespace tenon::internal
