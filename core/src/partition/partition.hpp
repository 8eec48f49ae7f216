// Handing parts of a graph to the plugins that compile whole graphs.
#pragma once

#include "graph/interpret.hpp"
#include "passes/constant_work.hpp"

namespace tenon::internal {

/// Whether this thread's backend has such a plugin for the graph's device.
bool has_graph_compiler(const Graph& graph);

/// Replaces each connected part that one of them claims by a `graph` node, and decomposes the rest. Returns the inputs
/// whose values, which `bindings` hold, have been compiled in.
ConstantInputs partition(Graph& graph, const ConstantInputs& constants, const Bindings& bindings);

}  // namespace tenon::internal
