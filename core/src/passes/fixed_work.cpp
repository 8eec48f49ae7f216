#include "fixed_work.hpp"

#include <tenon/core/base_ops.hpp>

namespace tenon::internal {
namespace {

using Flags = std::vector<bool>;

bool all_are(const Graph& graph, const Flags& flags, const std::vector<Array>& arrays) {
    return std::ranges::all_of(arrays,
                               [&](const Array& array) { return !array.storage() || flags[graph.number_of(array)]; });
}

bool any_is(const Graph& graph, const Flags& flags, const std::vector<Array>& arrays) {
    return std::ranges::any_of(arrays,
                               [&](const Array& array) { return array.storage() && flags[graph.number_of(array)]; });
}

void set_all(const Graph& graph, Flags& flags, const std::vector<Array>& arrays, bool value) {
    for (const Array& array : arrays) {
        if (array.storage()) flags[graph.number_of(array)] = value;
    }
}

/// Integers can cause a fault, which every call has to report.
bool may_fault(const GraphNode& node) {
    return std::ranges::any_of(node.inputs, [](const Array& input) {
        return input.storage() && !is_floating(input.dtype()) && input.dtype() != DType::boolean;
    });
}

bool is_fixed(const Graph& graph, const Flags& fixed, const GraphNode& node) {
    return !node.op->is_collective && !may_fault(node) && all_are(graph, fixed, node.inputs) &&
           all_are(graph, fixed, node.outputs);
}

/// The buffers that are cheaper to compute inside their readers than to load: those written only by maps that read no
/// captured tensor, or that repeat what they read.
Flags find_cheap(const Graph& graph, const Steady& steady) {
    Flags is_derived = steady, is_cheap(graph.buffers.size(), true);
    is_derived.resize(graph.buffers.size());
    for (const GraphNode& node : graph.nodes) {
        const auto is_streamed = [&](const Array& input) {
            return input.storage() && is_derived[graph.number_of(input)] &&
                   input.layout().extent_bytes() >= node.outputs[0].numel() * size_of(input.dtype());
        };
        if (node.op != &base::map_op || node.outputs.size() > 1 || std::ranges::any_of(node.inputs, is_streamed))
            set_all(graph, is_cheap, node.outputs, false);
        if (any_is(graph, is_derived, node.inputs)) set_all(graph, is_derived, node.outputs, true);
    }
    return is_cheap;
}

/// So that it can outlive the tensors that only the rest of the function uses.
void forget_unused_buffers(Graph& graph) {
    Flags is_used(graph.buffers.size());
    for (const GraphNode& node : graph.nodes) {
        for (const std::vector<Array>* operands : {&node.inputs, &node.outputs})
            set_all(graph, is_used, *operands, true);
    }
    for (std::size_t number = 0; number < is_used.size(); ++number) {
        if (!is_used[number]) graph.buffers[number].kind = GraphBuffer::Kind::temporary;
    }
}

}  // namespace

bool is_owned(const Graph& graph, const GraphBuffer& buffer) {
    return std::ranges::find(graph.constants, buffer.original.lock(), &Array::storage) != graph.constants.end();
}

std::vector<bool> find_fixed(const Graph& graph, const Steady& steady) {
    Flags fixed = steady;
    fixed.resize(graph.buffers.size());
    for (const GraphNode& node : graph.nodes) set_all(graph, fixed, node.outputs, false);
    for (std::size_t number = 0; number < fixed.size(); ++number) {
        const GraphBuffer& buffer = graph.buffers[number];
        if (buffer.kind == GraphBuffer::Kind::temporary || is_owned(graph, buffer)) fixed[number] = true;
    }
    for (Flags before; before != fixed;) {
        before = fixed;
        // A buffer that is written again after its value has gone into another has no one value to keep.
        Flags is_seen(fixed.size());
        for (const GraphNode& node : graph.nodes) {
            const bool holds = is_fixed(graph, fixed, node) && !any_is(graph, is_seen, node.outputs);
            set_all(graph, is_seen, node.inputs, true);
            set_all(graph, holds ? is_seen : fixed, node.outputs, false);
        }
    }
    return fixed;
}

Graph split_off_fixed_work(Graph& graph, const Steady& steady) {
    const Flags fixed = find_fixed(graph, steady), is_cheap = find_cheap(graph, steady);
    std::vector<GraphNode> fixed_nodes, other_nodes;
    Flags is_read(fixed.size());
    set_all(graph, is_read, graph.results, true);
    for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
        const bool can_move = is_fixed(graph, fixed, *node);
        if (can_move) fixed_nodes.push_back(*node);
        if (can_move && !(all_are(graph, is_cheap, node->outputs) && any_is(graph, is_read, node->outputs))) continue;
        set_all(graph, is_read, node->inputs, true);
        other_nodes.push_back(std::move(*node));
    }
    for (std::size_t number = 0; number < fixed.size(); ++number) {
        GraphBuffer& buffer = graph.buffers[number];
        if (buffer.kind == GraphBuffer::Kind::temporary && fixed[number] && is_read[number] && !is_cheap[number])
            buffer.kind = GraphBuffer::Kind::external;
    }
    graph.nodes.assign(other_nodes.rbegin(), other_nodes.rend());
    Graph setup{.nodes = {fixed_nodes.rbegin(), fixed_nodes.rend()},
                .buffers = graph.buffers,
                .numbers = graph.numbers,
                .constants = graph.constants};
    remove_dead_work(setup);
    forget_unused_buffers(setup);
    return setup;
}

}  // namespace tenon::internal
