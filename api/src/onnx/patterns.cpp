// Finds layers that an exporter has spelled out. Shapes are not known yet, so the node that takes their place keeps the
// original ones, and runs those if its operands turn out not to suit it.
#include <cmath>
#include <numbers>

#include "graph.hpp"
#include "operators/layers.hpp"

namespace tenon::onnx {
namespace {

/// What is known of a graph's slots.
struct Facts {
    const Values& constants;
    std::vector<int> reads;
    std::vector<bool> is_known;
    /// Within the graph that is being searched.
    std::vector<Node*> makers;
};

/// One attempt at a pattern, which goes backwards from its last node. Each function gives `no_slot` if it fails, and
/// fails if it is given that.
class Match {
public:
    explicit Match(const Facts& facts) : facts_(facts) {}

    /// The node that makes `slot`, if it is such a one.
    const Node* take(Slot slot, std::string_view op) {
        Node* node = slot != no_slot ? facts_.makers[slot] : nullptr;
        if (node == nullptr || node->op != find_operator(op) || node->outputs[0] != slot) return nullptr;
        if (std::ranges::count(taken_, node) == 0) taken_.push_back(node);
        return node;
    }

    Slot operand(Slot slot, std::string_view op) {
        const Node* node = take(slot, op);
        return node != nullptr ? node->input(0) : no_slot;
    }

    /// The operands of a binary node, of which the second passes `test`. They may change places in a sum or a product.
    template <class Test>
    std::pair<Slot, Slot> operands(Slot slot, std::string_view op, const Test& test) {
        const std::size_t before = taken_.size();
        const Node* node = take(slot, op);
        const std::size_t after = taken_.size();
        const int orders = node == nullptr || node->inputs.size() != 2 ? 0 : op == "Add" || op == "Mul" ? 2 : 1;
        for (int first = 0; first < orders; ++first) {
            const Slot second = node->inputs[1 - first];
            if (second != no_slot && test(second)) return {node->inputs[first], second};
            taken_.resize(after);
        }
        taken_.resize(before);
        return {no_slot, no_slot};
    }

    /// `slot = op(result, number)`.
    Slot with_number(Slot slot, std::string_view op, double number) {
        return operands(slot, op, [&](Slot each) { return is_number(each, number); }).first;
    }

    /// Moves `slot` to the other operand if one passes `test`, and returns that one.
    template <class Test>
    Slot peel(Slot& slot, std::string_view op, const Test& test) {
        const auto [rest, peeled] = operands(slot, op, test);
        if (peeled != no_slot) slot = rest;
        return peeled;
    }

    bool is_number(Slot slot, double number, std::int64_t most_axes = 0) const {
        const Known* known = slot != no_slot ? facts_.constants[slot].known.get() : nullptr;
        return known != nullptr && known->values().dim() <= most_axes && known->values().numel() == 1 &&
               std::abs(known->reals()[0] - number) <= 1e-7 * number;
    }

    bool is_known(Slot slot) const { return facts_.is_known[slot]; }
    bool is_made(Slot slot) const { return facts_.makers[slot] != nullptr; }
    bool is_made_by(Slot slot, std::string_view op) const {
        return is_made(slot) && facts_.makers[slot]->op == find_operator(op);
    }

    /// What is averaged over the last axis, which stays.
    Slot mean_of(Slot slot) {
        const Node* node = take(slot, "ReduceMean");
        if (node == nullptr) return no_slot;
        const Attribute *axes = node->attribute("axes"), *keeps = node->attribute("keepdims");
        const Known* given = node->input(1) != no_slot ? facts_.constants[node->input(1)].known.get() : nullptr;
        const Shape all = given != nullptr  ? given->integers()
                          : axes != nullptr ? Shape(axes->message->integers)
                                            : Shape();
        const bool keeps_axis = keeps == nullptr || Shape(keeps->message->integers) == Shape(1);
        return all == Shape(-1) && keeps_axis ? node->input(0) : no_slot;
    }

