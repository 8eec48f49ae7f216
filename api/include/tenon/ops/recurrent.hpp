// Recurrent layers and their single cells, with PyTorch's gate order: i, f, g, o for an LSTM, and r, z, n for a GRU.
#pragma once

#include <tenon/tensor.hpp>

#pragma GCC visibility push(default)
namespace tenon {

/// An LSTM's hidden and cell state. `{}` stands for zeros.
struct LSTMState {
    Tensor h = {};
    Tensor c = {};
};

/// `auto [output, state] = gru(...)`: the last layer's hidden state at every step, and every layer's final state.
template <class State>
struct OutputAndState {
    Tensor output;
    State state;
};

/// Options of the recurrent functions.
struct RecurrentFuncOptions {
    bool has_biases = true;
    std::int64_t num_layers = 1;
    /// Applied between layers, if `train`.
    double dropout = 0;
    bool train = true;
    bool bidirectional = false;
    /// Whether the input and the output are `[N, T, ...]`. States never are.
    bool batch_first = false;
    /// `[N]` integers from 0 to T. A sequence's later steps are padding, which is not read and gives zeros.
    Tensor lengths = {};
    /// For `lstm`: each direction's params end with a w_hr, `[projection, hidden]`, which makes h smaller than c.
    bool has_projections = false;
};

/// Runs layers over `input`, `[T, N, features]`, from the state `hx`, `[layers * directions, N, hidden]` or `{}` for
/// zeros. N may be left out of both. `params` has w_ih, w_hh and any b_ih, b_hh for each direction of each layer.
OutputAndState<Tensor> rnn_tanh(const Tensor& input, const Tensor& hx, const Tensors& params,
                                const RecurrentFuncOptions& options = {});
OutputAndState<Tensor> rnn_relu(const Tensor& input, const Tensor& hx, const Tensors& params,
                                const RecurrentFuncOptions& options = {});
OutputAndState<Tensor> gru(const Tensor& input, const Tensor& hx, const Tensors& params,
                           const RecurrentFuncOptions& options = {});
OutputAndState<LSTMState> lstm(const Tensor& input, const LSTMState& hx, const Tensors& params,
                               const RecurrentFuncOptions& options = {});

/// One step from `input`, `[N, features]`, and `hx`, `[N, hidden]` or `{}` for zeros, to the next state. N may be left
/// out of both.
Tensor rnn_tanh_cell(const Tensor& input, const Tensor& hx, const Tensor& w_ih, const Tensor& w_hh,
                     const Tensor& b_ih = {}, const Tensor& b_hh = {});
Tensor rnn_relu_cell(const Tensor& input, const Tensor& hx, const Tensor& w_ih, const Tensor& w_hh,
                     const Tensor& b_ih = {}, const Tensor& b_hh = {});
Tensor gru_cell(const Tensor& input, const Tensor& hx, const Tensor& w_ih, const Tensor& w_hh, const Tensor& b_ih = {},
                const Tensor& b_hh = {});
LSTMState lstm_cell(const Tensor& input, const LSTMState& hx, const Tensor& w_ih, const Tensor& w_hh,
                    const Tensor& b_ih = {}, const Tensor& b_hh = {});

}  // namespace tenon
#pragma GCC visibility pop
