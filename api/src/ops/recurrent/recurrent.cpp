// Stacks of recurrent layers, each of which is one composite, and single cells, which are made of ordinary ops.
#include <tenon/autograd.hpp>
#include <tenon/ops.hpp>
#include <tenon/ops/recurrent.hpp>
#include <tenon/pointwise.hpp>

#include "ops/along_axis.hpp"
#include "ops/composite.hpp"
#include "recurrent_layer.hpp"
#include "tensor/axes.hpp"
#include "tensor/promotion.hpp"

namespace tenon {
namespace {

using namespace internal;
using namespace internal::recurrent;

/// One layer, given the inputs of the forward op. Gives y, the hidden state and an LSTM's cell state.
Tensors run_layer(const char* name, Cell cell, const Tensors& operands) {
    const std::vector<TensorRef> inputs(operands.begin(), operands.end());
    Tensors results = run_forward(operands, cell, needs_recording(inputs));

    Tensors kept = operands;
    kept.insert(kept.end(), results.begin(), results.end());
    const std::vector<TensorRef> saved(kept.begin(), kept.end());
    results.resize(cell == Cell::lstm ? 3 : 2);
    return record(results, {.name = name, .inputs = inputs, .saved = saved, .once_differentiable = true},
                  [cell, saved_count = saved.size()](const Saved& saved, List<Tensor> incoming) {
                      Tensors all(reserve_in);
                      for (std::size_t at = 0; at < y_grad_in; ++at) all[at] = saved[at];
                      for (std::size_t at = 0; at < incoming.size(); ++at)
                          all[y_grad_in + at] = incoming[at].contiguous();
                      for (std::size_t at = y_grad_in; at < saved_count; ++at) all.push_back(saved[at]);
                      Grads grads;
                      grads.append(run_backward(all, cell));
                      return grads;
                  });
}

/// Checks the weights that meet `input`, and gives the size of the hidden state.
std::int64_t checked_hidden_size(Cell cell, const Tensor& input, const Tensor& first, const Tensor& second) {
    if (second.dim() != 2 || second.size(1) < 1 || second.size(0) != gate_count(cell) * second.size(1))
        fail("w_hh must be [", gate_count(cell), " * hidden, hidden], but is ", second.shape());
    if (first.dim() != 2 || first.size(0) != second.size(0))
        fail("w_ih ", first.shape(), " and w_hh ", second.shape(), " need the same number of rows");
    if (first.size(1) != input.size(-1))
        fail("input ", input.shape(), " has ", input.size(-1), " features, but w_ih ", first.shape(), " takes ",
             first.size(1));
    return second.size(1);
}

/// `given`, or zeros if that is left out.
Tensor checked_state(const char* role, const Tensor& given, const Tensor& input, const Shape& shape) {
    if (!given.defined()) return zeros(shape, {.dtype = input.dtype(), .device = input.device()});
    if (given.shape() != shape)
        fail("for input ", input.shape(), " the ", role, " must be ", shape, ", but is ", given.shape());
    return given;
}

void require_whole_or_none(const char* name, const LSTMState& state) {
    if (state.h.defined() != state.c.defined()) fail(name, ": the state needs both h and c, or neither");
}

/// As i64 on the device of `x`, which is `[T, N, features]`.
Tensor checked_lengths(const Tensor& given, const Tensor& x) {
    if (!given.defined()) return given;
    const std::int64_t steps = x.size(0);
    if (!internal::is_index_type(given.dtype()) || given.dim() > 1 || given.numel() != x.size(1))
        fail("the lengths must be integers of shape [", x.size(1), "], but are ", given.array().layout());
    const Tensor lengths = as_index(given).reshape(given.numel());
    if (!can_read_at_once(lengths)) {
        // Reading the values would wait for them, but looking each one up in 0, 1... T reports a bad one when it runs.
        return index_select(arange(steps + 1, {.device = x.device()}), 0, lengths.to(x.device()));
    }
    for (const std::int64_t length : lengths.to_vector<std::int64_t>()) {
        if (length < 0 || length > steps) fail("a length is ", length, ", but the input has ", steps, " steps");
    }
    return lengths.to(x.device()).contiguous();
}

std::size_t params_per_direction(const RecurrentFuncOptions& options) {
    return (options.has_biases ? 4 : 2) + (options.has_projections ? 1 : 0);
}

void check_stack(const Tensor& input, const Tensors& params, const RecurrentFuncOptions& options) {
    if (input.dim() != 2 && input.dim() != 3) {
        fail("the input must be ", options.batch_first ? "[N, T, features]" : "[T, N, features]",
             " or [T, features], but has shape ", input.shape());
    }
    if (input.size(input.dim() == 3 && options.batch_first ? 1 : 0) == 0)
        fail("input ", input.shape(), " has no steps");
    if (!(options.dropout >= 0 && options.dropout <= 1)) fail("dropout must be in [0, 1], but is ", options.dropout);
    if (options.num_layers < 1) fail("num_layers is ", options.num_layers);
    const std::size_t per_layer = (options.bidirectional ? 2 : 1) * params_per_direction(options);
    if (params.size() % per_layer != 0 || params.size() / per_layer != static_cast<std::size_t>(options.num_layers))
        fail("num_layers=", options.num_layers, " needs ", per_layer, " params for each, but there are ",
             params.size());
}

template <class T>
T sigmoid_slope(const T& x) {
    const T y = sigmoid(x);
    return y * (1 - y);
}

template <class T>
T tanh_slope(const T& x) {
    const T y = tanh(x);
    return 1 - y * y;
}

LSTMState lstm_update(const Tensor& sums, const Tensor& previous) {
    const Tensors gates = chunk(sums, 4, -1);
    const Tensor c = pointwise(
        "lstm_cell", result_type({sums, previous}), {gates[0], gates[1], gates[2], previous},
        [](Value i, Value f, Value g, Value old) { return sigmoid(f) * old + sigmoid(i) * tanh(g); },
        [](auto grad, auto, auto i, auto, auto g, auto) { return grad * tanh(g) * sigmoid_slope(i); },
        [](auto grad, auto, auto, auto f, auto, auto old) { return grad * old * sigmoid_slope(f); },
        [](auto grad, auto, auto i, auto, auto g, auto) { return grad * sigmoid(i) * tanh_slope(g); },
        [](auto grad, auto, auto, auto f, auto, auto) { return grad * sigmoid(f); });
    return {pointwise(
                "lstm_cell", c.dtype(), {gates[3], c}, [](Value o, Value cell) { return sigmoid(o) * tanh(cell); },
                [](auto grad, auto, auto o, auto cell) { return grad * tanh(cell) * sigmoid_slope(o); },
                [](auto grad, auto, auto o, auto cell) { return grad * sigmoid(o) * tanh_slope(cell); }),
            c};
}

/// The gradient of the sum inside a GRU's candidate.
template <class T>
T by_candidate(const T& grad, const T& r, const T& z, const T& a, const T& b) {
    return grad * (1 - sigmoid(z)) * tanh_slope(a + sigmoid(r) * b);
}

/// From the sums of the reset and the update gate, and the input's and the state's shares of the candidate's.
Tensor gru_update(const Tensor& reset, const Tensor& update, const Tensor& from_input, const Tensor& from_hidden,
                  const Tensor& previous) {
    return pointwise(
        "gru_cell", result_type({reset, previous}), {reset, update, from_input, from_hidden, previous},
        [](Value r, Value z, Value a, Value b, Value h) {
            const Value candidate = tanh(a + sigmoid(r) * b);
            return candidate + sigmoid(z) * (h - candidate);
        },
        [](auto grad, auto, auto r, auto z, auto a, auto b, auto) {
            return by_candidate(grad, r, z, a, b) * b * sigmoid_slope(r);
        },
        [](auto grad, auto, auto r, auto z, auto a, auto b, auto h) {
            return grad * (h - tanh(a + sigmoid(r) * b)) * sigmoid_slope(z);
        },
        [](auto grad, auto, auto r, auto z, auto a, auto b, auto) { return by_candidate(grad, r, z, a, b); },
        [](auto grad, auto, auto r, auto z, auto a, auto b, auto) {
            return by_candidate(grad, r, z, a, b) * sigmoid(r);
        },
        [](auto grad, auto, auto, auto z, auto, auto, auto) { return grad * sigmoid(z); });
}

/// One direction of an LSTM with projections, which no kernel takes, step by step. `h` and `c` become the final state.
Tensor run_projected(const Tensor& x, Tensor& h, Tensor& c, List<Tensor> params, const Tensor& lengths,
                     bool is_reversed) {
    const bool has_biases = params.size() > b_hh;
    const Tensor is_real =
        lengths.defined() ? (arange(x.size(0), {.device = x.device()}).unsqueeze(1) < lengths).unsqueeze(2) : Tensor();
    const Tensors sums = unbind(
        linear(is_real.defined() ? where(is_real, x, 0) : x, params[w_ih], has_biases ? params[b_ih] : Tensor()));
    Tensors outputs(sums.size());
    for (std::int64_t done = 0; done < x.size(0); ++done) {
        const std::int64_t step = is_reversed ? x.size(0) - 1 - done : done;
        const LSTMState next =
            lstm_update(sums[step] + linear(h, params[w_hh], has_biases ? params[b_hh] : Tensor()), c);
        const auto where_real = [&](const Tensor& a, const Operand& b) {
            return is_real.defined() ? where(is_real[step], a, b) : a;
        };
        const Tensor projected = linear(next.h, params[params.size() - 1]);
        outputs[step] = where_real(projected, 0);
        h = where_real(projected, h);
        c = where_real(next.c, c);
    }
    return stack(outputs);
}

/// As `run_layer`, for the `params` of all its directions.
Tensors run_projected_layer(const Tensors& operands, List<Tensor> params) {
    Tensors outputs, h = unbind(operands[h0_in]), c = unbind(operands[h0_in + 1]);
    const std::size_t count = params.size() / h.size();
    for (std::size_t at = 0; at < h.size(); ++at)
        outputs.push_back(
            run_projected(operands[x_in], h[at], c[at], params.part(at * count, count), operands[lengths_in], at == 1));
    return {cat(outputs, 2), stack(h), stack(c)};
}

/// `initial` is the hidden state and, for an LSTM, the cell state. Gives the output and then the final states.
Tensors run_stack(const char* name, Cell cell, const Tensor& given, Tensors initial, const Tensors& params,
                  const RecurrentFuncOptions& options) {
    check_stack(given, params, options);
    const bool is_batched = given.dim() == 3;
    const std::int64_t directions = options.bidirectional ? 2 : 1;
    const Tensor input = autocast_down(given);
    Tensor x = !is_batched ? input.unsqueeze(1) : options.batch_first ? input.transpose(0, 1) : input;

    const std::size_t count = params_per_direction(options);
    if (options.has_projections && (cell != Cell::lstm || params[count - 1].dim() != 2))
        fail("only an LSTM has projections, and each is a matrix");
    const Shape sizes = options.has_projections
                            ? params[count - 1].shape()
                            : Shape::filled(2, checked_hidden_size(cell, input, params[0], params[1]));
    for (std::size_t at = 0; at < initial.size(); ++at) {
        const Shape states{options.num_layers * directions, x.size(1), sizes[at]};
        initial[at] = checked_state(at == 0 ? "hidden state" : "cell state", autocast_down(initial[at]), input,
                                    is_batched ? states : Shape(states[0], states[2]));
        initial[at] = initial[at].reshape(states).contiguous();
    }

    Tensors operands(y_in);
    operands[lengths_in] = checked_lengths(options.lengths, x);
    std::vector<Tensors> finals(initial.size());
    for (std::int64_t layer = 0; layer < options.num_layers; ++layer) {
        operands[x_in] = (layer > 0 ? dropout(x, options.dropout, options.train) : x).contiguous();
        for (std::size_t at = 0; at < initial.size(); ++at)
            operands[h0_in + at] = narrow(initial[at], 0, layer * directions, directions);
        const List<Tensor> own = List<Tensor>(params).part(layer * directions * count, directions * count);
        for (std::size_t at = 0; at < own.size() && !options.has_projections; ++at)
            operands[parameter_at(static_cast<std::int64_t>(at / count), w_ih) + at % count] = autocast_down(own[at]);
        const Tensors results =
            options.has_projections ? run_projected_layer(operands, own) : run_layer(name, cell, operands);
        x = results[y_out];
        for (std::size_t at = 0; at < finals.size(); ++at) finals[at].push_back(results[hn_out + at]);
    }

    Tensors results{!is_batched ? x.squeeze(1) : options.batch_first ? x.transpose(0, 1) : x};
    for (const Tensors& layers : finals) results.push_back(is_batched ? cat(layers) : cat(layers).squeeze(1));
    return results;
}

Tensors named_stack(const char* name, Cell cell, const Tensor& input, const Tensors& initial, const Tensors& params,
                    const RecurrentFuncOptions& options) {
    require_floating(name, input);
    return named(name, [&] {
        const auto missing = std::find_if_not(params.begin(), params.end(), std::mem_fn(&Tensor::defined));
        if (missing != params.end()) fail("param ", missing - params.begin(), " is undefined");
        return run_stack(name, cell, input, initial, params, options);
    });
}

/// A cell's checked hidden state, and what the input and that state each add to the gates.
struct GateSums {
    GateSums(const char* name, Cell cell, const Tensor& input, const Tensor& hx, List<TensorRef> parameters) {
        require_floating(name, input);
        named(name, [&] {
            if (input.dim() != 1 && input.dim() != 2)
                fail("the input must be [N, features] or [features], but has shape ", input.shape());
            Shape shape = input.shape();
            shape.back() = checked_hidden_size(cell, input, *parameters[w_ih], *parameters[w_hh]);
            h = checked_state("hidden state", hx, input, shape);
            from_input = linear(input, *parameters[w_ih], *parameters[b_ih]);
            from_hidden = linear(h, *parameters[w_hh], *parameters[b_hh]);
        });
    }

