// The rules of one recurrent layer, and its parts: the products that can be taken over all steps at once, around a
// `recurrence`. A decomposition cannot hand anything from forward to backward, so where the parts are to run, autograd
// calls them directly, and the decompositions serve only to check the kernels that take a layer whole.
#include "recurrent_layer.hpp"

#include <tenon/autograd.hpp>
#include <tenon/core/base_ops.hpp>
#include <tenon/ops.hpp>
#include "dispatch/kernel_choice.hpp"

#include "ops/composite.hpp"

namespace tenon::internal::recurrent {
namespace {

Layouts layer_layouts(const Signature& signature) {
    const Cell cell = cell_of(signature.attributes);
    const Layout& x = floating_input(signature);
    const Layout& recurrence = signature.input(parameter_at(0, w_hh));
    if (x.rank() != 3 || x.shape()[0] == 0 || recurrence.rank() != 2)
        fail("input ", x, " and weight ", recurrence, " are not a batch of sequences and a matrix");
    const std::int64_t batch = x.shape()[1];
    const std::int64_t hidden = recurrence.shape()[1];
    const std::int64_t rows = gate_count(cell) * hidden;
    const std::int64_t directions = signature.has_input(parameter_at(1, w_ih)) ? 2 : 1;
    const LayoutPtr state = Layout::contiguous(x.dtype(), {directions, batch, hidden});

    expect_input(signature, h0_in, "hidden state", x.dtype(), state->shape());
    if (cell == Cell::lstm) expect_input(signature, c0_in, "cell state", x.dtype(), state->shape());
    if (signature.has_input(lengths_in)) expect_input(signature, lengths_in, "lengths", DType::i64, batch);
    for (std::int64_t direction = 0; direction < directions; ++direction) {
        expect_input(signature, parameter_at(direction, w_ih), "weight w_ih", x.dtype(), {rows, x.shape()[2]});
        expect_input(signature, parameter_at(direction, w_hh), "weight w_hh", x.dtype(), {rows, hidden});
        for (const Parameter bias : {b_ih, b_hh}) {
            const std::size_t at = parameter_at(direction, bias);
            if (signature.has_input(at) != signature.has_input(parameter_at(0, b_ih)))
                fail("it needs all of its biases or none");
            if (signature.has_input(at)) expect_input(signature, at, "bias", x.dtype(), rows);
        }
    }
    return {Layout::contiguous(x.dtype(), {x.shape()[0], batch, directions * hidden}), state,
            cell == Cell::lstm ? state : nullptr, nullptr};
}

Layouts layer_backward_layouts(const Signature& signature) {
    const Layouts results = layer_layouts(signature);
    for (const int at : {y_out, hn_out, cn_out}) {
        if (!results[at]) continue;
        expect_input(signature, y_in + at, "result", results[at]->dtype(), results[at]->shape());
        expect_input(signature, y_grad_in + at, "gradient", results[at]->dtype(), results[at]->shape());
    }
    Layouts grads;
    for (std::size_t at = 0; at < y_in; ++at) {
        const bool has_gradient = signature.has_input(at) && at != lengths_in;
        grads.push_back(has_gradient ? Layout::contiguous(results[y_out]->dtype(), signature.input(at).shape())
                                     : nullptr);
    }
    return grads;
}

/// `[T, N, features]` as `[T * N, features]`.
Tensor as_rows(const Tensor& steps) {
    return steps.flatten(0, 1);
}

std::vector<ArrayRef> refer_to(const Tensors& tensors) {
    return {tensors.begin(), tensors.end()};
}

template <class Operands>
Tensors as_tensors(const Operands& operands) {
    Tensors tensors;
    for (const ArrayRef each : operands) tensors.push_back(each ? Tensor(*each) : Tensor());
    return tensors;
}

/// One direction of a layer, given the inputs of either op. `[T, N, ...]` tensors are in the order of time, whichever
/// way it runs.
class Direction {
public:
    Direction(const Tensors& operands, Cell cell, std::int64_t index)
        : operands_(operands), cell_(cell), index_(index) {}

    /// Whether a kernel takes its `recurrence`.
    bool has_kernel(bool is_training) const;

