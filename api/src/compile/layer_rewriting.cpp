#include <tenon/core/base_ops.hpp>

#include <optional>

#include "array/view_strides.hpp"
#include "backends/registry.hpp"
#include "layers.hpp"
#include "ops/convolution/convolution.hpp"
#include "ops/convolution/packed_layer.hpp"
#include "ops/program_words.hpp"
#include "passes/group.hpp"
#include "passes/node_plan.hpp"
#include "tensor/axes.hpp"

namespace tenon::internal {
namespace {

using plugin::Instruction;

/// Folded and packed copies may take this share of the weights' bytes, or this many. They go to the earliest layers,
/// which in a network for images use each weight most often.
constexpr double budget_share = 0.75;
constexpr std::size_t least_budget = 8 << 20;

/// In a small model, copies of linear layers save launches.
constexpr std::size_t most_weight_bytes_to_copy_matrices = 1 << 20;

/// In a larger one they save the CPU a tenth of a product. With fewer rows it reads a plain weight as fast, and with
/// more, its own packing no longer counts.
constexpr std::size_t most_traced_weight_bytes = 1 << 30;
constexpr std::int64_t least_rows = 16, most_rows = 1024;

/// How far ahead a layer's reader is looked for.
constexpr std::ptrdiff_t reach = 64;

const Op& matmul_bias_op() {
    static const Op& op = *find_op("matmul_bias");
    return op;
}

bool is_linear(const GraphNode& node) {
    return node.op == &matmul_bias_op() || (node.op == &base::matmul_op && node.outputs[0].shape().size() == 2);
}

/// Turns a matmul's second operand into a weight, `[out, in]`, or back. A convolution's is one already.
Array turned(const GraphNode& layer, const Array& weight) {
    if (!is_linear(layer)) return weight;
    return weight.view({weight.shape()[1], weight.shape()[0]}, {weight.strides()[1], weight.strides()[0]});
}

Array bias_of(const GraphNode& layer) {
    return layer.inputs.size() > 2 ? layer.inputs[2] : Array();
}

/// If a map only multiplies and shifts its input number `input`, the program that leaves out the shifts.
std::optional<Attributes> without_shifts(const GraphNode& map, std::size_t input, Axes& used) {
    std::vector<Instruction> steps = decode_program(map.attributes.integers("program"));
    // For each step that depends on the input, the one that gives its value without shifts.
    std::vector<std::int64_t> unshifted(steps.size(), -1);
    for (std::int64_t at = 0; at < std::ssize(steps); ++at) {
        Instruction& step = steps[at];
        const std::int64_t operands[] = {step.a, step.b, step.c};
        const auto count =
            std::count_if(operands, operands + step.arity(), [&](auto of) { return unshifted[of] >= 0; });
        const bool is_input = step.opcode == TENON_OP_INPUT && step.a == input;
        if (step.is_positional()) return std::nullopt;
        if (count == 0 && !is_input) continue;
        const bool shifts = step.opcode == TENON_OP_ADD || (step.opcode == TENON_OP_SUB && unshifted[step.a] >= 0);
        if (count > 1 || step.dtype != map.inputs[input].dtype() ||
            !(is_input || shifts || step.opcode == TENON_OP_MUL))
            return std::nullopt;
        unshifted[at] = at;
        if (is_input) continue;
        std::int64_t& operand = unshifted[step.a] >= 0 ? step.a : step.b;
        (shifts ? unshifted[at] : operand) = unshifted[operand];
    }
    Shape results = unshifted[map.attributes.integer("results")];
    if (results[0] < 0) return std::nullopt;
    const Shape words = encode_program(steps, results, used);
    return Attributes{{"program", words}, {"results", results}};
}

template <std::size_t arity, class Lambda>
bool computes(const GraphNode& map, Lambda /*formula*/) {
    const Attributes& wanted = expression::formula_of<Lambda, arity>.program(map.outputs[0].dtype()).attributes;
    return map.attributes.integers("program") == wanted.integers("program") &&
           map.attributes.integers("results") == wanted.integers("results");
}

/// Goes through the nodes in order. A layer moves down to the place of each map that it takes in.
class Rewriter {
public:
    Rewriter(Graph& graph, const ConstantInputs& inputs, bool is_traced)
        : graph_(graph),
          constant_(find_constant(graph, inputs)),
          added_(graph.nodes.size()),
          last_read_(graph.buffers.size()) {
        std::size_t weight_bytes = 0;
        for (std::size_t number = 0; number < inputs.size(); ++number)
            weight_bytes += inputs[number] ? graph.buffers[number].stand_in->bytes() : 0;
        copies_matrices_ = weight_bytes <= most_weight_bytes_to_copy_matrices;
        copies_for_rows_ = is_traced && weight_bytes <= most_traced_weight_bytes;
        budget_ = std::max(least_budget, static_cast<std::size_t>(budget_share * static_cast<double>(weight_bytes)));
        for (std::size_t at = 0; at < graph.nodes.size(); ++at)
            for_each_buffer(graph.nodes[at].inputs, [&](std::size_t number) { last_read_[number] = at; });
    }

