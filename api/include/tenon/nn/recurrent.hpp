// Recurrent layers and cells as modules, with PyTorch's parameter names and initialisation.
#pragma once

#include <tenon/nn/hooks.hpp>
#include <tenon/ops/recurrent.hpp>

#pragma GCC visibility push(default)
namespace tenon::nn {

enum class Nonlinearity { tanh, relu };

/// Options of LSTM and GRU.
struct RecurrentOptions {
    std::int64_t num_layers = 1;
    bool bias = true;
    /// Whether the input and the output are `[N, T, ...]`. States never are.
    bool batch_first = false;
    /// Applied between layers, in training.
    double dropout = 0;
    bool bidirectional = false;
    /// For an LSTM: unless it is 0, `weight_hr_l0` and so on project h to this size.
    std::int64_t proj_size = 0;
    std::optional<DType> dtype = {};
    std::optional<Device> device = {};
};

/// Options of RNN: those of LSTM, and the nonlinearity.
struct RNNOptions {
    std::int64_t num_layers = 1;
    Nonlinearity nonlinearity = Nonlinearity::tanh;
    bool bias = true;
    bool batch_first = false;
    double dropout = 0;
    bool bidirectional = false;
    std::optional<DType> dtype = {};
    std::optional<Device> device = {};
};

/// The base of RNN, GRU and LSTM. Each takes `[T, N, input_size]`, a state that is zero if left out, and optional
/// lengths, `[N]`, after which a sequence is padding.
class RecurrentLayers : public Hookable {
public:
    /// `weight_ih_l0`, `weight_hh_l0`, `bias_ih_l0`, `bias_hh_l0`, the same with `_reverse`, and so on for each layer.
    std::vector<std::pair<std::string, Parameter>> all_weights;

protected:
    RecurrentLayers(const char* name, std::int64_t gates, std::int64_t input_size, std::int64_t hidden_size,
                    const RecurrentOptions& options);

    Tensors params() const;
    RecurrentFuncOptions call_options(const Tensor& lengths) const;

private:
    void list_members(Members& members) const override { members.add("", all_weights); }

    RecurrentOptions options_;
};

/// Elman layers: `h = f(w_ih x + b_ih + w_hh h + b_hh)`.
class RNN : public RecurrentLayers {
public:
    RNN(std::int64_t input_size, std::int64_t hidden_size, const RNNOptions& options = {});
    OutputAndState<Tensor> operator()(const Tensor& input, const Tensor& hx = {}, const Tensor& lengths = {}) const;

private:
    Nonlinearity nonlinearity_;
};

/// Layers of gated recurrent units.
class GRU : public RecurrentLayers {
public:
    GRU(std::int64_t input_size, std::int64_t hidden_size, const RecurrentOptions& options = {});
    OutputAndState<Tensor> operator()(const Tensor& input, const Tensor& hx = {}, const Tensor& lengths = {}) const;
};

/// Layers of long short-term memory.
class LSTM : public RecurrentLayers {
public:
    LSTM(std::int64_t input_size, std::int64_t hidden_size, const RecurrentOptions& options = {});
    OutputAndState<LSTMState> operator()(const Tensor& input, const LSTMState& hx = {},
                                         const Tensor& lengths = {}) const;
};

/// Options of LSTMCell and GRUCell.
struct CellOptions {
    bool bias = true;
    std::optional<DType> dtype = {};
    std::optional<Device> device = {};
};

/// Options of RNNCell.
struct RNNCellOptions {
    bool bias = true;
    Nonlinearity nonlinearity = Nonlinearity::tanh;
    std::optional<DType> dtype = {};
    std::optional<Device> device = {};
};

/// The base of the cells, each of which takes one step from `[N, input_size]` and a state that is zero if left out.
class RecurrentCell : public Hookable {
public:
    Parameter weight_ih;
    Parameter weight_hh;
    Parameter bias_ih;
    Parameter bias_hh;
    TENON_MEMBERS(weight_ih, weight_hh, bias_ih, bias_hh)

protected:
    RecurrentCell(const char* name, std::int64_t gates, std::int64_t input_size, std::int64_t hidden_size,
                  const CellOptions& options);
};

/// One step of an RNN.
class RNNCell : public RecurrentCell {
public:
    RNNCell(std::int64_t input_size, std::int64_t hidden_size, const RNNCellOptions& options = {});
    Tensor operator()(const Tensor& input, const Tensor& hx = {}) const;

private:
    Nonlinearity nonlinearity_;
};

/// One step of a GRU.
class GRUCell : public RecurrentCell {
public:
    GRUCell(std::int64_t input_size, std::int64_t hidden_size, const CellOptions& options = {});
    Tensor operator()(const Tensor& input, const Tensor& hx = {}) const;
};

/// One step of an LSTM.
class LSTMCell : public RecurrentCell {
public:
    LSTMCell(std::int64_t input_size, std::int64_t hidden_size, const CellOptions& options = {});
    LSTMState operator()(const Tensor& input, const LSTMState& hx = {}) const;
};

}  // namespace tenon::nn
#pragma GCC visibility pop
