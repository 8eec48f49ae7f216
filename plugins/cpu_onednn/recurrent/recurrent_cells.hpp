// What a recurrent layer does to one sequence at one step between its products, and the same backwards.
#pragma once

#include <cstdint>

namespace tenon::onednn {

enum class Cell { tanh, relu, gru, lstm };

/// `count` hidden units. Whatever has a value for each gate holds them `gate_step` apart.
struct CellState {
    std::int64_t count;
    std::int64_t gate_step;
    /// The input's share of each gate's sum, which the cell replaces with the gate.
    float* gates;
    const float* h_before;
    float* h_after;
    /// An LSTM's cell states. In the second, a GRU keeps the hidden state's share of its last gate.
    const float* c_before;
    float* c_after;
};

struct CellGradients {
    const float* y;
    /// The cell replaces those of the states after the step with those before it, but for what passes through w_hh.
    float* h;
    float* c;
    /// Those of the two shares of the gates' sums. Only a GRU's differ, and only it writes the second.
    float* input_sums;
    float* hidden_sums;
};

struct CellFunctions {
    void (*forward)(const CellState& state, const float* hidden_sums);
    void (*backward)(const CellState& state, const CellGradients& gradients);
};

CellFunctions cell_functions(Cell cell);

}  // namespace tenon::onednn
