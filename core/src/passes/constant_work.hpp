// The work of a graph that gives the same result in every run, for as long as no weight changes.
#pragma once

#include "graph/graph.hpp"

namespace tenon::internal {

/// By buffer number, the inputs that may be taken not to change. Buffers beyond its end are not among them.
using ConstantInputs = std::vector<bool>;

/// By buffer number, whether every reader sees the same values in every run: a constant input that the graph does not
/// write, or a temporary that is computed from those alone.
std::vector<bool> find_constant(const Graph& graph, const ConstantInputs& inputs);

/// Constant work that shares no intermediate with any other.
struct ConstantPart {
    Graph graph;

    /// For each of its buffers, the number in the graph that it came from.
    std::vector<std::size_t> numbers;
};

/// Moves that work into parts, whose outputs become inputs of what is left.
std::vector<ConstantPart> split_off_constant_work(Graph& graph, const ConstantInputs& inputs);

}  // namespace tenon::internal
