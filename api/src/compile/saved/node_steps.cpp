#include "node_steps.hpp"

#include <algorithm>

#include "ops/core_ops.hpp"
#include "ops/region.hpp"
#include "passes/group.hpp"
#include "passes/node_plan.hpp"

namespace tenon::internal {

Nodes steps_of(Graph& graph, const GraphNode& node) {
    if (node.op != &base::region_op) return {node};
    const auto arrays = [](List<ArrayRef> operands) {
        std::vector<Array> all;
        for (const ArrayRef operand : operands) all.push_back(operand ? *operand : Array());
        return all;
    };
    Nodes steps;
    for_each_step(
        NodeCall(node).call(), [&](const LayoutPtr& layout) { return graph.add_temporary(layout, node.device()); },
        [&](const Op& op, const Call& call) {
            steps.push_back({&op, call.attributes, arrays(call.inputs), arrays(call.outputs)});
        });
    return steps;
}

std::optional<GraphNode> joined(Nodes steps, const std::function<bool(const Array&)>& is_needed) {
    const bool is_alone = steps.size() == 1 && steps[0].op != &base::map_op;
    const auto is_wasted = [&](const Array& output) { return output.defined() && !is_needed(output); };
    if (is_alone && std::ranges::any_of(steps[0].outputs, is_wasted)) return std::nullopt;
    const auto join = std::ranges::all_of(steps, is_map_or_reduce) ? as_map_reduce : as_region;
    const std::optional<GraphNode> node = is_alone ? steps[0] : join({std::move(steps), is_needed});
    return node && kernel_for(*node) != nullptr ? node : std::nullopt;
}

void set_program(GraphNode& map, const std::vector<plugin::Instruction>& steps, Shape results) {
    Axes used;
    const Shape words = encode_program(steps, results, used);
    map.attributes = {{"program", words}, {"results", results}};
    std::vector<Array> inputs;
    for (const std::int64_t slot : used) inputs.push_back(map.inputs[slot]);
    map.inputs = std::move(inputs);
}

std::vector<Users> users_of(const Graph& graph) {
    std::vector<Users> users(graph.buffers.size());
    for (std::size_t at = 0; at < graph.nodes.size(); ++at) {
        for_each_buffer(graph.nodes[at].inputs, [&](std::size_t number) { users[number].readers.insert(at); });
        for_each_buffer(graph.nodes[at].outputs, [&](std::size_t number) { users[number].writers.insert(at); });
    }
    return users;
}

}  // namespace tenon::internal