    /// Writes its part of y, hn and cn, and returns what backward needs, if `is_training`.
    Tensor run_forward(const Tensors& results, bool is_training) const;

    /// Writes the gradients of its states and parameters, and writes or adds to the input's.
    void run_backward(const Tensor& kept, const Tensors& grads) const;

private:
    std::int64_t hidden() const { return parameter(w_hh).size(1); }
    const Tensor& parameter(Parameter which) const { return operands_[parameter_at(index_, which)]; }
    Tensor own_state(const Tensor& states) const { return states.defined() ? states.select(0, index_) : states; }
    Tensor own_columns(const Tensor& y) const { return narrow(y, 2, index_ * hidden(), hidden()); }

    Attributes attributes() const { return {{"cell", cell_names[static_cast<int>(cell_)]}, {"reverse", index_}}; }

    Tensors recurrence_inputs(const Tensor& input_sums) const {
        return {input_sums,
                own_state(operands_[h0_in]),
                own_state(operands_[c0_in]),
                operands_[lengths_in],
                parameter(w_hh),
                parameter(b_hh)};
    }

    Tensors own_results(const Tensors& results) const {
        return {own_columns(results[y_out]), own_state(results[hn_out]), own_state(results[cn_out])};
    }

    Tensor unless_padding(const Tensor& steps, const Operand& otherwise) const;
    Tensor previous_states() const;

