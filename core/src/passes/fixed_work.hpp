// The work of a graph that gives the same result in every call, for as long as no captured tensor changes.
#pragma once

#include "graph/graph.hpp"

namespace tenon::internal {

/// By buffer number, the captured tensors that may be taken not to change. Buffers beyond its end are not among them.
using Steady = std::vector<bool>;

/// By buffer number, whether every reader sees the same values in every call: a steady tensor that the graph does not
/// write, a constant, or a temporary that is computed from those alone.
std::vector<bool> find_fixed(const Graph& graph, const Steady& steady);

/// Moves that work to a graph without arguments or results, which has to run first. The two number their buffers alike,
/// and what passes between them becomes an external that `lacks_memory`.
Graph split_off_fixed_work(Graph& graph, const Steady& steady);

inline bool lacks_memory(const GraphBuffer& buffer) {
    return buffer.kind == GraphBuffer::Kind::external && buffer.original.expired();
}

/// Whether a buffer is one of the graph's constants.
bool is_owned(const Graph& graph, const GraphBuffer& buffer);

}  // namespace tenon::internal