    void run() {
        std::vector<GraphNode> rewritten;
        for (std::size_t at = 0; at < graph_.nodes.size(); ++at) {
            GraphNode& node = graph_.nodes[at];
            const bool is_folded = has_constant_weight(node) && fold(at);
            if (!is_folded && has_constant_weight(node)) pack(at);
            std::ranges::move(added_[at], std::back_inserter(rewritten));
            if (is_folded || (node.op == &packed_layer_op && take_in_ending(at))) continue;
            rewritten.push_back(std::move(node));
        }
        graph_.nodes = std::move(rewritten);
    }

private:
    /// The only reader of a layer's result, in the result's shape.
    struct Follower {
        std::size_t place;
        GraphNode map;
        /// Which input the result is.
        std::size_t input;
    };

    bool is_constant(const Array& array) const { return !array.storage() || constant_[number_of(array)]; }

    bool is_worth_a_copy(const GraphNode& linear) const {
        const Array& x = linear.inputs[0];
        return copies_matrices_ ||
               (copies_for_rows_ && x.device().is_cpu() && x.shape()[0] >= least_rows && x.shape()[0] <= most_rows);
    }

    bool has_constant_weight(const GraphNode& node) const {
        return ((is_linear(node) && is_worth_a_copy(node)) || node.op == &convolution_ops.forward) &&
               is_floating(node.inputs[1].dtype()) && is_constant(node.inputs[1]) && !is_constant(node.inputs[0]);
    }

    /// Nothing unless the layer could write that map's output itself, in the map's place.
    std::optional<Follower> follower_of(std::size_t at) const {
        const std::vector<GraphNode>& nodes = graph_.nodes;
        const GraphNode& layer = nodes[at];
        const Array& result = layer.outputs[0];
        const auto reads_result = [&](const GraphNode& node) { return share_a_buffer(node.inputs, layer.outputs); };
        auto next = nodes.begin() + static_cast<std::ptrdiff_t>(at) + 1;
        const auto stop = next + std::min(reach, nodes.end() - next);
        for (; next != stop; ++next) {
            if (share_a_buffer(next->outputs, layer.inputs)) return std::nullopt;
            if (reads_result(*next)) break;
            if (share_a_buffer(next->outputs, layer.outputs)) return std::nullopt;
        }
        if (next == stop || next->op != &base::map_op || next->outputs.size() != 1 || !graph_.is_temporary(result))
            return std::nullopt;
        const auto is_result = [&](const Array& input) { return input.storage() == result.storage(); };
        const auto link = std::ranges::find_if(next->inputs, is_result);
        std::optional<GraphNode> map = reshape_map(*next, *link, result);
        if (!map || std::ranges::count_if(map->inputs, is_result) > 1 || !is_laid_out_alike(map->outputs[0], result))
            return std::nullopt;
        const bool is_read_later = last_read_[number_of(result)] > static_cast<std::size_t>(next - nodes.begin());
        if (is_read_later && !is_same_view(map->outputs[0], result)) return std::nullopt;
        return Follower{static_cast<std::size_t>(next - nodes.begin()), std::move(*map),
                        static_cast<std::size_t>(link - next->inputs.begin())};
    }