    const Tensors& operands_;
    Cell cell_;
    std::int64_t index_;
};

bool Direction::has_kernel(bool is_training) const {
    const Tensor& x = operands_[x_in];
    const Tensor sums =
        empty({x.size(0), x.size(1), gate_count(cell_) * hidden()}, {.dtype = x.dtype(), .device = x.device()});
    return is_taken_by_kernel(recurrence_op, refer_to(recurrence_inputs(sums)),
                              attributes().with({"training", is_training}));
}

Tensor Direction::run_forward(const Tensors& results, bool is_training) const {
    const Tensor sums = linear(operands_[x_in], parameter(w_ih), parameter(b_ih));
    return as_tensors(apply(recurrence_op, refer_to(recurrence_inputs(sums)),
                            attributes().with({"training", is_training}), refer_to(own_results(results))))
        .back();
}

Tensor Direction::unless_padding(const Tensor& steps, const Operand& otherwise) const {
    const Tensor& lengths = operands_[lengths_in];
    if (!lengths.defined()) return steps;
    const Tensor times = arange(steps.size(0), {.device = steps.device()});
    return where((times.unsqueeze(1) < lengths).unsqueeze(2), steps, otherwise);
}

/// The hidden state that each step started from.
Tensor Direction::previous_states() const {
    const Tensor y = own_columns(operands_[y_in]);
    const Tensor first = own_state(operands_[h0_in]).unsqueeze(0);
    return index_ == 0 ? cat({first, y.slice(0, 0, -1)}) : cat({unless_padding(y, first).slice(0, 1), first});
}

void multiply_into(const Tensor& product, const Tensor& left, const Tensor& right) {
    apply(base::matmul_op, {left, right}, {}, {product});
}

void Direction::run_backward(const Tensor& kept, const Tensors& grads) const {
    const Tensors inputs{kept,
                         operands_[lengths_in],
                         parameter(w_hh),
                         own_columns(operands_[y_grad_in]),
                         own_state(operands_[hn_grad_in]),
                         own_state(operands_[cn_grad_in])};
    const Arrays derivatives = apply(recurrence_backward_op, refer_to(inputs), attributes(),
                                     refer_to({{}, {}, own_state(grads[h0_in]), own_state(grads[c0_in])}));
    const Tensor input_derivatives = as_rows(Tensor(derivatives[0]));
    const Tensor hidden_derivatives = cell_ == Cell::gru ? as_rows(Tensor(derivatives[1])) : input_derivatives;

    // The input's gradient comes first, since the layer below waits for it.
    if (index_ == 0) multiply_into(as_rows(grads[x_in]), input_derivatives, parameter(w_ih));
    if (index_ == 1) as_rows(grads[x_in]).add_(matmul(input_derivatives, parameter(w_ih)));
    const auto grad_of = [&](Parameter which) { return grads[parameter_at(index_, which)]; };
    multiply_into(grad_of(w_ih), input_derivatives.t(), as_rows(unless_padding(operands_[x_in], 0)));
    multiply_into(grad_of(w_hh), hidden_derivatives.t(), as_rows(previous_states()));
    if (!parameter(b_ih).defined()) return;
    grad_of(b_ih).copy_(sum(input_derivatives, 0));
    grad_of(b_hh).copy_(cell_ == Cell::gru ? sum(hidden_derivatives, 0) : grad_of(b_ih));
}

std::int64_t direction_count(const Tensors& operands) {
    return operands[h0_in].size(0);
}

Tensors allocate(const Layouts& layouts, Device device) {
    Tensors tensors;
    for (const LayoutPtr& layout : layouts) tensors.push_back(layout ? Tensor(Array::empty(layout, device)) : Tensor());
    return tensors;
}

/// The op's operands, of which those at the end may be missing from a call.
Tensors inputs_of(const Call& call) {
    Tensors operands = as_tensors(call.inputs);
    operands.resize(reserve_in);
    return operands;
}

void decompose_layer(const Call& call) {
    const Tensors operands = inputs_of(call);
    for (std::int64_t index = 0; index < direction_count(operands); ++index)
        Direction(operands, cell_of(call.attributes), index).run_forward(as_tensors(call.outputs), false);
}

void decompose_layer_backward(const Call& call) {
    const Tensors operands = inputs_of(call);
    const Tensors again = allocate(layer_layouts({call.inputs, call.attributes, {}}), operands[x_in].device());
    for (std::int64_t index = 0; index < direction_count(operands); ++index) {
        const Direction direction(operands, cell_of(call.attributes), index);
        direction.run_backward(direction.run_forward(again, true), as_tensors(call.outputs));
    }
}

const Op& forward_op = define_op(
    {.name = "recurrent", .shape_rule = layer_layouts, .decompose = decompose_layer, .opaque_output = reserve_out});

const Op& backward_op = define_op(
    {.name = "recurrent_backward", .shape_rule = layer_backward_layouts, .decompose = decompose_layer_backward});

/// The parts run as a decomposition would, although their operands have a history.
struct BelowAutograd {
    NoGrad no_grad;
    DecompositionScope decomposing;
};

}  // namespace

Tensors run_forward(const Tensors& operands, Cell cell, bool is_training) {
    const BelowAutograd scope;
    const std::vector<ArrayRef> inputs = refer_to(operands);
    const Attributes attributes{{"cell", cell_names[static_cast<int>(cell)]}, {"training", is_training}};
    const Layouts layouts = layer_layouts({inputs, attributes, {}});
    const Device device = operands[x_in].device();

    // A kernel for the steps alone keeps the weights on chip, which is worth more than having the layer whole.
    const bool prefers_parts =
        !is_outranked(recurrence_op, forward_op, device) && Direction(operands, cell, 0).has_kernel(is_training);
    if (!prefers_parts && is_taken_by_kernel(forward_op, inputs, attributes))
        return as_tensors(apply(forward_op, inputs, attributes));

    Tensors results = allocate(layouts, device);
    results.resize(reserve_out);
    for (std::int64_t index = 0; index < direction_count(operands); ++index)
        results.push_back(Direction(operands, cell, index).run_forward(results, is_training));
    return results;
}

Tensors run_backward(const Tensors& operands, Cell cell) {
    const BelowAutograd scope;
    const std::vector<ArrayRef> inputs = refer_to(operands);
    const Attributes attributes{{"cell", cell_names[static_cast<int>(cell)]}};
    const bool ran_in_parts = inputs[reserve_in] && inputs[reserve_in]->layout().writer() == nullptr;
    if (!ran_in_parts) return as_tensors(apply(backward_op, inputs, attributes));

    Tensors grads = allocate(layer_backward_layouts({inputs, attributes, {}}), operands[x_in].device());
    for (std::int64_t index = 0; index < direction_count(operands); ++index)
        Direction(operands, cell, index).run_backward(operands[reserve_in + index], grads);
    return grads;
}

}  // namespace tenon::internal::recurrent
