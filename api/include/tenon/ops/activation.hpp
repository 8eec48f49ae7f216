// Activation functions. NaN passes through all of them.
#pragma once

#include <tenon/tensor.hpp>

#pragma GCC visibility push(default)
namespace tenon {

Tensor relu(const Tensor& input);
Tensor leaky_relu(const Tensor& input, double negative_slope = 0.01);
Tensor elu(const Tensor& input, double alpha = 1);
Tensor selu(const Tensor& input);

/// `leaky_relu` with a slope that is learned: `weight` has one element, or one for each position along axis 1.
Tensor prelu(const Tensor& input, const Tensor& weight);

/// Limits the input to [min_val, max_val], or to [0, 6]. Unlike `clamp`, these have no gradient at the limits.
Tensor hardtanh(const Tensor& input, double min_val = -1, double max_val = 1);
Tensor relu6(const Tensor& input);

/// `relu6(input + 3) / 6`, and the input times that.
Tensor hardsigmoid(const Tensor& input);
Tensor hardswish(const Tensor& input);

enum class GeluApproximation { none, tanh };

/// Options of `gelu`.
struct GeluOptions {
    GeluApproximation approximate = GeluApproximation::none;
};

Tensor gelu(const Tensor& input, const GeluOptions& options = {});
Tensor silu(const Tensor& input);
Tensor mish(const Tensor& input);
Tensor sigmoid(const Tensor& input);
Tensor logsigmoid(const Tensor& input);

/// The first half along an axis, times the sigmoid of the second.
Tensor glu(const Tensor& input, Axis dim = -1);

/// Options of `softplus`, which is linear where `beta * input` exceeds `threshold`.
struct SoftplusOptions {
    double beta = 1;
    double threshold = 20;
};

Tensor softplus(const Tensor& input, const SoftplusOptions& options = {});

/// Normalised exponentials along one axis, and their logarithms.
Tensor softmax(const Tensor& input, std::int64_t dim);
Tensor log_softmax(const Tensor& input, std::int64_t dim);

/// Options of `gumbel_softmax`.
struct GumbelSoftmaxOptions {
    /// The temperature. The lower it is, the nearer a draw is to one-hot.
    double tau = 1;
    /// Gives one-hot draws, with the gradient of the soft ones.
    bool hard = false;
    std::int64_t dim = -1;
};

/// A random draw from the categories of `logits` that can be differentiated.
Tensor gumbel_softmax(const Tensor& logits, const GumbelSoftmaxOptions& options = {});

}  // namespace tenon
#pragma GCC visibility pop
