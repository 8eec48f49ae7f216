#include "group.hpp"

#include "ops/core_ops.hpp"

#include <span>

#include "array/axis_order.hpp"
#include "array/view_strides.hpp"
#include "merged_map.hpp"

namespace tenon::internal {
namespace {

Shape permuted(const Shape& sizes, const Axes& order) {
    Shape result;
    for (const std::int64_t axis : order) result.push_back(sizes[axis]);
    return result;
}

/// Pairs the elements of two shapes, each taken in the memory order of a view that has it.
class Pairing {
public:
    Pairing(const Layout& from, const Layout& to)
        : from_(memory_order(from)), to_(memory_order(to)), shape_(to.shape()) {}

    /// The strides in the second shape of a layout in the first.
    std::optional<Strides> strides_of(const Layout& layout) const {
        const Layout ordered(layout.dtype(), permuted(layout.shape(), from_), permuted(layout.strides(), from_));
        const std::optional<Strides> found = view_strides(ordered, permuted(shape_, to_));
        if (!found) return std::nullopt;
        Strides strides = *found;
        for (std::size_t at = 0; at < to_.size(); ++at) strides[to_[at]] = (*found)[at];
        return strides;
    }

    bool carries(const Layout& from, const Layout& to) const {
        const std::optional<Strides> strides = strides_of(from);
        return strides && Layout(to.dtype(), shape_, *strides).addresses_like(to);
    }

private:
    Axes from_;
    Axes to_;
    Shape shape_;
};

/// Numbers values as it meets them. The final numbers are known only when all outputs are.
class Wirer {
public:
    explicit Wirer(const Group& group) : group_(group) {}

    bool add(const GraphNode& node) {
        RegionStep& step = steps_.emplace_back(RegionStep{node.op, node.attributes});
        for (const Array& input : node.inputs) {
            if (input.layout_ptr() && (input.layout().writer() != nullptr || is_seen_otherwise(input))) return false;
            step.inputs.push_back(input.defined() ? read(input) : -1);
        }
        for (const Array& output : node.outputs) {
            if (output.defined() && (output.layout().writer() != nullptr || is_seen_otherwise(output))) return false;
            step.outputs.push_back(output.defined() ? write(output) : -1);
        }
        return true;
    }

    Wiring finish() {
        Wiring wiring{.steps = std::move(steps_)};
        Shape numbers = Shape::filled(values_.size(), 0);
        for (const Role role : {Role::input, Role::output, Role::internal}) {
            for (std::size_t at = 0; at < values_.size(); ++at) {
                if (values_[at].role != role) continue;
                numbers[at] = static_cast<std::int64_t>(wiring.values.size());
                wiring.values.push_back(values_[at].array);
                wiring.input_count += role == Role::input ? 1 : 0;
                wiring.output_count += role == Role::output ? 1 : 0;
            }
        }
        for (RegionStep& step : wiring.steps) {
            for (Shape* operands : {&step.inputs, &step.outputs}) {
                for (std::int64_t& value : *operands) value = value >= 0 ? numbers[value] : -1;
            }
        }
        return wiring;
    }

private:
    enum class Role { input, output, internal };

    struct Value {
        Array array;
        Role role;
    };

    bool is_seen_otherwise(const Array& array) const {
        return array.storage() && std::ranges::any_of(values_, [&](const Value& value) {
                   return value.role != Role::input && !is_same_view(value.array, array) &&
                          value.array.storage() == array.storage();
               });
    }

    /// The latest value in that view, or -1.
    std::int64_t find(const Array& array) const {
        auto at = static_cast<std::int64_t>(values_.size()) - 1;
        while (at >= 0 && !is_same_view(values_[at].array, array)) --at;
        return at;
    }

    std::int64_t read(const Array& array) {
        if (find(array) < 0) values_.push_back({array, Role::input});
        return find(array);
    }

    std::int64_t write(const Array& array) {
        const std::int64_t overwritten = find(array);
        if (overwritten >= 0 && values_[overwritten].role == Role::output) values_[overwritten].role = Role::internal;
        values_.push_back({array, group_.is_needed(array) ? Role::output : Role::internal});
        return find(array);
    }

