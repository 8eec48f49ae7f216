// Filling parameters with initial values, as torch.nn.init does. Each function writes in place, outside autograd, and
// returns its tensor. A weight is `[out, in, window...]`.
#pragma once

#include <tenon/tensor.hpp>

#pragma GCC visibility push(default)
namespace tenon::nn::init {

/// What follows a layer.
enum class Nonlinearity { linear, sigmoid, tanh, relu, leaky_relu, selu };

/// The factor on a weight's deviation that makes up for the nonlinearity.
double calculate_gain(Nonlinearity nonlinearity, double negative_slope = 0.01);

/// Whether the variance is kept in the forward pass, or in the backward one.
enum class Fan { in, out };

/// Options of the Kaiming initialisers. The defaults suit relu.
struct KaimingOptions {
    /// The negative slope of leaky_relu.
    double a = 0;
    Fan mode = Fan::in;
    Nonlinearity nonlinearity = Nonlinearity::leaky_relu;
    Generator* generator = nullptr;
};

/// With a deviation of `gain / sqrt(fan)`.
const Tensor& kaiming_uniform_(const Tensor& weight, const KaimingOptions& options = {});
const Tensor& kaiming_normal_(const Tensor& weight, const KaimingOptions& options = {});

/// With a deviation of `gain * sqrt(2 / (fan_in + fan_out))`.
const Tensor& xavier_uniform_(const Tensor& weight, double gain = 1, Generator* generator = nullptr);
const Tensor& xavier_normal_(const Tensor& weight, double gain = 1, Generator* generator = nullptr);

/// `gain` times a random matrix `[out, all else]` whose rows, or if they are too many whose columns, are orthonormal.
const Tensor& orthogonal_(const Tensor& weight, double gain = 1, Generator* generator = nullptr);

/// For tensors of any shape.
const Tensor& normal_(const Tensor& tensor, double mean = 0, double deviation = 1, Generator* generator = nullptr);
const Tensor& uniform_(const Tensor& tensor, double low = 0, double high = 1, Generator* generator = nullptr);
const Tensor& constant_(const Tensor& tensor, Scalar value);

}  // namespace tenon::nn::init
#pragma GCC visibility pop