    Tensor total() const { return from_input + from_hidden; }

    Tensor h;
    Tensor from_input;
    Tensor from_hidden;
};

}  // namespace

OutputAndState<Tensor> rnn_tanh(const Tensor& input, const Tensor& hx, const Tensors& params,
                                const RecurrentFuncOptions& options) {
    const Tensors results = named_stack("rnn_tanh", Cell::tanh, input, {hx}, params, options);
    return {results[0], results[1]};
}

OutputAndState<Tensor> rnn_relu(const Tensor& input, const Tensor& hx, const Tensors& params,
                                const RecurrentFuncOptions& options) {
    const Tensors results = named_stack("rnn_relu", Cell::relu, input, {hx}, params, options);
    return {results[0], results[1]};
}

OutputAndState<Tensor> gru(const Tensor& input, const Tensor& hx, const Tensors& params,
                           const RecurrentFuncOptions& options) {
    const Tensors results = named_stack("gru", Cell::gru, input, {hx}, params, options);
    return {results[0], results[1]};
}

OutputAndState<LSTMState> lstm(const Tensor& input, const LSTMState& hx, const Tensors& params,
                               const RecurrentFuncOptions& options) {
    require_whole_or_none("lstm", hx);
    const Tensors results = named_stack("lstm", Cell::lstm, input, {hx.h, hx.c}, params, options);
    return {results[0], {results[1], results[2]}};
}

Tensor rnn_tanh_cell(const Tensor& input, const Tensor& hx, const Tensor& w_ih, const Tensor& w_hh, const Tensor& b_ih,
                     const Tensor& b_hh) {
    return tanh(GateSums("rnn_tanh_cell", Cell::tanh, input, hx, {w_ih, w_hh, b_ih, b_hh}).total());
}

Tensor rnn_relu_cell(const Tensor& input, const Tensor& hx, const Tensor& w_ih, const Tensor& w_hh, const Tensor& b_ih,
                     const Tensor& b_hh) {
    return relu(GateSums("rnn_relu_cell", Cell::relu, input, hx, {w_ih, w_hh, b_ih, b_hh}).total());
}

Tensor gru_cell(const Tensor& input, const Tensor& hx, const Tensor& w_ih, const Tensor& w_hh, const Tensor& b_ih,
                const Tensor& b_hh) {
    const GateSums sums("gru_cell", Cell::gru, input, hx, {w_ih, w_hh, b_ih, b_hh});
    const std::int64_t size = sums.h.size(-1);
    const Tensors from_input = split(sums.from_input, 2 * size, -1),
                  from_hidden = split(sums.from_hidden, 2 * size, -1);
    const Tensors gates = chunk(from_input[0] + from_hidden[0], 2, -1);
    return gru_update(gates[0], gates[1], from_input[1], from_hidden[1], sums.h);
}

LSTMState lstm_cell(const Tensor& input, const LSTMState& hx, const Tensor& w_ih, const Tensor& w_hh,
                    const Tensor& b_ih, const Tensor& b_hh) {
    require_whole_or_none("lstm_cell", hx);
    const GateSums sums("lstm_cell", Cell::lstm, input, hx.h, {w_ih, w_hh, b_ih, b_hh});
    return named("lstm_cell",
                 [&] { return lstm_update(sums.total(), checked_state("cell state", hx.c, input, sums.h.shape())); });
}

}  // namespace tenon