    static bool is_laid_out_alike(const Array& a, const Array& b) {
        return a.storage() && a.dtype() == b.dtype() && a.layout().addresses_like(b.layout());
    }

    /// A temporary for something that is computed from `weight`.
    Array add_constant(LayoutPtr layout, const Array& weight) {
        constant_.push_back(true);
        return graph_.add_temporary(std::move(layout), weight.device());
    }

    /// The follower's inputs with `value` for the layer's result, and the others along axis 0 of that rank.
    static std::vector<Array> along_filters(const Follower& follower, const Array& value, std::int64_t rank) {
        std::vector<Array> inputs = follower.map.inputs;
        for (Array& input : inputs) {
            if (input.storage())
                input = input.view(along_axis(rank, 0, input.shape()[1]), Strides::filled(rank, input.strides()[1]));
        }
        inputs[follower.input] = value;
        return inputs;
    }

    bool has_constant_channel_operands(const Follower& follower) const {
        return std::ranges::all_of(follower.map.inputs, [&](const Array& input) {
            if (!input.storage() || &input == &follower.map.inputs[follower.input]) return true;
            const Array distinct = without_repeats(input);
            return is_constant(input) && distinct.numel() == distinct.shape()[1];
        });
    }

    /// 16-bit weights are left alone, since they would be rounded a second time.
    bool fold(std::size_t at) {
        GraphNode layer = graph_.nodes[at];
        const Array weight = turned(layer, layer.inputs[1]), bias = bias_of(layer);
        if (weight.dtype() != compute_type(weight.dtype()) || !is_constant(bias) || bytes_of(weight) > budget_)
            return false;
        const std::optional<Follower> follower = follower_of(at);
        if (!follower || !has_constant_channel_operands(*follower)) return false;
        Axes used;
        const std::optional<Attributes> scaling = without_shifts(follower->map, follower->input, used);
        if (!scaling) return false;

        const std::vector<Array> operands = along_filters(*follower, weight, weight.layout().rank());
        GraphNode scale{&base::map_op, *scaling, {}, {}};
        for (const std::int64_t input : used) scale.inputs.push_back(operands[input]);
        // A mere number or shift is not worth a copy of the weight.
        if (std::ranges::count_if(scale.inputs, std::not_fn(&Array::is_immediate)) < 2) return false;
        scale.outputs = {add_constant(Layout::ordered_like(weight.dtype(), weight.shape(), weight.layout()), weight)};
        GraphNode shift = follower->map;
        shift.inputs = along_filters(*follower, bias.defined() ? bias : Array::immediate(0.0), 1);
        shift.outputs = {add_constant(Layout::contiguous(weight.dtype(), weight.shape()[0]), weight)};

        layer.inputs = {layer.inputs[0], turned(layer, scale.outputs[0]), shift.outputs[0]};
        layer.outputs = follower->map.outputs;
        if (is_linear(layer)) layer.op = &matmul_bias_op();
        // As where no kernel takes a bias. A second folding would need a third copy.
        if (kernel_for(layer) == nullptr || foldings_.contains(weight.storage().get())) return false;
        budget_ -= bytes_of(weight);
        GraphNode factors{&base::map_op, *scaling};
        const std::vector<Array> vectors = along_filters(*follower, Array::immediate(1.0), 1);
        for (const std::int64_t input : used) factors.inputs.push_back(vectors[input]);
        foldings_[scale.outputs[0].storage().get()] = {weight, std::move(factors)};
        added_[follower->place] = {std::move(scale), std::move(shift)};
        graph_.nodes[follower->place] = std::move(layer);
        return true;
    }

