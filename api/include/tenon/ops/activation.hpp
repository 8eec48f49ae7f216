// Activation functions. NaN passes through all of them.
#pragma once

#include <tenon/tensor.hpp>

#pragma GCC visibility push(default)
namespace tenon {

Tensor relu(const Tensor& input);
Tensor leaky_relu(const Tensor& input, double negative_slope = 0.01);
Tensor elu(const Tensor& input, double alpha = 1);

enum class GeluApproximation { none, tanh };

/// Options of `gelu`.
struct GeluOptions {
    GeluApproximation approximate = GeluApproximation::none;
};

Tensor gelu(const Tensor& input, const GeluOptions& options = {});
Tensor silu(const Tensor& input);
Tensor sigmoid(const Tensor& input);

/// Options of `softplus`, which is linear where `beta * input` exceeds `threshold`.
struct SoftplusOptions {
    double beta = 1;
    double threshold = 20;
};

Tensor softplus(const Tensor& input, const SoftplusOptions& options = {});

/// Normalised exponentials along one axis, and their logarithms.
Tensor softmax(const Tensor& input, std::int64_t dim);
Tensor log_softmax(const Tensor& input, std::int64_t dim);

}  // namespace tenon
#pragma GCC visibility pop
