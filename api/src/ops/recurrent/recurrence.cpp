// The rules of `recurrence`, whose decompositions are one product and one map for each step.
#include "recurrence.hpp"

#include <tenon/ops.hpp>
#include <tenon/pointwise.hpp>

#include "ops/composite.hpp"

namespace tenon::internal::recurrent {

Cell cell_of(const Attributes& attributes) {
    const std::string& name = attributes.text("cell");
    const auto* found = std::find(std::begin(cell_names), std::end(cell_names), name);
    if (found == std::end(cell_names)) fail("'", name, "' is not a kind of cell");
    return static_cast<Cell>(found - cell_names);
}

namespace {

namespace forward {
enum Input { sums_in, h0_in, c0_in, lengths_in, w_hh_in, b_hh_in };
enum Output { y_out, hn_out, cn_out, kept_out };
}  // namespace forward

namespace backward {
enum Input { kept_in, lengths_in, w_hh_in, y_grad_in, hn_grad_in, cn_grad_in };
enum Output { input_derivatives_out, hidden_derivatives_out, h0_grad_out, c0_grad_out };
}  // namespace backward

/// The sizes of a call, from its first input, which has `per_unit` values for each hidden unit.
struct Sizes {
    Sizes(const Signature& signature, std::int64_t per_unit, std::size_t lengths_at, std::size_t w_hh_at) {
        const Layout& first = floating_input(signature);
        if (first.rank() != 3 || first.shape()[0] == 0 || first.shape()[2] % per_unit != 0)
            fail("the first input must be [steps, batch, ", per_unit, " * hidden], but is ", first);
        dtype = first.dtype();
        steps = first.shape()[0];
        batch = first.shape()[1];
        hidden = first.shape()[2] / per_unit;
        expect_input(signature, w_hh_at, "weight w_hh", dtype,
                     {gate_count(cell_of(signature.attributes)) * hidden, hidden});
        if (signature.has_input(lengths_at)) expect_input(signature, lengths_at, "lengths", DType::i64, batch);
    }

    LayoutPtr state() const { return Layout::contiguous(dtype, {batch, hidden}); }
    LayoutPtr sequences(std::int64_t per_unit) const {
        return Layout::contiguous(dtype, {steps, batch, per_unit * hidden});
    }

    DType dtype;
    std::int64_t steps, batch, hidden;
};

Layouts forward_layouts(const Signature& signature) {
    using namespace forward;
    const Cell cell = cell_of(signature.attributes);
    const Sizes sizes(signature, gate_count(cell), lengths_in, w_hh_in);
    const LayoutPtr state = sizes.state();
    expect_input(signature, h0_in, "hidden state", sizes.dtype, state->shape());
    if (cell == Cell::lstm) expect_input(signature, c0_in, "cell state", sizes.dtype, state->shape());
    if (signature.has_input(b_hh_in))
        expect_input(signature, b_hh_in, "bias", sizes.dtype, gate_count(cell) * sizes.hidden);
    return {sizes.sequences(1), state, cell == Cell::lstm ? state : nullptr,
            signature.attributes.integer("training") != 0 ? sizes.sequences(kept_count(cell)) : nullptr};
}

Layouts backward_layouts(const Signature& signature) {
    using namespace backward;
    const Cell cell = cell_of(signature.attributes);
    const Sizes sizes(signature, kept_count(cell), lengths_in, w_hh_in);
    const LayoutPtr state = sizes.state();
    expect_input(signature, y_grad_in, "gradient", sizes.dtype, sizes.sequences(1)->shape());
    expect_input(signature, hn_grad_in, "gradient", sizes.dtype, state->shape());
    if (cell == Cell::lstm) expect_input(signature, cn_grad_in, "gradient", sizes.dtype, state->shape());
    const LayoutPtr derivatives = sizes.sequences(gate_count(cell));
    return {derivatives, cell == Cell::gru ? derivatives : nullptr, state, cell == Cell::lstm ? state : nullptr};
}

/// When each step of a call happens, and for which sequences. `[T, N, ...]` operands are in the order of time.
class Timeline {
public:
    Timeline(const Call& call, std::size_t lengths_at)
        : steps_(call.inputs[0]->shape()[0]), is_reversed_(call.attributes.integer("reverse") != 0) {
        const Tensor lengths = input(call, lengths_at);
        if (!lengths.defined()) return;
        is_real_ = (arange(steps_, {.device = lengths.device()}).unsqueeze(1) < lengths).unsqueeze(2);
    }

    std::int64_t steps() const { return steps_; }
    Tensor at(std::int64_t step, const Tensor& all) const {
        return all.select(0, is_reversed_ ? steps_ - 1 - step : step);
    }