    /// The plugin whose kernel would run the node, if any.
    static std::string plugin_of(const GraphNode& node) {
        const Kernel* kernel = kernel_for(node);
        return kernel != nullptr ? kernel->info.plugin : "";
    }

    static std::size_t bytes_of(const Array& array) { return array.numel() * size_of(array.dtype()); }

    void pack(std::size_t at) {
        GraphNode& layer = graph_.nodes[at];
        const Array x = layer.inputs[0], weight = turned(layer, layer.inputs[1]);
        const Dispatch how = Dispatch::on(Backend::on(x.device()));
        if (how.backend->candidates(pack_weight_op.name).empty() || !x.layout().is_channels_last() ||
            !layer.outputs[0].layout().is_channels_last())
            return;

        // A folded weight need not be kept beside its packing, where the kernel knows of `scale`.
        const std::string plugin = plugin_of(layer);
        const auto folding =
            Registry::instance().is_built_in(plugin) ? foldings_.find(weight.storage().get()) : foldings_.end();
        const std::size_t available = budget_ + (folding != foldings_.end() ? bytes_of(weight) : 0);

        // Winograd's method is otherwise reached only by timing, so what turns that off has to turn it off here.
        for (const bool winograd : {how.tunes, false}) {
            const Attributes attributes = layer.attributes.with({"winograd", winograd});
            GraphNode packing{&pack_weight_op, attributes.with({"shape", x.shape()}), {weight}};
            const LayoutPtr packed = plan_for(packing)->outputs()[0];
            if (!packed || plugin_of(packing) != plugin || packed->extent_bytes() > available) continue;
            budget_ = available - packed->extent_bytes();
            packing.outputs = {add_constant(packed, weight)};
            layer = {&packed_layer_op,
                     attributes.with({"relu", 0}),
                     {x, weight, bias_of(layer), Array(), packing.outputs[0]},
                     layer.outputs};
            added_[at].push_back(std::move(packing));
            if (folding == foldings_.end()) return;
            auto& [unfolded, factors] = folding->second;
            factors.outputs = {add_constant(Layout::contiguous(weight.dtype(), weight.shape()[0]), weight)};
            layer.inputs[1] = unfolded;
            layer.inputs.push_back(factors.outputs[0]);
            added_[at].push_back(factors);
            return;
        }
    }

    bool take_in_ending(std::size_t at) {
        GraphNode layer = graph_.nodes[at];
        const std::optional<Follower> follower = follower_of(at);
        if (!follower || layer.attributes.integer("relu") != 0) return false;
        const GraphNode& map = follower->map;
        if (computes<1>(map, [](Value x) { return maximum(x, 0); })) {
            layer.attributes = layer.attributes.with({"relu", 1});
        } else if (!layer.inputs[3].defined() && computes<2>(map, [](Value x, Value y) { return x + y; })) {
            layer.inputs[3] = map.inputs[1 - follower->input];
            if (!is_laid_out_alike(layer.inputs[3], map.outputs[0]) || share_a_buffer(layer.inputs, map.outputs))
                return false;
        } else {
            return false;
        }
        layer.outputs = map.outputs;
        graph_.nodes[follower->place] = std::move(layer);
        return true;
    }

    Graph& graph_;
    std::vector<bool> constant_;
    /// For each node, the new ones that go before it.
    std::vector<std::vector<GraphNode>> added_;

    /// By buffer, as the nodes stood at first.
    std::vector<std::size_t> last_read_;

    /// For each folded weight, the one that it came from, and the map that would give each filter's factor.
    std::unordered_map<const Storage*, std::pair<Array, GraphNode>> foldings_;

    /// The bytes that further copies may take.
    std::size_t budget_ = 0;
    bool copies_matrices_ = false;
    bool copies_for_rows_ = false;
};

}  // namespace

void rewrite_layers(Graph& graph, const ConstantInputs& inputs) {
    Rewriter(graph, inputs, false).run();
}

void rewrite_traced_layers(Graph& graph, const ConstantInputs& inputs) {
    Rewriter(graph, inputs, true).run();
}

}  // namespace tenon::internal
