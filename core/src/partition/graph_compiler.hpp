// The core's side of the extension "graph", and the op `graph`, which runs a part that a plugin has compiled.
#pragma once

#include "dispatch/request.hpp"
#include "graph/interpret.hpp"
#include "portable_graph.hpp"

namespace tenon::internal {

/// The kernel for `graph` that a plugin with this extension is given.
tenon_kernel kernel_for_parts(const tenon_graph_extension& extension, const Plugin& plugin);

class GraphCompiler {
public:
    /// Those that this thread may use on `device`, best first.
    static std::vector<GraphCompiler> on(Device device);

    /// Whether the node is one that the plugin may be shown.
    bool may_see(const GraphNode& node) const;

    /// By node, whether the plugin wants it.
    std::vector<bool> claim(const PortableGraph& graph) const;

    /// The node that runs `part` on the homes of its inputs and outputs, which are row-major, for as long as `graph` or
    /// a copy of it lives. It has no op if the plugin declines. `bindings` hold the constants.
    GraphNode compile(PortableGraph part, Graph& graph, const Bindings& bindings) const;

private:
    GraphCompiler(const Plugin& plugin, const Dispatch& dispatch) : plugin_(&plugin), dispatch_(dispatch) {}

    const Plugin* plugin_;
    Dispatch dispatch_;
};

}  // namespace tenon::internal
