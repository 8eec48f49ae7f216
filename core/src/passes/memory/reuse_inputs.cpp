// The passes that decide which kernels work in place.
#include <tenon/core/base_ops.hpp>

#include "passes/lifetimes.hpp"
#include "passes/node_plan.hpp"
#include "passes/passes.hpp"

namespace tenon::internal {
namespace {

bool is_whole_temporary(const Graph& graph, const Array& array) {
    return graph.is_temporary(array) && array.layout().is_dense() &&
           array.layout().extent_bytes() == array.storage()->bytes();
}

/// Whether the node's op and its kernel allow an output in the very place of an input.
bool can_overwrite(const GraphNode& node, std::size_t output, std::size_t input) {
    const Array& read = node.inputs[input];
    const Array& written = node.outputs[output];
    const auto is_there = [&](const Array& other) { return other.storage() == read.storage(); };
    if (read.dtype() != written.dtype() || !read.layout().addresses_like(written.layout()) ||
        std::ranges::any_of(node.outputs, is_there)) {
        return false;
    }
    GraphNode changed = node;
    changed.outputs[output] = Array(read.storage(), written.layout_ptr(), 0);
    const Kernel* kernel = kernel_for(changed);
    return kernel != nullptr && (node.op == &base::map_op || kernel == kernel_for(node));
}

}  // namespace

void separate_overwrites(Graph& graph) {
    std::vector<bool> is_written(graph.buffers.size());
    Replacements replacements;
    for (GraphNode& node : graph.nodes) {
        replace_storages(replacements, node.inputs);
        for (const Array& output : node.outputs) {
            if (!output.storage()) continue;
            if (node.op == &base::map_op && is_written[number_of(output)] && is_whole_temporary(graph, output))
                replacements[output.storage().get()] = graph.add_buffer(output.device(), output.storage()->bytes());
            is_written[number_of(output)] = true;
        }
        replace_storages(replacements, node.outputs);
    }
}

void reuse_inputs(Graph& graph) {
    const std::vector<Lifetime> lifetimes = lifetimes_of(graph);
    Replacements replacements;
    for (std::size_t at = 0; at < graph.nodes.size(); ++at) {
        GraphNode& node = graph.nodes[at];
        // Its own copy, so that the lifetimes still name its buffers.
        const GraphNode recorded = node;
        replace_storages(replacements, node.inputs);
        replace_storages(replacements, node.outputs);
        if (node.op->may_alias == nullptr) continue;
        for (std::size_t output = 0; output < node.outputs.size(); ++output) {
            const Array& written = recorded.outputs[output];
            if (!is_whole_temporary(graph, written) || lifetimes[number_of(written)].first != at) continue;
            for (std::size_t input = 0; input < node.inputs.size(); ++input) {
                const Array& read = recorded.inputs[input];
                if (!is_whole_temporary(graph, read) || lifetimes[number_of(read)].last != at ||
                    !can_overwrite(node, output, input)) {
                    continue;
                }
                replacements[written.storage().get()] = node.inputs[input].storage();
                replace_storages(replacements, node.outputs);
                break;
            }
        }
    }
}

}  // namespace tenon::internal
