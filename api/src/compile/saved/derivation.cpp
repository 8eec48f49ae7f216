// The pass that lets a node compute a value which another has stored for it alone. Nothing changes unless the backend
// takes both of the new nodes.
#include <tenon/core/formula.hpp>

#include <algorithm>
#include <map>
#include <string_view>

#include "../layers.hpp"
#include "node_steps.hpp"
#include "ops/core_ops.hpp"
#include "passes/group.hpp"
#include "passes/merged_map.hpp"

namespace tenon::internal {
namespace {

/// Smaller values stay in the cache, and their kernels take little more than a launch.
constexpr std::size_t least_saved_bytes = 1 << 20;

template <class Lambda, std::size_t Arity>
GraphNode map_of(Lambda /*formula*/, const Array (&arguments)[Arity], std::vector<Array> outputs) {
    const expression::Program& program = expression::formula_of<Lambda, Arity>.program(outputs[0].dtype());
    GraphNode map{&base::map_op, program.attributes, {}, std::move(outputs)};
    for (const std::int64_t argument : program.inputs) map.inputs.push_back(arguments[argument]);
    return map;
}

/// Takes a value out of the results of the map among `steps` that makes it, unless a later step reads it.
void drop_result(Nodes& steps, const Array& value) {
    if (std::ranges::any_of(steps, [&](const GraphNode& step) { return holds(step.inputs, value); })) return;
    const auto map = std::ranges::find_if(steps, [&](const GraphNode& step) { return holds(step.outputs, value); });
    if (map->op != &base::map_op) return;
    const Shape all = map->attributes.integers("results");
    Shape results;
    for (std::size_t at = 0; at < all.size(); ++at) {
        if (map->outputs[at].storage() != value.storage()) results.push_back(all[at]);
    }
    std::erase_if(map->outputs, [&](const Array& output) { return output.storage() == value.storage(); });
    if (results.empty()) return void(steps.erase(map));
    set_program(*map, decode_program(map->attributes.integers("program")), results);
}

/// One of a node's results, as a single map of its inputs and its other results.
class Derivation {
public:
    Derivation(Graph& graph, const GraphNode& node, const Nodes& steps) : graph_(graph), node_(node), steps_(steps) {}

    std::optional<GraphNode> of(const Array& result) {
        if (!add(result) || is_positional_) return std::nullopt;
        merged_.store(result, positions_.back());
        GraphNode map{&base::map_op};
        return merged_.replace(map) ? std::optional(map) : std::nullopt;
    }

    /// What has to run before that map.
    Nodes preparations;

private:
    bool add(const Array& value) {
        const auto step = std::ranges::find_if(steps_, [&](const auto& each) { return holds(each.outputs, value); });
        const std::size_t output = find_view(step->outputs, value);
        if (output == step->outputs.size()) return false;
        std::optional<GraphNode> map = step->op == &base::map_op ? *step : output == 0 ? as_map(*step) : std::nullopt;
        if (!map) return false;
        set_program(*map, decode_program(map->attributes.integers("program")),
                    map->attributes.integers("results")[output]);
        for (const Array& input : map->inputs) {
            if (!is_internal(input) || find_view(values_, input) < values_.size()) continue;
            if (input.shape() != value.shape() || !add(input)) return false;
        }
        is_positional_ |= is_positional(*map);
        positions_.push_back(merged_.append(*map, values_, positions_)[0]);
        values_.push_back(value);
        return true;
    }

    bool is_internal(const Array& value) const {
        return value.storage() && !holds(node_.outputs, value) &&
               std::ranges::any_of(steps_, [&](const GraphNode& step) { return holds(step.outputs, value); });
    }

    /// A norm's result, from the statistics that it leaves for its gradient.
    std::optional<GraphNode> as_map(const GraphNode& norm) {
        const std::string_view name = norm.op->name;
        if (name != "batch_norm" && name != "layer_norm" && name != "group_norm") return std::nullopt;
        const Array &x = norm.inputs[0], &rstd = norm.outputs[2];
        if (!rstd.defined() || is_internal(rstd) || is_internal(norm.outputs[1])) return std::nullopt;
        const auto spread = [&](const Array& vector, std::size_t axis, double otherwise) {
            if (!vector.defined()) return Array::immediate(otherwise);
            const bool has_groups = vector.shape().size() == 2;
            const Array source = has_groups ? by_channel(vector, x.shape()[1]) : vector;
            Shape shape = Shape::filled(x.shape().size(), 1);
            Strides strides = Strides::filled(shape.size(), 0);
            std::ranges::copy(source.shape(), shape.begin() + axis);
            std::ranges::copy(source.strides(), strides.begin() + axis);
            return source.view(shape, strides);
        };
        const std::size_t statistics_axis = name == "batch_norm" ? 1 : 0;
        return map_of([](Value input, Value mean, Value factor, Value weight,
                         Value bias) { return (input - mean) * factor * weight + bias; },
                      {x, spread(norm.outputs[1], statistics_axis, 0), spread(rstd, statistics_axis, 1),
                       spread(norm.inputs[1], 1, 1), spread(norm.inputs[2], 1, 0)},
                      {norm.outputs[0]});
    }

    /// `[samples, groups]` as `[samples, channels]`.
    Array by_channel(const Array& statistic, std::int64_t channels) {
        const std::int64_t samples = statistic.shape()[0], groups = statistic.shape()[1];
        const Array all = graph_.add_temporary(
            Layout::contiguous(statistic.dtype(), {samples, groups, channels / groups}), statistic.device());
        const Array source = statistic.view({samples, groups, 1}, {statistic.strides()[0], statistic.strides()[1], 0});
        preparations.push_back(map_of([](Value each) { return each; }, {source}, {all}));
        return all.view({samples, channels}, {channels, 1});
    }

