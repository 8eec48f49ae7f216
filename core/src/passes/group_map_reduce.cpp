// Maps and reductions as one program. Each node is first rewritten as a map over one shape, where whatever is reduced
// has strides of 0 along the reduced axes. That shape is the first reduction's, or else that of a map which splits
// axes.
#include "ops/core_ops.hpp"

#include <set>

#include "array/axis_order.hpp"
#include "array/view_strides.hpp"
#include "group.hpp"
#include "merged_map.hpp"

namespace tenon::internal {
namespace {

/// A reduction as a map whose output repeats along its axes.
std::optional<GraphNode> as_map(const GraphNode& reduce) {
    const Array& input = reduce.inputs[0];
    const auto* kind = std::ranges::find(reduction_kinds, reduce.attributes.text("kind"));
    if (kind == std::end(reduction_kinds) || !is_floating(input.dtype())) return std::nullopt;
    const auto type = static_cast<int>(compute_type(input.dtype()));
    const Shape words(int{TENON_OP_INPUT}, type, 0, 0, 0, TENON_OP_REDUCE_SUM + (kind - reduction_kinds), type, 0, 0,
                      0);
    return GraphNode{
        &base::map_op, {{"program", words}, {"results", 1}}, {input}, {broadcast_to(reduce.outputs[0], input.shape())}};
}

/// The axes along which `array` repeats.
Axes repeating_axes(const Array& array) {
    Axes axes;
    for (std::size_t axis = 0; axis < array.shape().size(); ++axis) {
        if (array.shape()[axis] > 1 && array.strides()[axis] == 0) axes.push_back(static_cast<std::int64_t>(axis));
    }
    return axes;
}

class Placement {
public:
    /// The map at `seed` gives the shape, and the one at `reduction`, if there is any, the axes.
    Placement(std::vector<GraphNode>& maps, std::size_t seed, std::optional<std::size_t> reduction)
        : maps_(maps), is_placed_(maps_.size()), reduction_(reduction), shape_(maps_[seed].outputs[0].shape()) {
        adopt(seed, maps_[seed]);
    }

    const Shape& shape() const { return shape_; }
    const Axes& axes() const { return axes_; }

    /// Places each node by an operand that it shares with one that has been placed. Any pairing of elements is right
    /// for a node by itself; `wire` checks that the nodes agree on what passes between them.
    bool place_all() {
        const bool knows_axes = !reduction_ || is_placed_[*reduction_];
        place_neighbours();
        if (!knows_axes) place_neighbours();
        return std::ranges::find(is_placed_, false) == is_placed_.end();
    }

private:
    void place_neighbours() {
        for (std::size_t known = 0; known < operands_.size(); ++known) {
            for (std::size_t at = 0; at < maps_.size(); ++at) {
                if (!is_placed_[at]) place(at, Array(operands_[known]));
            }
        }
    }

    void place(std::size_t at, Array target) {
        const GraphNode& map = maps_[at];
        const bool is_reduced = map.outputs[0].numel() != shape_.numel();
        if (is_reduced) {
            const Axes repeating = repeating_axes(target);
            if (axes_.empty() || !std::ranges::includes(repeating, axes_) || is_positional(map)) return;
            target = target.view(reduced_shape(shape_, axes_), target.strides());
        }
        for (const std::vector<Array>* operands : {&map.outputs, &map.inputs}) {
            for (const Array& link : *operands) {
                if (link.storage() != target.storage()) continue;
                if (const std::optional<GraphNode> reshaped = reshape_map(map, link, target))
                    return adopt(at, *reshaped);
            }
        }
    }

    void adopt(std::size_t at, GraphNode map) {
        for (std::vector<Array>* operands : {&map.outputs, &map.inputs}) {
            for (Array& operand : *operands) {
                if (operand.storage()) operands_.push_back(operand = broadcast_to(operand, shape_));
            }
        }
        maps_[at] = std::move(map);
        is_placed_[at] = true;
        if (at == reduction_) axes_ = repeating_axes(maps_[at].outputs[0]);
    }

