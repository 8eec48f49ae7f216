// The composites of one recurrent layer, which docs/kernels.md defines.
#pragma once

#include "recurrence.hpp"

namespace tenon::internal::recurrent {

/// The parameters of one direction.
enum Parameter { w_ih, w_hh, b_ih, b_hh, parameter_count };

/// The inputs of both ops. The forward one ends before `y_in`, and the backward one has an output for each of those.
enum Input {
    x_in,
    h0_in,
    c0_in,
    lengths_in,
    parameters_in,
    y_in = parameters_in + 2 * static_cast<int>(parameter_count),
    hn_in,
    cn_in,
    y_grad_in,
    hn_grad_in,
    cn_grad_in,
    /// A kernel's opaque output, or the first direction's `kept` if the layer ran in parts, and then the second's.
    reserve_in,
};

enum Output { y_out, hn_out, cn_out, reserve_out };

constexpr std::size_t parameter_at(std::int64_t direction, Parameter which) {
    return parameters_in + direction * parameter_count + which;
}

/// The outputs of `recurrent`, from a kernel that takes it whole, or in parts: for each direction, a matmul over all
/// steps and a `recurrence`.
Tensors run_forward(const Tensors& operands, Cell cell, bool is_training);

/// The outputs of `recurrent_backward`, in the way that forward ran.
Tensors run_backward(const Tensors& operands, Cell cell);

}  // namespace tenon::internal::recurrent