    Graph& graph_;
    const GraphNode& node_;
    const Nodes& steps_;
    MergedMap merged_;
    /// What `merged_` computes so far, and where.
    std::vector<Array> values_;
    Shape positions_;
    bool is_positional_ = false;
};

class Recomputer {
public:
    explicit Recomputer(Graph& graph) : graph_(graph), users_(users_of(graph)) {}

    void visit(std::size_t reader) {
        if (!has_steps(graph_.nodes[reader]) && graph_.nodes[reader].op->fusion != Fusion::anywhere) return;
        // A copy, since recomputing replaces the list.
        for (const Array& input : std::vector(graph_.nodes[reader].inputs)) {
            if (!graph_.is_temporary(input) || input.layout().extent_bytes() < least_saved_bytes) continue;
            const auto& [writers, readers] = users_[number_of(input)];
            if (writers.size() == 1 && *writers.begin() < reader && readers == std::set{reader})
                recompute(input, *writers.begin(), reader);
        }
    }

    void finish() {
        Nodes nodes;
        for (std::size_t at = 0; at < graph_.nodes.size(); ++at) {
            if (graph_.nodes[at].op != nullptr) nodes.push_back(std::move(graph_.nodes[at]));
            if (preparations_.contains(at)) std::ranges::move(preparations_[at], std::back_inserter(nodes));
        }
        graph_.nodes = std::move(nodes);
    }

private:
    static bool has_steps(const GraphNode& node) { return node.op == &base::map_op || node.op == &base::region_op; }

    /// Whether the reader would find in the map's inputs what the writer did, and would keep little more than the
    /// saved value alive.
    bool suits(const GraphNode& map, std::size_t writer, std::size_t reader) const {
        std::size_t bytes = 0;
        for (const Array& input : map.inputs) {
            if (!input.storage() || number_of(input) >= users_.size()) continue;
            const std::set<std::size_t>& writers = users_[number_of(input)].writers;
            const auto next = writers.upper_bound(writer);
            const bool is_updated = writers.contains(writer) && holds(graph_.nodes[writer].inputs, input);
            if (is_updated || (next != writers.end() && *next <= reader)) return false;
            if (holds(graph_.nodes[reader].inputs, input)) continue;
            bytes += graph_.is_temporary(input) ? input.storage()->bytes() : input.layout().extent_bytes();
        }
        return bytes <= map.outputs[0].layout().extent_bytes() / 8 * 9;
    }

    std::optional<GraphNode> with_step(const GraphNode& reader, GraphNode map, const Array& input) {
        if (!reshape_step(map, Array(map.outputs[0]), input)) return std::nullopt;
        Nodes steps = steps_of(graph_, reader);
        const auto first =
            std::ranges::find_if(steps, [&](const GraphNode& step) { return holds(step.inputs, input); });
        if (first->op != &base::map_op && first->op->fusion != Fusion::anywhere) return std::nullopt;
        steps.insert(first, std::move(map));
        return joined(std::move(steps), [&](const Array& output) { return holds(reader.outputs, output); });
    }

    void recompute(const Array& input, std::size_t writer, std::size_t reader) {
        const GraphNode old = graph_.nodes[writer];
        const auto is_saved = [&](const Array& output) { return output.storage() == input.storage(); };
        if (!has_steps(old) || std::ranges::count_if(old.outputs, is_saved) != 1) return;
        const Array saved = *std::ranges::find_if(old.outputs, is_saved);
        Nodes steps = steps_of(graph_, old);
        const auto makes_it = [&](const GraphNode& step) { return holds(step.outputs, saved); };
        if (std::ranges::count_if(steps, makes_it) != 1) return;
        Derivation derivation(graph_, old, steps);
        const std::optional<GraphNode> map = derivation.of(saved);
        if (!map || !suits(*map, writer, reader)) return;
        std::optional<GraphNode> new_reader = with_step(graph_.nodes[reader], *map, input);
        if (!new_reader) return;

        drop_result(steps, saved);
        const auto is_needed = [&](const Array& output) { return !is_saved(output) && holds(old.outputs, output); };
        std::optional<GraphNode> new_writer = steps.empty() ? GraphNode() : joined(std::move(steps), is_needed);
        if (!new_writer) return;
        graph_.nodes[writer] = std::move(*new_writer);
        graph_.nodes[reader] = std::move(*new_reader);
        users_.resize(graph_.buffers.size());
        users_[number_of(saved)] = {};
        for_each_buffer(map->inputs, [&](std::size_t number) { users_[number].readers.insert(reader); });
        for (GraphNode& node : derivation.preparations) {
            for_each_buffer(node.inputs, [&](std::size_t number) { users_[number].readers.insert(writer); });
            preparations_[writer].push_back(std::move(node));
        }
    }

    Graph& graph_;
    std::vector<Users> users_;
    /// By the position of the node that they follow.
    std::map<std::size_t, Nodes> preparations_;
};

}  // namespace

void recompute_saved(Graph& graph) {
    // A processor takes longer to compute a value than to load it.
    if (graph.nodes.empty() || graph.nodes[0].device().is_cpu()) return;
    Recomputer recomputer(graph);
    for (std::size_t at = 0; at < graph.nodes.size(); ++at) recomputer.visit(at);
    recomputer.finish();
}

}  // namespace tenon::internal
