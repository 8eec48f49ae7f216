#include "derivation.hpp"

#include <tenon/core/formula.hpp>

#include <algorithm>
#include <string_view>

#include "array/view_strides.hpp"
#include "ops/core_ops.hpp"
#include "passes/group.hpp"
#include "passes/merged_map.hpp"

namespace tenon::internal {
namespace {

using plugin::Instruction;

template <class Lambda, std::size_t Arity>
GraphNode map_of(Lambda /*formula*/, const Array (&arguments)[Arity], std::vector<Array> outputs) {
    const expression::Program& program = expression::formula_of<Lambda, Arity>.program(outputs[0].dtype());
    GraphNode map{&base::map_op, program.attributes, {}, std::move(outputs)};
    for (const std::int64_t argument : program.inputs) map.inputs.push_back(arguments[argument]);
    return map;
}

bool has_program(const GraphNode& step) {
    return step.op == &base::map_op || step.op == &base::map_reduce_op;
}

/// Gives a map or `map_reduce` other results of its program.
void set_results(GraphNode& step, const Shape& results, std::vector<Array> outputs) {
    const Attributes old = step.attributes;
    set_program(step, decode_program(old.integers("program")), results);
    step.outputs = std::move(outputs);
    if (step.op == &base::map_reduce_op) set_reduction(step, old.integers("shape"), old.integers("axes"));
}

class Deriver {
public:
    Deriver(Graph& graph, const GraphNode& node, Route route)
        : graph_(graph), node_(node), route_(route), found_{.map = {&base::map_op}, .steps = steps_of(graph, node)} {}

    std::optional<Derivation> derive(const Array& result) && {
        const auto makes_it = [&](const GraphNode& step) { return holds(step.outputs, result); };
        if (std::ranges::count_if(found_.steps, makes_it) != 1) return std::nullopt;
        result_ = result;
        if (!add(result) || is_positional_) return std::nullopt;
        merged_.store(result, positions_.back());
        if (!merged_.replace(found_.map)) return std::nullopt;
        drop_result();
        return std::move(found_);
    }

private:
    GraphNode& maker_of(const Array& value) {
        return *std::ranges::find_if(found_.steps, [&](const GraphNode& step) { return holds(step.outputs, value); });
    }

    bool add(const Array& value) {
        GraphNode& step = maker_of(value);
        const std::size_t output = find_view(step.outputs, value);
        if (output == step.outputs.size()) return false;
        const std::optional<GraphNode> map = has_program(step) ? one_result(step, output)
                                             : output == 0     ? as_map(step)
                                                               : std::nullopt;
        if (!map) return false;
        for (const Array& input : map->inputs) {
            if (!is_internal(input) || find_view(values_, input) < values_.size()) continue;
            if (input.shape() != value.shape()) return false;
            if (maker_of(input).op->fusion == Fusion::first) {
                found_.kept.push_back(input);
            } else if (!add(input)) {
                return false;
            }
        }
        is_positional_ |= is_positional(*map);
        positions_.push_back(merged_.append(*map, values_, positions_)[0]);
        values_.push_back(value);
        return true;
    }

    bool is_internal(const Array& value) const {
        return value.storage() && !holds(node_.outputs, value) && !holds(found_.kept, value) &&
               std::ranges::any_of(found_.steps, [&](const GraphNode& step) { return holds(step.outputs, value); });
    }

    /// Whether an output has just the value of the instruction at `position`.
    static bool stores(const Array& output, std::int64_t result, const Instruction& instruction,
                       std::int64_t position) {
        return instruction.dtype == output.dtype() &&
               (position == result || (instruction.opcode == TENON_OP_CAST && instruction.a == result));
    }

