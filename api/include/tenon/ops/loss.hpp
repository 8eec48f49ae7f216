// Loss functions.
#pragma once

#include <tenon/tensor.hpp>

#pragma GCC visibility push(default)
namespace tenon {

/// What becomes of the losses of the single samples.
enum class Reduction { none, sum, mean };

/// Options of `cross_entropy`.
struct CrossEntropyOptions {
    /// One weight for each class.
    Tensor weight = {};
    std::int64_t ignore_index = -100;
    Reduction reduction = Reduction::mean;
    double label_smoothing = 0;
};

/// `input` is logits, `[C]` or `[N, C, ...]`. `target` is class indices, with the input's shape less the class axis, or
/// floating probabilities with the input's shape, which are differentiable too.
Tensor cross_entropy(const Tensor& input, const Tensor& target, const CrossEntropyOptions& options = {});

/// Options of `nll_loss`.
struct NLLLossOptions {
    Tensor weight = {};
    std::int64_t ignore_index = -100;
    Reduction reduction = Reduction::mean;
};

/// `input` is log-probabilities and `target` class indices, shaped as for `cross_entropy`.
Tensor nll_loss(const Tensor& input, const Tensor& target, const NLLLossOptions& options = {});

/// Options of `mse_loss` and `l1_loss`.
struct LossOptions {
    Reduction reduction = Reduction::mean;
};

/// In these and the losses below, `input` and `target` must have one shape: broadcasting here is nearly always a
/// mistake.
Tensor mse_loss(const Tensor& input, const Tensor& target, const LossOptions& options = {});
Tensor l1_loss(const Tensor& input, const Tensor& target, const LossOptions& options = {});

/// Options of `huber_loss`.
struct HuberLossOptions {
    Reduction reduction = Reduction::mean;
    double delta = 1;
};

Tensor huber_loss(const Tensor& input, const Tensor& target, const HuberLossOptions& options = {});

/// Options of `binary_cross_entropy`.
struct BinaryCrossEntropyOptions {
    /// Scales each element's loss; it broadcasts to the input.
    Tensor weight = {};
    Reduction reduction = Reduction::mean;
};

/// `input` is probabilities, whose logarithms are limited to -100. One outside [0, 1] gives NaN.
Tensor binary_cross_entropy(const Tensor& input, const Tensor& target, const BinaryCrossEntropyOptions& options = {});

/// Options of `binary_cross_entropy_with_logits`.
struct BinaryCrossEntropyWithLogitsOptions {
    Tensor weight = {};
    Reduction reduction = Reduction::mean;
    /// Scales the loss of positive targets; it broadcasts to the input.
    Tensor pos_weight = {};
};

Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target,
                                        const BinaryCrossEntropyWithLogitsOptions& options = {});

}  // namespace tenon
#pragma GCC visibility pop
