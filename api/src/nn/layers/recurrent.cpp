#include <tenon/nn/recurrent.hpp>

#include "nn/initial_values.hpp"

namespace tenon::nn {
namespace {

/// w_ih, w_hh and, with `bias`, b_ih and b_hh, and any w_hr, all uniform within 1 / sqrt(hidden_size).
std::vector<Parameter> initial_parameters(const char* name, std::int64_t gates, std::int64_t input_size,
                                          std::int64_t hidden_size, bool bias, std::int64_t proj_size = 0) {
    if (input_size < 1 || hidden_size < 1)
        fail(name, ": input_size=", input_size, " and hidden_size=", hidden_size, " must be positive");
    return named(name, [&] {
        const std::int64_t rows = Shape(gates, hidden_size).numel();
        std::vector<Shape> shapes{{rows, input_size}, {rows, proj_size > 0 ? proj_size : hidden_size}};
        if (bias) shapes.insert(shapes.end(), 2, Shape(rows));
        if (proj_size > 0) shapes.emplace_back(proj_size, hidden_size);
        std::vector<Parameter> parameters;
        for (const Shape& shape : shapes) parameters.emplace_back(internal::initial_values(shape, hidden_size));
        return parameters;
    });
}

}  // namespace

RecurrentLayers::RecurrentLayers(const char* name, std::int64_t gates, std::int64_t input_size,
                                 std::int64_t hidden_size, const RecurrentOptions& options)
    : options_(options) {
    if (options.num_layers < 1) fail(name, ": num_layers is ", options.num_layers);
    if (!(options.dropout >= 0 && options.dropout <= 1))
        fail(name, ": dropout must be in [0, 1], but is ", options.dropout);
    const InitScope scope({options.dtype, options.device});
    if (options.proj_size != 0 && (gates != 4 || options.proj_size < 0 || options.proj_size >= hidden_size))
        fail(name, ": proj_size=", options.proj_size, " needs an LSTM with a larger hidden_size");
    const char* kinds[] = {"weight_ih_l", "weight_hh_l", options.bias ? "bias_ih_l" : "weight_hr_l", "bias_hh_l",
                           "weight_hr_l"};
    const std::int64_t directions = options.bidirectional ? 2 : 1;
    for (std::int64_t layer = 0; layer < options.num_layers; ++layer) {
        const std::int64_t features =
            layer == 0 ? input_size : directions * (options.proj_size > 0 ? options.proj_size : hidden_size);
        for (std::int64_t direction = 0; direction < directions; ++direction) {
            const auto parameters =
                initial_parameters(name, gates, features, hidden_size, options.bias, options.proj_size);
            for (std::size_t at = 0; at < parameters.size(); ++at)
                all_weights.emplace_back(text_of(kinds[at], layer, direction == 0 ? "" : "_reverse"), parameters[at]);
        }
    }
}

RecurrentFuncOptions RecurrentLayers::call_options(const Tensor& lengths) const {
    return {.has_biases = options_.bias,
            .num_layers = options_.num_layers,
            .dropout = options_.dropout,
            .train = is_training(),
            .bidirectional = options_.bidirectional,
            .batch_first = options_.batch_first,
            .lengths = lengths,
            .has_projections = options_.proj_size > 0};
}

Tensors RecurrentLayers::params() const {
    Tensors all;
    for (const auto& [name, parameter] : all_weights) all.push_back(parameter);
    return all;
}

RNN::RNN(std::int64_t input_size, std::int64_t hidden_size, const RNNOptions& options)
    : RecurrentLayers("RNN", 1, input_size, hidden_size,
                      {options.num_layers, options.bias, options.batch_first, options.dropout, options.bidirectional, 0,
                       options.dtype, options.device}),
      nonlinearity_(options.nonlinearity) {}

OutputAndState<Tensor> RNN::operator()(const Tensor& input, const Tensor& hx, const Tensor& lengths) const {
    return call(input, [&](const Tensor& x) {
        return (nonlinearity_ == Nonlinearity::tanh ? rnn_tanh : rnn_relu)(x, hx, params(), call_options(lengths));
    });
}

GRU::GRU(std::int64_t input_size, std::int64_t hidden_size, const RecurrentOptions& options)
    : RecurrentLayers("GRU", 3, input_size, hidden_size, options) {}

OutputAndState<Tensor> GRU::operator()(const Tensor& input, const Tensor& hx, const Tensor& lengths) const {
    return call(input, [&](const Tensor& x) { return gru(x, hx, params(), call_options(lengths)); });
}

LSTM::LSTM(std::int64_t input_size, std::int64_t hidden_size, const RecurrentOptions& options)
    : RecurrentLayers("LSTM", 4, input_size, hidden_size, options) {}

OutputAndState<LSTMState> LSTM::operator()(const Tensor& input, const LSTMState& hx, const Tensor& lengths) const {
    return call(input, [&](const Tensor& x) { return lstm(x, hx, params(), call_options(lengths)); });
}

RecurrentCell::RecurrentCell(const char* name, std::int64_t gates, std::int64_t input_size, std::int64_t hidden_size,
                             const CellOptions& options) {
    const InitScope scope({options.dtype, options.device});
    std::vector<Parameter> parameters = initial_parameters(name, gates, input_size, hidden_size, options.bias);
    parameters.resize(4);
    weight_ih = parameters[0];
    weight_hh = parameters[1];
    bias_ih = parameters[2];
    bias_hh = parameters[3];
}

RNNCell::RNNCell(std::int64_t input_size, std::int64_t hidden_size, const RNNCellOptions& options)
    : RecurrentCell("RNNCell", 1, input_size, hidden_size, {options.bias, options.dtype, options.device}),
      nonlinearity_(options.nonlinearity) {}

Tensor RNNCell::operator()(const Tensor& input, const Tensor& hx) const {
    const auto step = nonlinearity_ == Nonlinearity::tanh ? rnn_tanh_cell : rnn_relu_cell;
    return call(input, [&](const Tensor& x) { return step(x, hx, weight_ih, weight_hh, bias_ih, bias_hh); });
}

GRUCell::GRUCell(std::int64_t input_size, std::int64_t hidden_size, const CellOptions& options)
    : RecurrentCell("GRUCell", 3, input_size, hidden_size, options) {}

Tensor GRUCell::operator()(const Tensor& input, const Tensor& hx) const {
    return call(input, [&](const Tensor& x) { return gru_cell(x, hx, weight_ih, weight_hh, bias_ih, bias_hh); });
}

LSTMCell::LSTMCell(std::int64_t input_size, std::int64_t hidden_size, const CellOptions& options)
    : RecurrentCell("LSTMCell", 4, input_size, hidden_size, options) {}

LSTMState LSTMCell::operator()(const Tensor& input, const LSTMState& hx) const {
    return call(input, [&](const Tensor& x) { return lstm_cell(x, hx, weight_ih, weight_hh, bias_ih, bias_hh); });
}

}  // namespace tenon::nn