    /// Replaces the nodes, unless something else reads what passes between them.
    void replace(const Operator& op, std::vector<Slot> inputs, const Node* settings = nullptr) {
        std::ranges::sort(taken_);
        for (const Node* node : std::span(taken_).first(taken_.size() - 1)) {
            std::ptrdiff_t reads = 0;
            for (const Node* reader : taken_) reads += std::ranges::count(reader->inputs, node->outputs[0]);
            if (reads != facts_.reads[node->outputs[0]] || std::ranges::count(inputs, node->outputs[0]) > 0) return;
        }
        Node& last = *taken_.back();
        if (settings == nullptr) settings = &last;
        Node fused{&op, last.label, settings->version, settings->attributes, std::move(inputs), {last.outputs[0]}};
        Graph& spelled_out = fused.graphs.emplace_back(Graph{.outputs = fused.outputs});
        for (Node* node : taken_) spelled_out.nodes.push_back(std::exchange(*node, {}));
        last = std::move(fused);
    }

private:
    const Facts& facts_;
    std::vector<Node*> taken_;
};

void match_attention(Match match, Slot result) {
    const auto is_known = [&](Slot slot) { return match.is_known(slot); };
    const Node* last = match.take(result, "MatMul");
    if (last == nullptr) return;
    Slot weights = last->input(0);
    if (const Node* guard = match.take(weights, "Where")) {
        weights = guard->input(2);
        if (match.operand(guard->input(0), "IsNaN") != weights || !match.is_number(guard->input(1), 0, 1)) return;
    }
    const Node* softmax = match.take(weights, "Softmax");
    if (softmax == nullptr) return;

    Slot scores = softmax->input(0), mask = no_slot;
    const auto is_scaled_product = [&](Slot slot) {
        Match trial = match;
        trial.peel(slot, "Div", is_known);
        trial.peel(slot, "Mul", is_known);
        return trial.is_made_by(slot, "MatMul");
    };
    if (const auto [other, product] = match.operands(scores, "Add", is_scaled_product); product != no_slot) {
        mask = other;
        scores = product;
    }
    const Slot divisor = match.peel(scores, "Div", is_known), factor = match.peel(scores, "Mul", is_known);
    const Node* product = match.take(scores, "MatMul");
    if (product == nullptr) return;
    Slot query = product->input(0), key = product->input(1);
    const Slot query_factor = match.peel(query, "Mul", is_known), key_factor = match.peel(key, "Mul", is_known);
    match.replace(attention_layer, {query, key, last->input(1), mask, divisor, factor, query_factor, key_factor},
                  softmax);
}

void match_layer_norm(Match match, Slot result) {
    const auto is_stored = [&](Slot slot) { return !match.is_made(slot); };
    const Slot bias = match.peel(result, "Add", is_stored), weight = match.peel(result, "Mul", is_stored);
    const Node* quotient = match.take(result, "Div");
    if (quotient == nullptr) return;
    const Slot centred = quotient->input(0);
    const auto [variance, eps] = match.operands(match.operand(quotient->input(1), "Sqrt"), "Add",
                                                [&](Slot slot) { return match.is_known(slot); });
    const Node* difference = match.take(centred, "Sub");
    if (difference == nullptr || match.with_number(match.mean_of(variance), "Pow", 2) != centred) return;
    const Slot x = match.mean_of(difference->input(1));
    if (x != no_slot && x == difference->input(0)) match.replace(layer_norm_layer, {x, weight, bias, eps});
}

void match_gelu(Match match, Slot result) {
    Slot x = no_slot;
    const auto is_gate = [&](Slot slot) {
        const Slot scaled = match.operand(match.with_number(slot, "Add", 1), "Erf");
        x = match.with_number(scaled, "Div", std::numbers::sqrt2);
        if (x == no_slot) x = match.with_number(scaled, "Mul", 1 / std::numbers::sqrt2);
        return x != no_slot;
    };
    // The half may go with the product, with the gate or with x.
    const Slot unhalved = match.with_number(result, "Mul", 0.5);
    Slot other = no_slot;
    if (unhalved != no_slot) {
        other = match.operands(unhalved, "Mul", is_gate).first;
    } else {
        other = match.operands(result, "Mul", [&](Slot slot) { return is_gate(match.with_number(slot, "Mul", 0.5)); })
                    .first;
        if (other == no_slot) other = match.with_number(match.operands(result, "Mul", is_gate).first, "Mul", 0.5);
    }
    if (other != no_slot && other == x) match.replace(gelu_layer, {x});
}

void match_silu(Match match, Slot result) {
    const auto [x, gate] = match.operands(result, "Mul", [&](Slot slot) { return match.is_made_by(slot, "Sigmoid"); });
    if (x != no_slot && match.operand(gate, "Sigmoid") == x) match.replace(silu_layer, {x});
}

void match_linear(Match match, Slot result) {
    const Slot bias = match.peel(result, "Add", [&](Slot slot) { return !match.is_made(slot); });
    const Node* product = match.take(result, "MatMul");
    if (bias != no_slot && product != nullptr)
        match.replace(linear_layer, {product->input(0), product->input(1), bias});
}

void fuse_in(Graph& graph, Facts& facts) {
    for (Node& node : graph.nodes) {
        for (Graph& inner : node.graphs) fuse_in(inner, facts);
    }
    std::vector<Slot> results;
    for (Node& node : graph.nodes) {
        for (const Slot slot : node.outputs) {
            if (slot != no_slot) facts.makers[results.emplace_back(slot)] = &node;
        }
    }
    for (const auto pattern : {match_attention, match_layer_norm, match_gelu, match_silu, match_linear}) {
        for (auto slot = results.rbegin(); slot != results.rend(); ++slot) pattern(Match(facts), *slot);
    }
    for (const Slot slot : results) facts.makers[slot] = nullptr;
    std::erase_if(graph.nodes, [](const Node& node) { return node.op == nullptr; });
}

}  // namespace

void fuse_patterns(BoundModel& model) {
    const std::size_t count = model.constants.size();
    Facts facts{model.constants, std::vector<int>(count), std::vector<bool>(count), std::vector<Node*>(count)};
    for (std::size_t slot = 0; slot < count; ++slot) facts.is_known[slot] = model.constants[slot].known != nullptr;
    for (const Slot slot : model.graph.outputs) ++facts.reads[slot];
    for (const Node& node : model.graph.nodes) for_each_read(node, [&](Slot slot) { ++facts.reads[slot]; });
    for_each_node(model.graph, [&](const Node& node) {
        const bool is_known =
            node.graphs.empty() && has_known_inputs(node, [&](Slot slot) -> bool { return facts.is_known[slot]; });
        for (const Slot slot : node.outputs) {
            if (slot != no_slot) facts.is_known[slot] = is_known;
        }
    });
    fuse_in(model.graph, facts);
}

}  // namespace tenon::onnx
