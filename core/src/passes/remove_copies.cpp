// A kernel whose result is only copied, as into its part of a `cat`, writes to that place itself.
#include <tenon/core/base_ops.hpp>

#include "dispatch/execute.hpp"
#include "group.hpp"
#include "node_plan.hpp"
#include "passes.hpp"

namespace tenon::internal {
namespace {

/// How far ahead copies are looked for. Their target has to exist that much earlier.
constexpr std::size_t copy_reach = 16;

/// Whether two views of one buffer surely have no element in common.
bool are_disjoint(const Array& a, const Array& b) {
    if (a.storage() != b.storage() || a.dtype() != b.dtype()) return false;
    if (b.offset() < a.offset()) return are_disjoint(b, a);
    const std::size_t distance = b.offset() - a.offset();
    if (distance >= a.layout().extent_bytes()) return true;
    if (!a.layout().addresses_like(b.layout())) return false;
    Shape shape = a.shape();
    Strides strides = a.strides();
    shape.push_back(2);
    strides.push_back(static_cast<std::int64_t>(distance / size_of(a.dtype())));
    return !Layout(a.dtype(), shape, strides).may_overlap();
}

/// A kernel that had to transpose as it stores would lose more than the copy costs.
bool keeps_innermost_axis(const Array& result, const Array& place) {
    for (std::size_t axis = 0; axis < result.shape().size(); ++axis) {
        if (result.shape()[axis] > 1 && result.strides()[axis] == 1) return place.strides()[axis] == 1;
    }
    return true;
}

bool have_one_kernel(const GraphNode& a, const GraphNode& b) {
    const Kernel* kernel = kernel_for(a);
    return kernel != nullptr && kernel == kernel_for(b);
}

class CopyRemover {
public:
    explicit CopyRemover(Graph& graph) : graph_(graph), uses_(graph.buffers.size()) {
        for (const GraphNode& node : graph.nodes) {
            count_uses(node.inputs);
            count_uses(node.outputs);
        }
    }

    void redirect(std::size_t writer) {
        GraphNode redirected = graph_.nodes[writer];
        std::vector<std::size_t> copies;
        for (std::size_t at = writer + 1; at < std::min(graph_.nodes.size(), writer + copy_reach); ++at) {
            const GraphNode& node = graph_.nodes[at];
            if (node.op == nullptr || !is_plain_copy(*node.op, NodeCall(node).call())) continue;
            const auto result = std::ranges::find(redirected.outputs, node.inputs[0].storage(), &Array::storage);
            if (result == redirected.outputs.end() || !is_only_copied(*result)) continue;
            const std::optional<GraphNode> copy = reshape_map(node, node.inputs[0], *result);
            if (!copy || !keeps_innermost_axis(*result, copy->outputs[0])) continue;
            const Array& place = copy->outputs[0];
            if (!is_free_for(redirected, place) || is_used_between(writer, at, copies, place)) continue;
            *result = place;
            copies.push_back(at);
        }
        if (copies.empty() || !have_one_kernel(graph_.nodes[writer], redirected)) return;
        graph_.nodes[writer] = std::move(redirected);
        for (const std::size_t at : copies) graph_.nodes[at] = GraphNode();
    }

private:
    void count_uses(const std::vector<Array>& arrays) {
        for (const Array& array : arrays) {
            if (array.storage()) ++uses_[number_of(array)];
        }
    }

    bool is_only_copied(const Array& result) const {
        return graph_.buffer_of(result).kind == GraphBuffer::Kind::temporary && uses_[number_of(result)] == 2;
    }

    bool is_free_for(const GraphNode& node, const Array& place) const {
        return !share_a_buffer(node.inputs, {place}) && std::ranges::all_of(node.outputs, [&](const Array& output) {
            return !share_a_buffer({output}, {place}) || are_disjoint(output, place);
        });
    }

    bool is_used_between(std::size_t first, std::size_t last, const std::vector<std::size_t>& removed,
                         const Array& place) const {
        for (std::size_t at = first + 1; at < last; ++at) {
            if (std::ranges::find(removed, at) == removed.end() && !is_free_for(graph_.nodes[at], place)) return true;
        }
        return false;
    }

    Graph& graph_;
    /// How many operands read or write each buffer.
    std::vector<int> uses_;
};

}  // namespace

void remove_copies(Graph& graph) {
    CopyRemover remover(graph);
    for (std::size_t at = 0; at < graph.nodes.size(); ++at) {
        const Op* op = graph.nodes[at].op;
        // A map takes its copies in when it is fused.
        if (op != nullptr && op != &base::map_op && !op->is_collective) remover.redirect(at);
    }
    graph.drop_empty_nodes();
}

}  // namespace tenon::internal