    /// A plain map for one output of a step, which is made to store the reductions that this needs.
    std::optional<GraphNode> one_result(GraphNode& step, std::size_t output) {
        const Array wanted = step.outputs[output];
        if (step.op == &base::map_reduce_op && wanted.shape() != step.attributes.integers("shape")) return std::nullopt;
        std::vector<Instruction> program = decode_program(step.attributes.integers("program"));
        Shape results = step.attributes.integers("results");
        std::vector<Array> outputs = step.outputs;
        GraphNode map{&base::map_op, {}, step.inputs, {wanted}};

        std::vector<bool> is_needed(program.size());
        is_needed[results[output]] = true;
        for (std::int64_t at = results[output]; at >= 0; --at) {
            if (!is_needed[at]) continue;
            Instruction& instruction = program[at];
            std::optional<Array> source;
            for (std::size_t other = 0; other < step.outputs.size(); ++other) {
                const Array& stored = outputs[other];
                const bool is_usable = holds(node_.outputs, stored) && stored.storage() != result_.storage() &&
                                       (route_ == Route::from_results || stored.shape() != wanted.shape());
                if (is_usable && stores(stored, results[other], instruction, at)) source = stored;
            }
            if (!source && (source = worth_keeping(step, instruction, wanted))) {
                found_.kept.push_back(*source);
                outputs.push_back(*source);
                results.push_back(at);
            }
            if (source) {
                instruction = {TENON_OP_INPUT, instruction.type(), std::ssize(map.inputs)};
                map.inputs.push_back(*source);
            }
            const std::int64_t operands[] = {instruction.a, instruction.b, instruction.c};
            for (int which = 0; which < instruction.arity(); ++which) is_needed[operands[which]] = true;
        }
        set_program(map, program, results[output]);
        set_results(step, results, std::move(outputs));
        return map;
    }

    /// Memory for the value of an instruction on the way to `wanted`, if the derivation is to start there.
    std::optional<Array> worth_keeping(const GraphNode& step, const Instruction& instruction, const Array& wanted) {
        if (instruction.is_reduction()) {
            const Shape groups = reduced_shape(wanted.shape(), step.attributes.integers("axes"));
            return graph_.add_temporary(Layout::contiguous(instruction.dtype, groups), step.device());
        }
        const DType dtype =
            instruction.opcode == TENON_OP_INPUT ? step.inputs[instruction.a].dtype() : instruction.dtype;
        const bool is_half = is_floating(dtype) && size_of(dtype) == 2 && instruction.type() == DType::f32;
        if (route_ != Route::from_halves || !is_half || wanted.dtype() != DType::f32) return std::nullopt;
        return graph_.add_temporary(Layout::ordered_like(dtype, wanted.shape(), wanted.layout()), step.device());
    }

    /// Takes the result out of the program that makes it, unless a later step reads it.
    void drop_result() {
        Nodes& steps = found_.steps;
        GraphNode& step = maker_of(result_);
        const auto reads_it = [&](const GraphNode& each) { return holds(each.inputs, result_); };
        if (!has_program(step) || std::ranges::any_of(steps, reads_it)) return;
        Shape results;
        std::vector<Array> outputs;
        for (std::size_t at = 0; at < step.outputs.size(); ++at) {
            if (step.outputs[at].storage() == result_.storage()) continue;
            results.push_back(step.attributes.integers("results")[at]);
            outputs.push_back(step.outputs[at]);
        }
        if (outputs.empty()) return void(steps.erase(steps.begin() + (&step - steps.data())));
        set_results(step, results, std::move(outputs));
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
        found_.preparations.push_back(map_of([](Value each) { return each; }, {source}, {all}));
        return all.view({samples, channels}, {channels, 1});
    }

    Graph& graph_;
    const GraphNode& node_;
    Route route_;
    Derivation found_;
    Array result_;
    MergedMap merged_;
    /// What `merged_` computes so far, and where.
    std::vector<Array> values_;
    Shape positions_;
    bool is_positional_ = false;
};

}  // namespace

std::optional<Derivation> derive(Graph& graph, const GraphNode& node, const Array& result, Route route) {
    return Deriver(graph, node, route).derive(result);
}

}  // namespace tenon::internal
