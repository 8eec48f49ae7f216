// The pass that shrinks what a forward region leaves for a backward one. Nothing changes unless the backend takes both
// of the new regions.
#include "ops/core_ops.hpp"

#include <algorithm>
#include <optional>
#include <set>
#include <span>
#include <string_view>
#include <utility>

#include "../layers.hpp"
#include "node_steps.hpp"

namespace tenon::internal {
namespace {

using plugin::Instruction;

/// The position of the one bool through which the rest of a program knows of input `slot`, if that bool comes from it
/// and from constants and immediates alone.
std::optional<std::size_t> sole_test(const std::vector<Instruction>& steps, const Shape& results,
                                     const std::vector<Array>& inputs, std::size_t slot) {
    enum Source { constants, slot_alone, others };
    std::vector<Source> sources;
    std::set<std::size_t> tests;
    for (const Instruction& step : steps) {
        const std::int64_t all[] = {step.a, step.b, step.c};
        const std::span operands(all, step.arity());
        Source source = step.is_positional() ? others : constants;
        if (step.opcode == TENON_OP_INPUT && !inputs[step.a].is_immediate())
            source = std::cmp_equal(step.a, slot) ? slot_alone : others;
        for (const std::int64_t operand : operands) source = std::max(source, sources[operand]);
        for (const std::int64_t operand : operands) {
            if (source == others && sources[operand] == slot_alone) tests.insert(operand);
        }
        sources.push_back(source);
    }
    const bool is_stored =
        std::any_of(results.begin(), results.end(), [&](auto at) { return sources[at] == slot_alone; });
    if (is_stored || tests.size() != 1) return std::nullopt;
    const Instruction& test = steps[*tests.begin()];
    return test.type() == DType::boolean && test.opcode != TENON_OP_INPUT ? std::optional(*tests.begin())
                                                                          : std::nullopt;
}

/// Rewrites one pair of regions, the first of which stores `saved` for the second.
class Narrower {
public:
    Narrower(Graph& graph, GraphNode& writer, GraphNode& reader, Array saved, bool has_other_readers)
        : graph_(graph),
          writer_(writer),
          reader_(reader),
          saved_(std::move(saved)),
          has_other_readers_(has_other_readers) {}

    void use_argmax() {
        constexpr std::int64_t byte_values = 256;
        Nodes backward = steps_of(graph_, reader_);
        const auto step = std::ranges::find_if(backward, [&](const GraphNode& each) {
            return std::string_view(each.op->name) == "max_pool_backward" && is_same_view(each.inputs[1], saved_);
        });
        if (step == backward.end() || step->attributes.integers("window").numel() > byte_values) return;
        const GraphNode search = node_of("max_pool_winners", saved_, step->attributes);
        step->op = find_op("max_unpool");
        step->attributes = step->attributes.with({"shape", saved_.shape()});
        step->inputs = {step->inputs[0], search.outputs[0]};
        replace({search}, std::move(backward));
    }

    void use_bits() {
        constexpr std::int64_t word_bits = 32;
        if (saved_.shape().size() < 2 || saved_.shape()[1] % word_bits != 0) return;
        Nodes backward = steps_of(graph_, reader_);
        const auto reads = [&](const GraphNode& each) { return holds(each.inputs, saved_); };
        const auto map = std::ranges::find_if(backward, reads);
        if (std::ranges::count_if(backward, reads) != 1 || map->op != &base::map_op) return;
        const std::size_t slot = find_view(map->inputs, saved_);
        std::vector<Instruction> steps = decode_program(map->attributes.integers("program"));
        const Shape results = map->attributes.integers("results");
        const std::optional<std::size_t> comparison = sole_test(steps, results, map->inputs, slot);
        if (!comparison) return;

        GraphNode test = *map;
        test.outputs = {temporary(Layout::channels_last(DType::boolean, saved_.shape()))};
        set_program(test, steps, static_cast<std::int64_t>(*comparison));
        const GraphNode pack = node_of("pack_bits", test.outputs[0]);
        const GraphNode unpack = node_of("unpack_bits", pack.outputs[0]);
        steps[*comparison] = {TENON_OP_INPUT, DType::boolean, static_cast<std::int64_t>(slot)};
        map->inputs[slot] = unpack.outputs[0];
        set_program(*map, steps, results);
        backward.insert(backward.begin(), unpack);
        replace({test, pack}, std::move(backward));
    }

private:
    Array temporary(const LayoutPtr& layout) { return graph_.add_temporary(layout, saved_.device()); }

    GraphNode node_of(const char* name, const Array& input, const Attributes& attributes = {}) {
        const Op* op = find_op(name);
        const ArrayRef inputs[] = {input};
        return {op, attributes, {input}, {temporary(op->shape_rule({{inputs, 1}, attributes, {}})[0])}};
    }

    /// Appends `answer` to the writer, and makes `backward` the reader.
    void replace(const Nodes& answer, Nodes backward) {
        std::optional<GraphNode> reader =
            joined(std::move(backward), [&](const Array& output) { return holds(reader_.outputs, output); });
        if (!reader) return;
        const bool is_still_read = has_other_readers_ || holds(reader->inputs, saved_);
        Nodes forward = steps_of(graph_, writer_);
        forward.insert(forward.end(), answer.begin(), answer.end());
        std::optional<GraphNode> writer = joined(std::move(forward), [&](const Array& output) {
            if (output.storage() == saved_.storage()) return is_still_read;
            return holds(writer_.outputs, output) || holds(answer.back().outputs, output);
        });
        if (!writer) return;
        writer_ = std::move(*writer);
        reader_ = std::move(*reader);
    }

    Graph& graph_;
    GraphNode& writer_;
    GraphNode& reader_;
    Array saved_;
    bool has_other_readers_;
};

}  // namespace

void narrow_saved(Graph& graph) {
    std::vector<Users> users = users_of(graph);
    for (std::size_t at = 0; at < graph.nodes.size(); ++at) {
        GraphNode& reader = graph.nodes[at];
        if (reader.op != &base::region_op) continue;
        // A copy, since narrowing replaces the list.
        for (const Array& input : std::vector(reader.inputs)) {
            if (!graph.is_temporary(input)) continue;
            auto& [writers, readers] = users[number_of(input)];
            if (writers.size() != 1 || *writers.begin() >= at) continue;
            GraphNode& writer = graph.nodes[*writers.begin()];
            if (writer.op != &base::region_op || find_view(writer.outputs, input) == writer.outputs.size()) continue;
            Narrower narrower(graph, writer, reader, input, readers.size() > readers.count(at));
            narrower.use_argmax();
            narrower.use_bits();
            if (!holds(reader.inputs, input)) readers.erase(at);
        }
    }
}

}  // namespace tenon::internal
