// Making one node of several. These decide what is correct; fuse_groups.cpp decides what is tried.
#pragma once

#include <functional>
#include <optional>

#include "graph/graph.hpp"
#include "ops/region.hpp"

namespace tenon::internal {

/// Nodes that could run one straight after the other.
struct Group {
    std::vector<GraphNode> nodes;
    /// Whether anything outside the group may read an output.
    std::function<bool(const Array&)> is_needed;
};

/// A group's operands as numbered values: its inputs, then its outputs, then those that need no memory.
struct Wiring {
    std::vector<Array> values;
    std::size_t input_count = 0;
    std::size_t output_count = 0;
    std::vector<RegionStep> steps;

    std::vector<Array> inputs() const { return {values.data(), values.data() + input_count}; }
    std::vector<Array> outputs() const {
        return {values.data() + input_count, values.data() + input_count + output_count};
    }
};

/// Nothing if a node sees what another has written through a different view.
std::optional<Wiring> wire(const Group& group);

/// The same map over the shape of `target`, which its operand `link` becomes. All operands get that shape, by
/// broadcasting if need be. Nothing if no strides do that.
std::optional<GraphNode> reshape_map(const GraphNode& map, const Array& link, const Array& target);

/// The same in place, and with no more broadcasting than it needs. Returns whether it could.
bool reshape_step(GraphNode& map, const Array& link, const Array& target);

bool is_map_or_reduce(const GraphNode& node);

/// Gives a `map_reduce` that has its program and outputs the rest of its attributes.
void set_reduction(GraphNode& node, const Shape& shape, const Axes& axes);

/// A group of maps and reductions as one `map` or `map_reduce`. Nothing if it has other nodes.
std::optional<GraphNode> as_map_reduce(Group group);

std::optional<GraphNode> as_region(Group group);

}  // namespace tenon::internal