    const Group& group_;
    std::vector<Value> values_;
    std::vector<RegionStep> steps_;
};

/// Gives a map the shape in which the first of `readers` to read one of its outputs sees that.
bool precede_reader(GraphNode& map, std::span<const GraphNode> readers) {
    for (const GraphNode& reader : readers) {
        for (const Array& input : reader.inputs) {
            const auto output = std::ranges::find(map.outputs, input.storage(), &Array::storage);
            if (output != map.outputs.end()) return reshape_step(map, Array(*output), input);
        }
    }
    return true;
}

/// Gives a map the shape of the first earlier output that it reads, which its other such inputs must then have too.
bool follow_earlier_output(const Group& group, GraphNode& map) {
    for (const Array& input : map.inputs) {
        for (const GraphNode* earlier = group.nodes.data(); earlier != &map; ++earlier) {
            for (const Array& output : earlier->outputs) {
                if (input.storage() && input.storage() == output.storage())
                    return reshape_step(map, Array(input), output);
            }
        }
    }
    return true;
}

}  // namespace

std::optional<Wiring> wire(const Group& group) {
    Wirer wirer(group);
    for (const GraphNode& node : group.nodes) {
        if (!wirer.add(node)) return std::nullopt;
    }
    Wiring wiring = wirer.finish();
    return wiring.output_count > 0 ? std::optional(std::move(wiring)) : std::nullopt;
}

std::optional<GraphNode> reshape_map(const GraphNode& map, const Array& link, const Array& target) {
    const Shape& shape = map.outputs[0].shape();
    if (shape.numel() != target.numel() || link.offset() != target.offset() || link.dtype() != target.dtype())
        return std::nullopt;
    const Array source = broadcast_to(link, shape);
    const Pairing pairing(source.layout(), target.layout());
    if (!pairing.carries(source.layout(), target.layout())) return std::nullopt;
    if (is_positional(map) &&
        !pairing.carries(*Layout::contiguous(DType::u8, shape), *Layout::contiguous(DType::u8, target.shape())))
        return std::nullopt;

    GraphNode result = map;
    for (std::vector<Array>* operands : {&result.inputs, &result.outputs}) {
        for (Array& operand : *operands) {
            if (!operand.storage()) continue;
            const std::optional<Strides> strides = pairing.strides_of(broadcast_to(operand, shape).layout());
            if (!strides) return std::nullopt;
            operand = operand.view(target.shape(), *strides);
        }
    }
    return result;
}

bool reshape_step(GraphNode& map, const Array& link, const Array& target) {
    if (is_same_view(link, target) && map.outputs[0].shape() == target.shape()) return true;
    std::optional<GraphNode> reshaped = reshape_map(map, link, target);
    if (!reshaped) return false;
    map = std::move(*reshaped);
    for (Array& each : map.inputs) each = each.storage() ? without_repeats(each) : each;
    return true;
}

std::optional<GraphNode> as_region(Group group) {
    // The first step that is no map cannot change its shape, so the maps before it take theirs from it.
    const auto fixed = std::ranges::find_if(group.nodes, [](const auto& node) { return node.op != &base::map_op; });
    for (auto reader = fixed; reader != group.nodes.begin(); --reader) {
        if (!precede_reader(reader[-1], {reader, fixed + 1})) return std::nullopt;
    }
    for (GraphNode& node : group.nodes) {
        if (node.op == &base::map_op && !follow_earlier_output(group, node)) return std::nullopt;
    }
    const std::optional<Wiring> wiring = wire(group);
    if (!wiring) return std::nullopt;
    std::vector<LayoutPtr> layouts;
    for (std::size_t at = wiring->input_count; at < wiring->values.size(); ++at)
        layouts.push_back(wiring->values[at].layout_ptr());
    return GraphNode{&base::region_op, encode_region(wiring->steps, wiring->input_count, wiring->output_count, layouts),
                     wiring->inputs(), wiring->outputs()};
}

}  // namespace tenon::internal
