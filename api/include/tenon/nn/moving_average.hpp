// An exponential moving average of a model's weights, which often predicts better than the model:
//
//     Model average = nn::clone(model);
//     nn::update_moving_average(average, model, 0.999);  // after each step
#pragma once

#include <tenon/nn/module.hpp>

#pragma GCC visibility push(default)
namespace tenon::nn {

/// Sets each parameter of `average` to `decay * itself + (1 - decay) * the model's`, and copies the model's buffers.
/// The two must have the same names, shapes and devices, and may differ in dtype. An average in 16 bits is an error if
/// it would round the steps away. It works inside compile().
void update_moving_average(Module& average, const Module& model, double decay);

}  // namespace tenon::nn
#pragma GCC visibility pop
