#include "constant_work.hpp"

#include <tenon/core/base_ops.hpp>

#include <map>
#include <numeric>

#include "passes.hpp"

namespace tenon::internal {
namespace {

using Flags = std::vector<bool>;

bool all_are(const Flags& flags, const std::vector<Array>& arrays) {
    return std::ranges::all_of(arrays, [&](const Array& array) { return !array.storage() || flags[number_of(array)]; });
}

bool any_is(const Flags& flags, const std::vector<Array>& arrays) {
    return std::ranges::any_of(arrays, [&](const Array& array) { return array.storage() && flags[number_of(array)]; });
}

void set_all(Flags& flags, const std::vector<Array>& arrays, bool value) {
    for (const Array& array : arrays) {
        if (array.storage()) flags[number_of(array)] = value;
    }
}

/// Integers can cause a fault, which every call has to report.
bool may_fault(const GraphNode& node) {
    return std::ranges::any_of(node.inputs, [](const Array& input) {
        return input.storage() && !is_floating(input.dtype()) && input.dtype() != DType::boolean;
    });
}

bool is_constant(const Flags& constant, const GraphNode& node) {
    return !node.op->is_collective && !may_fault(node) && all_are(constant, node.inputs) &&
           all_are(constant, node.outputs);
}

/// The buffers that are cheaper to compute inside their readers than to load: those written only by maps that read no
/// weight, or that repeat what they read.
Flags find_cheap(const Graph& graph, const ConstantInputs& inputs) {
    Flags is_derived = inputs, is_cheap(graph.buffers.size(), true);
    is_derived.resize(graph.buffers.size());
    for (const GraphNode& node : graph.nodes) {
        const auto is_streamed = [&](const Array& input) {
            return input.storage() && is_derived[number_of(input)] &&
                   input.layout().extent_bytes() >= node.outputs[0].numel() * size_of(input.dtype());
        };
        if (node.op != &base::map_op || node.outputs.size() > 1 || std::ranges::any_of(node.inputs, is_streamed))
            set_all(is_cheap, node.outputs, false);
        if (any_is(is_derived, node.inputs)) set_all(is_derived, node.outputs, true);
    }
    return is_cheap;
}

/// For each buffer, the lowest-numbered one that nodes link it to. Inputs link nothing.
std::vector<std::size_t> find_leaders(const Graph& graph) {
    std::vector<std::size_t> leaders(graph.buffers.size());
    std::iota(leaders.begin(), leaders.end(), 0);
    const auto leader_of = [&](std::size_t number) {
        while (leaders[number] != number) number = leaders[number] = leaders[leaders[number]];
        return number;
    };
    for (const GraphNode& node : graph.nodes) {
        std::optional<std::size_t> first;
        for_each_buffer(node, [&](std::size_t number) {
            if (graph.buffers[number].kind == GraphBuffer::Kind::input) return;
            const std::size_t ours = leader_of(first.value_or(number)), theirs = leader_of(number);
            leaders[std::max(ours, theirs)] = std::min(ours, theirs);
            first = number;
        });
    }
    for (std::size_t number = 0; number < leaders.size(); ++number) leaders[number] = leader_of(number);
    return leaders;
}

std::vector<ConstantPart> take_apart(Graph work) {
    const std::vector<std::size_t> leaders = find_leaders(work);
    std::map<std::size_t, std::pair<ConstantPart, Replacements>> by_leader;
    for (GraphNode& node : work.nodes) {
        auto& entry = by_leader[leaders[number_of(*std::ranges::find_if(node.outputs, &Array::defined))]];
        ConstantPart& part = entry.first;
        for_each_buffer(node, [&](std::size_t number) {
            const GraphBuffer& buffer = work.buffers[number];
            std::shared_ptr<Storage>& stand_in = entry.second[buffer.stand_in.get()];
            if (stand_in) return;
            stand_in = part.graph.add_buffer(buffer.stand_in->device(), buffer.stand_in->bytes(), buffer.kind);
            part.graph.buffers.back().constant = buffer.constant;
            part.numbers.push_back(number);
        });
        for (std::vector<Array>* operands : {&node.inputs, &node.outputs}) replace_storages(entry.second, *operands);
        part.graph.nodes.push_back(std::move(node));
    }
    std::vector<ConstantPart> parts;
    for (auto& [leader, entry] : by_leader) parts.push_back(std::move(entry.first));
    return parts;
}

}  // namespace

std::vector<bool> find_constant(const Graph& graph, const ConstantInputs& inputs) {
    Flags constant = inputs;
    constant.resize(graph.buffers.size());
    for (const GraphNode& node : graph.nodes) set_all(constant, node.outputs, false);
    for (std::size_t number = 0; number < constant.size(); ++number) {
        const GraphBuffer& buffer = graph.buffers[number];
        if (buffer.kind == GraphBuffer::Kind::temporary || buffer.constant) constant[number] = true;
    }
    for (Flags before; before != constant;) {
        before = constant;
        // A buffer that is written again after its value has gone into another has no one value to keep.
        Flags is_seen(constant.size());
        for (const GraphNode& node : graph.nodes) {
            const bool holds = is_constant(constant, node) && !any_is(is_seen, node.outputs);
            set_all(is_seen, node.inputs, true);
            set_all(holds ? is_seen : constant, node.outputs, false);
        }
    }
    return constant;
}

std::vector<ConstantPart> split_off_constant_work(Graph& graph, const ConstantInputs& inputs) {
    const Flags constant = find_constant(graph, inputs), is_cheap = find_cheap(graph, inputs);
    std::vector<GraphNode> constant_nodes, other_nodes;
    Flags is_read(constant.size());
    for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
        const bool can_move = is_constant(constant, *node);
        if (can_move) constant_nodes.push_back(*node);
        if (can_move && !(all_are(is_cheap, node->outputs) && any_is(is_read, node->outputs))) continue;
        set_all(is_read, node->inputs, true);
        other_nodes.push_back(std::move(*node));
    }
    Graph work{{constant_nodes.rbegin(), constant_nodes.rend()}, graph.buffers};
    graph.nodes.assign(other_nodes.rbegin(), other_nodes.rend());
    for (std::size_t number = 0; number < constant.size(); ++number) {
        GraphBuffer::Kind& kind = graph.buffers[number].kind;
        if (kind != GraphBuffer::Kind::temporary || !constant[number] || !is_read[number] || is_cheap[number]) continue;
        kind = GraphBuffer::Kind::input;
        work.buffers[number].kind = GraphBuffer::Kind::output;
    }
    remove_dead_work(work);
    fuse_maps(work);
    return take_apart(std::move(work));
}

}  // namespace tenon::internal