    /// Whether each sequence has this step, as opposed to padding.
    Tensor is_real(std::int64_t step) const { return is_real_.defined() ? at(step, is_real_) : Operand(1).tensor(); }

private:
    std::int64_t steps_;
    bool is_reversed_;
    Tensor is_real_;
};

// In the formulas, `x_g` and `h_g` are the input's and the hidden state's share of gate g. On padding a step gives
// zeros, and passes the states or their gradients on.

/// `written` where the step is real and else zeros, followed by `carried`.
Values step_results(Value real, const Values& written, const Values& carried) {
    Values results;
    for (const Value each : written) results.push_back(where(real, each, 0));
    results.append(carried);
    return results;
}

/// One step forward. `a` and `b` are the input's and the hidden state's shares, gate by gate.
struct Step {
    DType wide;
    Tensor is_real;
    Tensors a, b;
    Tensor y;
    Tensors kept;
};

/// h is rounded to its dtype after each step, while c stays wide.
struct State {
    Tensor h, c;
};

State step_lstm(const Step& step, const State& state) {
    const auto& [wide, is_real, a, b, y, kept] = step;
    const Tensor next_h = empty_like(y);
    const Arrays results = map_elements(
        wide, {is_real, state.h, state.c, a[0], b[0], a[1], b[1], a[2], b[2], a[3], b[3]},
        [](Value real, Value h, Value c, Value x_i, Value h_i, Value x_f, Value h_f, Value x_g, Value h_g, Value x_o,
           Value h_o) {
            const Value i = sigmoid(x_i + h_i);
            const Value f = sigmoid(x_f + h_f);
            const Value g = tanh(x_g + h_g);
            const Value o = sigmoid(x_o + h_o);
            const Value after = f * c + i * g;
            const Value next = o * tanh(after);
            return step_results(real, {next, i, f, g, o, c, after}, {where(real, next, h), where(real, after, c)});
        },
        {y, kept[0], kept[1], kept[2], kept[3], kept[4], kept[5], next_h});
    return {next_h, Tensor(results[8])};
}

State step_gru(const Step& step, const State& state) {
    const auto& [wide, is_real, a, b, y, kept] = step;
    const Tensor next_h = empty_like(y);
    map_elements(wide, {is_real, state.h, a[0], b[0], a[1], b[1], a[2], b[2]},
                 [](Value real, Value h, Value x_r, Value h_r, Value x_z, Value h_z, Value x_n, Value h_n) {
                     const Value r = sigmoid(x_r + h_r);
                     const Value z = sigmoid(x_z + h_z);
                     const Value n = tanh(x_n + r * h_n);
                     const Value next = (1 - z) * n + z * h;
                     return step_results(real, {next, r, z, n, h_n, h}, {where(real, next, h)});
                 },
                 {y, kept[0], kept[1], kept[2], kept[3], kept[4], next_h});
    return {next_h, {}};
}

template <Cell Kind>
State step_elman(const Step& step, const State& state) {
    const Tensor next_h = empty_like(step.y);
    map_elements(step.wide, {step.is_real, state.h, step.a[0], step.b[0]},
                 [](Value real, Value h, Value a, Value b) {
                     const Value next = Kind == Cell::tanh ? tanh(a + b) : maximum(a + b, 0);
                     return step_results(real, {next, next}, {where(real, next, h)});
                 },
                 {step.y, step.kept[0], next_h});
    return {next_h, {}};
}

void decompose_forward(const Call& call) {
    using namespace forward;
    constexpr decltype(&step_lstm) by_cell[] = {step_elman<Cell::tanh>, step_elman<Cell::relu>, step_gru, step_lstm};
    const Cell cell = cell_of(call.attributes);
    const Timeline timeline(call, lengths_in);
    const Tensor y = output(call, y_out);
    const Tensor all_kept = output(call, kept_out);
    State state{input(call, h0_in), input(call, c0_in)};
    for (std::int64_t number = 0; number < timeline.steps(); ++number) {
        const Tensor kept = all_kept.defined() ? timeline.at(number, all_kept)
                                               : empty({y.size(1), kept_count(cell) * y.size(2)},
                                                       {.dtype = y.dtype(), .device = y.device()});
        const Step step{compute_type(y.dtype()),
                        timeline.is_real(number),
                        chunk(timeline.at(number, input(call, sums_in)), gate_count(cell), 1),
                        chunk(linear(state.h, input(call, w_hh_in), input(call, b_hh_in)), gate_count(cell), 1),
                        timeline.at(number, y),
                        chunk(kept, kept_count(cell), 1)};
        state = by_cell[static_cast<int>(cell)](step, state);
    }
    output(call, hn_out).copy_(state.h);
    if (cell == Cell::lstm) output(call, cn_out).copy_(state.c);
}

/// One step backward. The derivatives are the gradients of the gates' two shares, which differ only in a GRU.
struct UndoneStep {
    DType wide;
    Tensor is_real;
    Tensors kept;
    Tensor y_grad;
    Tensors input_derivatives, hidden_derivatives;
};

/// The gradients of the states. That of h comes in two parts: through w_hh, and past it in the wide type.
struct Carry {
    Operand through;
    Tensor past;
    Tensor c;
};

void undo_lstm(const UndoneStep& step, Carry& carry) {
    const auto& [wide, is_real, kept, y_grad, derivatives, same_derivatives] = step;
    const Arrays results =
        map_elements(wide,
                     {is_real, carry.through.tensor(), carry.past, carry.c, y_grad, kept[0], kept[1], kept[2], kept[3],
                      kept[4], kept[5]},
                     [](Value real, Value through, Value past, Value later, Value y_grad, Value i, Value f, Value g,
                        Value o, Value before, Value after) {
                         const Value h_grad = through + past + y_grad;
                         const Value shown = tanh(after);
                         const Value c_grad = later + h_grad * o * (1 - shown * shown);
                         return step_results(real,
                                             {c_grad * g * i * (1 - i), c_grad * before * f * (1 - f),
                                              c_grad * i * (1 - g * g), h_grad * shown * o * (1 - o)},
                                             {where(real, 0, through + past), where(real, c_grad * f, later)});
                     },
                     {derivatives[0], derivatives[1], derivatives[2], derivatives[3]});
    carry.past = Tensor(results[4]);
    carry.c = Tensor(results[5]);
}

void undo_gru(const UndoneStep& step, Carry& carry) {
    const auto& [wide, is_real, kept, y_grad, a, b] = step;
    const Arrays results = map_elements(
        wide, {is_real, carry.through.tensor(), carry.past, y_grad, kept[0], kept[1], kept[2], kept[3], kept[4]},
        [](Value real, Value through, Value past, Value y_grad, Value r, Value z, Value n, Value h_n, Value h) {
            const Value h_grad = through + past + y_grad;
            const Value by_n = h_grad * (1 - z) * (1 - n * n);
            const Value by_r = by_n * h_n * r * (1 - r);
            const Value by_z = h_grad * (h - n) * z * (1 - z);
            return step_results(real, {by_r, by_z, by_n, by_r, by_z, by_n * r},
                                {where(real, h_grad * z, through + past)});
        },
        {a[0], a[1], a[2], b[0], b[1], b[2]});
    carry.past = Tensor(results[6]);
}

template <Cell Kind>
void undo_elman(const UndoneStep& step, Carry& carry) {
    const Arrays results =
        map_elements(step.wide, {step.is_real, carry.through.tensor(), carry.past, step.y_grad, step.kept[0]},
                     [](Value real, Value through, Value past, Value y_grad, Value y) {
                         const Value h_grad = through + past + y_grad;
                         const Value derivative = Kind == Cell::tanh ? h_grad * (1 - y * y) : where(y <= 0, 0, h_grad);
                         return step_results(real, {derivative}, {where(real, 0, through + past)});
                     },
                     {step.input_derivatives[0]});
    carry.past = Tensor(results[1]);
}

void decompose_backward(const Call& call) {
    using namespace backward;
    constexpr decltype(&undo_lstm) by_cell[] = {undo_elman<Cell::tanh>, undo_elman<Cell::relu>, undo_gru, undo_lstm};
    const Cell cell = cell_of(call.attributes);
    const Timeline timeline(call, lengths_in);
    const Tensor input_derivatives = output(call, input_derivatives_out);
    const Tensor hidden_derivatives = cell == Cell::gru ? output(call, hidden_derivatives_out) : input_derivatives;
    Carry carry{0, input(call, hn_grad_in), input(call, cn_grad_in)};
    for (std::int64_t number = timeline.steps(); number-- > 0;) {
        const UndoneStep step{compute_type(input_derivatives.dtype()),
                              timeline.is_real(number),
                              chunk(timeline.at(number, input(call, kept_in)), kept_count(cell), 1),
                              timeline.at(number, input(call, y_grad_in)),
                              chunk(timeline.at(number, input_derivatives), gate_count(cell), 1),
                              chunk(timeline.at(number, hidden_derivatives), gate_count(cell), 1)};
        by_cell[static_cast<int>(cell)](step, carry);
        carry.through = matmul(timeline.at(number, hidden_derivatives), input(call, w_hh_in));
    }
    output(call, h0_grad_out).copy_(carry.through + carry.past);
    if (cell == Cell::lstm) output(call, c0_grad_out).copy_(carry.c);
}

}  // namespace

const Op& recurrence_op =
    define_op({.name = "recurrence", .shape_rule = forward_layouts, .decompose = decompose_forward});

const Op& recurrence_backward_op =
    define_op({.name = "recurrence_backward", .shape_rule = backward_layouts, .decompose = decompose_backward});

}  // namespace tenon::internal::recurrent