    std::vector<GraphNode>& maps_;
    std::vector<bool> is_placed_;
    std::optional<std::size_t> reduction_;
    Shape shape_;
    Axes axes_;
    /// Those of the nodes that have been placed.
    std::vector<Array> operands_;
};

bool merge(const Group& group, const Wiring& wiring, GraphNode& node) {
    MergedMap merged;
    std::vector<Array> written;
    Shape stored;
    for (const GraphNode& map : group.nodes) {
        const Shape results = merged.append(map, written, stored);
        for (std::size_t at = 0; at < results.size(); ++at) {
            // The latest first, since it hides what it has overwritten.
            written.insert(written.begin(), map.outputs[at]);
            stored.insert(0, results[at]);
        }
    }
    for (const Array& output : wiring.outputs()) merged.store(output, stored[find_view(written, output)]);
    return merged.replace(node);
}

/// Whether large operands that have all of `shape` run along different axes. A `map` passes those through tiles, and a
/// reduction, whose order is given, would be several times slower than the two apart.
bool transposes(const GraphNode& node, const Shape& shape) {
    constexpr std::int64_t least_elements = 1 << 18;
    std::set<std::int64_t> innermost;
    for (const std::vector<Array>* operands : {&node.inputs, &node.outputs}) {
        for (const Array& operand : *operands) {
            if (!operand.storage() || operand.shape() != shape) continue;
            Axes order = memory_order(operand.layout());
            while (order.size() > 1 && shape[order.back()] == 1) order.pop_back();
            innermost.insert(order.back());
        }
    }
    return innermost.size() > 1 && shape.numel() >= least_elements;
}

/// All of the group's nodes are maps by now. Those at `reductions` stand for reductions.
std::optional<GraphNode> in_shape_of(std::size_t seed, Group group, const std::vector<std::size_t>& reductions) {
    Placement placement(group.nodes, seed, reductions.empty() ? std::nullopt : std::optional(reductions[0]));
    if (!placement.place_all()) return std::nullopt;
    for (const std::size_t at : reductions) {
        const GraphNode& reduction = group.nodes[at];
        if (placement.axes().empty() || repeating_axes(reduction.outputs[0]) != placement.axes()) return std::nullopt;
    }

    const std::optional<Wiring> wiring = wire(group);
    GraphNode node{.op = reductions.empty() ? &base::map_op : &base::map_reduce_op};
    if (!wiring || !merge(group, *wiring, node)) return std::nullopt;
    for (Array& input : node.inputs) input = input.storage() ? without_repeats(input) : input;
    for (Array& output : node.outputs) output = without_repeats(output);
    if (reductions.empty()) return node;
    if (transposes(node, placement.shape())) return std::nullopt;
    set_reduction(node, placement.shape(), placement.axes());
    return node;
}

}  // namespace

bool is_map_or_reduce(const GraphNode& node) {
    return node.op == &base::map_op || node.op == &base::reduce_op;
}

void set_reduction(GraphNode& node, const Shape& shape, const Axes& axes) {
    Shape reduced;
    for (const Array& output : node.outputs) reduced.push_back(output.shape() != shape ? 1 : 0);
    node.attributes = node.attributes.with({"shape", shape}).with({"axes", axes}).with({"reduced", reduced});
}

std::optional<GraphNode> as_map_reduce(Group group) {
    if (!std::ranges::all_of(group.nodes, is_map_or_reduce)) return std::nullopt;
    std::vector<std::size_t> reductions;
    for (std::size_t at = 0; at < group.nodes.size(); ++at) {
        if (group.nodes[at].op != &base::reduce_op) continue;
        std::optional<GraphNode> map = as_map(group.nodes[at]);
        if (!map) return std::nullopt;
        // One that reads another's result would be taken for a map over the groups.
        if (!reductions.empty() && map->inputs[0].numel() != group.nodes[reductions[0]].inputs[0].numel())
            return std::nullopt;
        group.nodes[at] = std::move(*map);
        reductions.push_back(at);
    }
    const std::size_t first = reductions.empty() ? 0 : reductions[0];
    if (std::optional<GraphNode> node = in_shape_of(first, group, reductions)) return node;
    const auto rank_of = [&](const GraphNode& map) {
        const Array& output = map.outputs[0];
        return output.numel() == group.nodes[first].outputs[0].numel() ? output.shape().size() : 0;
    };
    const auto finest = std::ranges::max_element(group.nodes, {}, rank_of);
    if (rank_of(*finest) <= rank_of(group.nodes[first])) return std::nullopt;
    return in_shape_of(finest - group.nodes.begin(), group, reductions);
}

}  // namespace tenon::internal
