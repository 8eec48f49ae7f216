// A model's graphs as they are run: functions are inlined, and each value has a numbered *slot*.
#pragma once

#include "file/messages.hpp"
#include "operator.hpp"

namespace tenon::onnx {

using Slot = std::int64_t;

/// For an operand that is left out, or an output that nothing reads.
inline constexpr Slot no_slot = -1;

struct Attribute {
    /// It lies in a message that the program keeps.
    const AttributeMessage* message;
    std::string_view name;
    Tensor tensor = {};
};

struct Graph;

struct Node {
    const Operator* op = nullptr;
    /// For errors.
    std::string label;
    std::int64_t version = 0;
    std::vector<Attribute> attributes;
    std::vector<Slot> inputs;
    std::vector<Slot> outputs;

    /// Those of its attributes; or for a node that stands for a pattern, the nodes that spelled it out.
    std::vector<Graph> graphs;

    /// The slots that nothing reads afterwards.
    std::vector<Slot> released;

    /// Among all of the model's nodes.
    std::size_t number = 0;

    Slot input(std::size_t index) const { return index < inputs.size() ? inputs[index] : no_slot; }

    /// Null if it is left out.
    const Attribute* attribute(std::string_view name) const {
        const auto found = std::ranges::find(attributes, name, &Attribute::name);
        return found != attributes.end() ? &*found : nullptr;
    }
};

struct Graph {
    /// That of the attribute which holds it.
    std::string_view name;
    std::vector<Slot> inputs;
    std::vector<Slot> outputs;
    std::vector<Node> nodes;
    /// The outputs' dtypes, where they are declared.
    std::vector<std::optional<DType>> dtypes;
};

/// Calls `visit(node)` for each node of a graph, and of the graphs inside it.
template <class AnyGraph, class Visit>
void for_each_node(AnyGraph& graph, const Visit& visit) {
    for (auto& node : graph.nodes) {
        visit(node);
        for (auto& inner : node.graphs) for_each_node(inner, visit);
    }
}

/// Calls `visit(slot)` for each that a node reads, or that its graphs do.
template <class Visit>
void for_each_read(const Node& node, const Visit& visit) {
    for (const Slot slot : node.inputs) {
        if (slot != no_slot) visit(slot);
    }
    for (const Graph& graph : node.graphs) {
        for (const Node& inner : graph.nodes) for_each_read(inner, visit);
        for (const Slot slot : graph.outputs) visit(slot);
    }
}

/// Whether a node's results follow from constants and shapes alone, given `is_known(slot)`.
template <class IsKnown>
bool has_known_inputs(const Node& node, const IsKnown& is_known) {
    for (std::size_t at = 0; at < node.inputs.size(); ++at) {
        if (node.inputs[at] != no_slot && !is_known(node.inputs[at]) && !node.op->traits.outlines.has(at)) return false;
    }
    return !node.op->traits.varies;
}

/// A model's main graph, with all that is in it.
struct BoundModel {
    Graph graph;
    std::vector<OnnxPort> inputs;
    std::vector<OnnxPort> outputs;

    /// One for each slot: the constants, and nothing for the others.
    Values constants;

    /// For each of the graphs' initializers, its position among the file's tensors.
    std::map<Slot, std::size_t> initializers;
};

/// Throws unless every operator is among `own` or Tenon's. The result refers to the message and to `own`.
BoundModel bind_model(const ModelMessage& model, const std::vector<StoredTensor>& tensors,
                      const std::vector<Operator>& own, const std::vector<std::string>& outputs);

/// Puts layers together again that an exporter has spelled out.
void fuse_patterns(BoundModel& model);

}  // namespace tenon::onnx
