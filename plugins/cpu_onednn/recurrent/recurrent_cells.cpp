// One pass over a row that is in L1, bound by the exponentials. The equations and the order of the gates are PyTorch's.
#include "recurrent_cells.hpp"

#include "simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "recurrent/recurrent_cells.cpp"
#include <hwy/foreach_target.h>

#include "simd/row_vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::onednn::HWY_NAMESPACE {
namespace {

/// A vector of hidden units, or the fewer that end a row.
template <class Lanes>
struct Units {
    std::int64_t first;
    Lanes lanes;
    std::int64_t gate_step;

    Floats get(const float* row, int gate = 0) const { return lanes.load(row + gate * gate_step + first); }
    void set(float* row, Floats value, int gate = 0) const { lanes.store(row + gate * gate_step + first, value); }
};

template <class Visit>
HWY_INLINE void for_all_units(const CellState& state, const Visit& visit) {
    for_each_vector(state.count, [&](std::int64_t first, auto lanes)
                                     HWY_ATTR { visit(Units<decltype(lanes)>{first, lanes, state.gate_step}); });
}

HWY_INLINE Floats sigmoid(Floats x) {
    return splat(1) / (splat(1) + vector_exp(hn::Neg(x)));
}

// The derivatives, from the functions' results.

HWY_INLINE Floats sigmoid_derivative(Floats y) {
    return y * (splat(1) - y);
}

HWY_INLINE Floats tanh_derivative(Floats y) {
    return hn::NegMulAdd(y, y, splat(1));
}

template <Cell cell>
HWY_FLATTEN void elman_forward(const CellState& state, const float* hidden_sums) {
    for_all_units(state, [&](auto units) HWY_ATTR {
        const Floats sum = units.get(state.gates) + units.get(hidden_sums);
        units.set(state.h_after, cell == Cell::tanh ? vector_tanh(sum) : hn::IfThenZeroElse(sum < splat(0), sum));
    });
}

template <Cell cell>
HWY_FLATTEN void elman_backward(const CellState& state, const CellGradients& grads) {
    for_all_units(state, [&](auto units) HWY_ATTR {
        const Floats h_grad = units.get(grads.h) + units.get(grads.y), h = units.get(state.h_after);
        units.set(grads.input_sums,
                  cell == Cell::tanh ? h_grad * tanh_derivative(h) : hn::IfThenZeroElse(h <= splat(0), h_grad));
        units.set(grads.h, splat(0));
    });
}

HWY_FLATTEN void gru_forward(const CellState& state, const float* hidden_sums) {
    for_all_units(state, [&](auto units) HWY_ATTR {
        const Floats r = sigmoid(units.get(state.gates, 0) + units.get(hidden_sums, 0));
        const Floats z = sigmoid(units.get(state.gates, 1) + units.get(hidden_sums, 1));
        const Floats from_hidden = units.get(hidden_sums, 2);
        const Floats n = vector_tanh(hn::MulAdd(r, from_hidden, units.get(state.gates, 2)));
        units.set(state.gates, r, 0);
        units.set(state.gates, z, 1);
        units.set(state.gates, n, 2);
        units.set(state.c_after, from_hidden);
        units.set(state.h_after, hn::MulAdd(splat(1) - z, n, z * units.get(state.h_before)));
    });
}

HWY_FLATTEN void gru_backward(const CellState& state, const CellGradients& grads) {
    for_all_units(state, [&](auto units) HWY_ATTR {
        const Floats r = units.get(state.gates, 0), z = units.get(state.gates, 1), n = units.get(state.gates, 2);
        const Floats h_grad = units.get(grads.h) + units.get(grads.y);
        const Floats by_n = h_grad * (splat(1) - z) * tanh_derivative(n);
        const Floats by_r = by_n * units.get(state.c_after) * sigmoid_derivative(r);
        const Floats by_z = h_grad * (units.get(state.h_before) - n) * sigmoid_derivative(z);
        for (float* sums : {grads.input_sums, grads.hidden_sums}) {
            units.set(sums, by_r, 0);
            units.set(sums, by_z, 1);
        }
        units.set(grads.input_sums, by_n, 2);
        units.set(grads.hidden_sums, by_n * r, 2);
        units.set(grads.h, h_grad * z);
    });
}

HWY_FLATTEN void lstm_forward(const CellState& state, const float* hidden_sums) {
    // Two passes, since the processor overlaps short chains of dependent steps better than one long one.
    for_all_units(state, [&](auto units) HWY_ATTR {
        const auto sum = [&](int gate) HWY_ATTR { return units.get(state.gates, gate) + units.get(hidden_sums, gate); };
        const Floats i = sigmoid(sum(0)), f = sigmoid(sum(1)), g = vector_tanh(sum(2)), o = sigmoid(sum(3));
        units.set(state.c_after, hn::MulAdd(f, units.get(state.c_before), i * g));
        units.set(state.gates, i, 0);
        units.set(state.gates, f, 1);
        units.set(state.gates, g, 2);
        units.set(state.gates, o, 3);
    });
    for_all_units(state, [&](auto units) HWY_ATTR {
        units.set(state.h_after, units.get(state.gates, 3) * vector_tanh(units.get(state.c_after)));
    });
}

HWY_FLATTEN void lstm_backward(const CellState& state, const CellGradients& grads) {
    for_all_units(state, [&](auto units) HWY_ATTR {
        const Floats i = units.get(state.gates, 0), f = units.get(state.gates, 1);
        const Floats g = units.get(state.gates, 2), o = units.get(state.gates, 3);
        const Floats h_grad = units.get(grads.h) + units.get(grads.y), shown = vector_tanh(units.get(state.c_after));
        const Floats c_grad = hn::MulAdd(h_grad * o, tanh_derivative(shown), units.get(grads.c));
        const Floats by_f = c_grad * units.get(state.c_before) * sigmoid_derivative(f);
        units.set(grads.input_sums, c_grad * g * sigmoid_derivative(i), 0);
        units.set(grads.input_sums, by_f, 1);
        units.set(grads.input_sums, c_grad * i * tanh_derivative(g), 2);
        units.set(grads.input_sums, h_grad * shown * sigmoid_derivative(o), 3);
        units.set(grads.h, splat(0));
        units.set(grads.c, c_grad * f);
    });
}

CellFunctions find_cell_functions(Cell cell) {
    switch (cell) {
        case Cell::tanh: return {elman_forward<Cell::tanh>, elman_backward<Cell::tanh>};
        case Cell::relu: return {elman_forward<Cell::relu>, elman_backward<Cell::relu>};
        case Cell::gru: return {gru_forward, gru_backward};
        default: return {lstm_forward, lstm_backward};
    }
}

}  // namespace
}  // namespace tenon::onednn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::onednn {

HWY_EXPORT(find_cell_functions);

CellFunctions cell_functions(Cell cell) {
    return HWY_DYNAMIC_DISPATCH(find_cell_functions)(cell);
}

}  // namespace tenon::onednn
#endif
