// Recurrent layers. Those that PyTorch also has run as Tenon's own, and the others step by step.
#include "operators.hpp"

namespace tenon::onnx {
namespace {

enum { weight_input = 1, recurrence_input, bias_input, lengths_input, h_input, c_input, peephole_input };

/// By the number of gates.
enum Kind { plain = 1, gated = 3, long_memory = 4 };

class Layer {
public:
    Layer(const OnnxNode& node, Kind kind)
        : node_(node),
          kind_(kind),
          is_batch_first_(node.integer("layout", 0) != 0),
          x_(by_time(node.input(0))),
          direction_(choice(node, "direction", {"forward", "reverse", "bidirectional"})),
          count_(direction_ == 2 ? 2 : 1),
          hidden_(node.input(recurrence_input).size(2)),
          activations_(node.texts("activations")) {
        for (Int side = 0; side < count_; ++side) {
            if (kind != plain) defaults_.emplace_back("Sigmoid");
            defaults_.resize(defaults_.size() + (kind == long_memory ? 2 : 1), "Tanh");
        }
        if (activations_.empty()) activations_ = defaults_;
        if (activations_.size() < defaults_.size()) fail("it needs ", defaults_.size(), " activations");
        if (node.has("activation_alpha") || node.has("activation_beta") || node.integer("input_forget", 0) != 0)
            lack("activations with parameters, and coupled gates");
    }

    Results run() const {
        const bool is_pytorchs = direction_ != 1 && activations_ == defaults_ && !node_.has("clip") &&
                                 !node_.has_input(peephole_input) &&
                                 (kind_ != gated || node_.integer("linear_before_reset", 0) != 0);
        const Tensors all = is_pytorchs ? run_whole() : run_in_steps();
        return {is_batch_first_ ? all[0].movedim(2, 0) : all[0], by_time(all[1]),
                all[2].defined() ? by_time(all[2]) : Tensor()};
    }

private:
    Tensor by_time(const Tensor& x) const { return is_batch_first_ ? x.transpose(0, 1) : x; }

    Tensor state(std::size_t input) const {
        return node_.has_input(input) ? by_time(node_.input(input)) : zeros({count_, x_.size(1), hidden_}, like(x_));
    }

    /// One direction's two weights and two biases, with their gates in PyTorch's order.
    Tensors parameters(Int side) const {
        const Tensor biases = node_.has_input(bias_input) ? node_.input(bias_input).select(0, side)
                                                          : zeros(2 * hidden_ * kind_, like(x_));
        Tensors all{node_.input(weight_input)[side], node_.input(recurrence_input)[side],
                    biases.slice(0, 0, hidden_ * kind_), biases.slice(0, hidden_ * kind_)};
        for (Tensor& each : all) {
            const Tensors gates = split(each, Shape::filled(kind_, hidden_));
            if (kind_ == gated) each = cat({gates[1], gates[0], gates[2]});
            if (kind_ == long_memory) each = cat({gates[0], gates[2], gates[3], gates[1]});
        }
        return all;
    }

    Tensors run_whole() const {
        Tensors weights;
        for (Int side = 0; side < count_; ++side) std::ranges::copy(parameters(side), std::back_inserter(weights));
        const RecurrentFuncOptions options{.bidirectional = count_ == 2,
                                           .lengths = node_.optional_input(lengths_input)};
        const auto by_side = [&](const Tensor& y) {
            return y.reshape({y.size(0), y.size(1), count_, hidden_}).transpose(1, 2);
        };
        if (kind_ == long_memory) {
            const auto [y, last] = lstm(x_, {state(h_input), state(c_input)}, weights, options);
            return {by_side(y), last.h, last.c};
        }
        const auto [y, last] = (kind_ == gated ? gru : rnn_tanh)(x_, state(h_input), weights, options);
        return {by_side(y), last, {}};
    }

