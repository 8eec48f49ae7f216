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

/// Options of `smooth_l1_loss`.
struct SmoothL1LossOptions {
    Reduction reduction = Reduction::mean;
    double beta = 1;
};

/// `huber_loss` with a delta of `beta`, divided by that; or `l1_loss` if it is 0.
Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, const SmoothL1LossOptions& options = {});

/// `batchmean` divides the sum by the size of axis 0, and so is the divergence itself. `mean` is over all elements.
enum class KLDivReduction { none, sum, mean, batchmean };

/// Options of `kl_div`.
struct KLDivOptions {
    KLDivReduction reduction = KLDivReduction::mean;
    bool log_target = false;
};

/// `input` is log-probabilities, and `target` probabilities or with `log_target` their logarithms.
Tensor kl_div(const Tensor& input, const Tensor& target, const KLDivOptions& options = {});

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

/// Options of `ctc_loss`.
struct CTCLossOptions {
    std::int64_t blank = 0;
    /// `mean` first divides each loss by its target's length.
    Reduction reduction = Reduction::mean;
    /// A target that its input is too short for then has a loss and a gradient of 0.
    bool zero_infinity = false;
};

/// Connectionist temporal classification of `log_probs`, `[T, N, C]` or `[T, C]`. The `targets` are padded to
/// `[N, S]`, or lie end to end in one vector, in which case their lengths are read from the device.
Tensor ctc_loss(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, const CTCLossOptions& options = {});

/// The cosine of the angle between vectors along an axis. The operands broadcast, and a norm counts as at least `eps`.
Tensor cosine_similarity(const Tensor& x1, const Tensor& x2, Axis dim = 1, double eps = 1e-8);

/// Options of `cosine_embedding_loss`.
struct CosineEmbeddingLossOptions {
    double margin = 0;
    Reduction reduction = Reduction::mean;
};

/// For vectors `[D]` or `[N, D]`: 1 less their cosine where `target` is 1, and its excess over the margin where it is
/// -1.
Tensor cosine_embedding_loss(const Tensor& input1, const Tensor& input2, const Tensor& target,
                             const CosineEmbeddingLossOptions& options = {});

/// Options of `triplet_margin_loss`.
struct TripletMarginLossOptions {
    double margin = 1;
    /// As in `norm`.
    double p = 2;
    /// Added to each element of a difference.
    double eps = 1e-6;
    /// Measures the negative from the positive where that is nearer.
    bool swap = false;
    Reduction reduction = Reduction::mean;
};

/// How far the negative falls short of being a margin further from the anchor than the positive, along the last axis.
Tensor triplet_margin_loss(const Tensor& anchor, const Tensor& positive, const Tensor& negative,
                           const TripletMarginLossOptions& options = {});

}  // namespace tenon
#pragma GCC visibility pop
