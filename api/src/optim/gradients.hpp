// Work on all the gradients of a model, in a few launches.
#pragma once

#include <tenon/tensor.hpp>

#include "tensor/map_batch.hpp"

namespace tenon::internal {

/// The gradients that exist, each once.
Tensors gradients_of(const Tensors& parameters);

/// The norm of all their elements together, on the first one's device, in f32 or f64. NaN wins.
Tensor joint_norm(const Tensors& gradients, double power);

/// Sets each gradient to `formula(gradient, operand)`, where `operand` is an immediate or a 0-d tensor on any device.
void update_gradients(const Tensors& gradients, const Array& operand, const expression::Formula& formula);

template <class Formula>
void update_gradients(const Tensors& gradients, const Array& operand, Formula /*formula*/) {
    update_gradients(gradients, operand, expression::formula_of<Formula, 2>);
}

}  // namespace tenon::internal