    Tensor activate(Int side, Int which, const Tensor& given) const {
        const std::string& name = activations_[side * std::ssize(defaults_) / count_ + which];
        const Tensor x = node_.has("clip") && which < 2 ? clamp(given, -node_.real("clip"), node_.real("clip")) : given;
        if (name == "Sigmoid") return sigmoid(x);
        if (name == "Tanh") return tanh(x);
        if (name == "Relu") return relu(x);
        if (name == "HardSigmoid") return hardtanh(x * 0.2 + 0.5, 0, 1);
        lack("the activation ", name, " in a recurrent layer");
    }

    /// `input` is this step's product with the first weight.
    LSTMState step(Int side, const Tensors& weights, const Tensor& input, const LSTMState& last) const {
        const Tensor carried = linear(last.h, weights[1], weights[3]);
        const Tensors sums = chunk(input + carried, kind_, 1);
        if (kind_ == plain) return {activate(side, 0, sums[0]), last.c};
        if (kind_ == gated) {
            const Tensor reset = activate(side, 0, sums[0]);
            const Tensor kept =
                node_.integer("linear_before_reset", 0) != 0
                    ? reset * carried.slice(1, 2 * hidden_)
                    : linear(reset * last.h, weights[1].slice(0, 2 * hidden_), weights[3].slice(0, 2 * hidden_));
            return {lerp(activate(side, 1, input.slice(1, 2 * hidden_) + kept), last.h, activate(side, 0, sums[1])),
                    last.c};
        }
        const auto gate = [&](Int which, Int peephole, const Tensor& c) {
            if (!node_.has_input(peephole_input)) return activate(side, 0, sums[which]);
            return activate(side, 0,
                            sums[which] + c * node_.input(peephole_input)[side].narrow(0, peephole * hidden_, hidden_));
        };
        const Tensor c = gate(1, 2, last.c) * last.c + gate(0, 0, last.c) * activate(side, 1, sums[2]);
        return {gate(3, 1, c) * activate(side, 2, c), c};
    }

    Tensors run_in_steps() const {
        const Int steps = x_.size(0);
        const Tensor lengths =
            node_.has_input(lengths_input) ? node_.input(lengths_input) : full(1, steps, {.device = x_.device()});
        Tensors outputs, hs, cs;
        for (Int side = 0; side < count_; ++side) {
            const Tensors weights = parameters(side), inputs = unbind(linear(x_, weights[0], weights[2]));
            LSTMState now{state(h_input)[side], state(c_input)[side]};
            Tensors ys(steps);
            for (Int turn = 0; turn < steps; ++turn) {
                const Int at = direction_ == 1 || side == 1 ? steps - 1 - turn : turn;
                const LSTMState next = step(side, weights, inputs[at], now);
                const Tensor is_live = (lengths > at).unsqueeze(1);
                now = {where(is_live, next.h, now.h), where(is_live, next.c, now.c)};
                ys[at] = where(is_live, next.h, 0);
            }
            outputs.push_back(stack(ys));
            hs.push_back(now.h);
            cs.push_back(now.c);
        }
        return {stack(outputs, 1), stack(hs), stack(cs)};
    }

    const OnnxNode& node_;
    Kind kind_;
    bool is_batch_first_;
    Tensor x_;
    Int direction_;
    /// Of the directions.
    Int count_;
    Int hidden_;
    std::vector<std::string> activations_;
    std::vector<std::string> defaults_;
};

template <Kind kind>
Results recurrent(const OnnxNode& node) {
    return Layer(node, kind).run();
}

constexpr Operator rows[] = {
    {"GRU", 7, recurrent<gated>, {.settings = {h_input}}},
    {"LSTM", 7, recurrent<long_memory>, {.settings = {h_input, c_input}}},
    {"RNN", 7, recurrent<plain>, {.settings = {h_input}}},
};

}  // namespace

const Family recurrent_operators = rows;

}  // namespace tenon::onnx
