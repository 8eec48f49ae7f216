// Taking a fused node apart into its steps, and putting other steps together again.
#pragma once

#include <functional>
#include <optional>
#include <set>

#include "graph/graph.hpp"
#include "ops/program_words.hpp"

namespace tenon::internal {

using Nodes = std::vector<GraphNode>;

/// Those of a region, whose internal values become temporaries, or else the node itself.
Nodes steps_of(Graph& graph, const GraphNode& node);

/// One node for `steps`, if the backend takes it. Its outputs are what `is_needed`.
std::optional<GraphNode> joined(Nodes steps, const std::function<bool(const Array&)>& is_needed);

/// Gives `map` the part of `steps` that `results` need, and those of its inputs that they read.
void set_program(GraphNode& map, const std::vector<plugin::Instruction>& steps, Shape results);

/// The positions of the nodes that use a buffer.
struct Users {
    std::set<std::size_t> writers;
    std::set<std::size_t> readers;
};

/// By the buffers' numbers.
std::vector<Users> users_of(const Graph& graph);

}  // namespace tenon::internal
