// The optimizers, with PyTorch's update rules and defaults. With `maximize`, each climbs instead of descending.
#pragma once

#include <tenon/optim/optimizer.hpp>

#include <array>

#pragma GCC visibility push(default)
namespace tenon::optim {

/// Options of SGD.
struct SGDOptions {
    double lr = 1e-3;
    double momentum = 0;
    /// The share of each gradient but the first that is kept out of the momentum.
    double dampening = 0;
    double weight_decay = 0;
    bool nesterov = false;
    bool maximize = false;
};

/// Stochastic gradient descent.
class SGD : public Optimizer {
public:
    explicit SGD(const ParameterGroups& parameters, const SGDOptions& options = {});

private:
    static void configure(Algorithm& algorithm);
    Values update(const Element& element) const override;
};

/// Options of Adam.
struct AdamOptions {
    double lr = 1e-3;
    std::array<double, 2> betas = {0.9, 0.999};
    double eps = 1e-8;
    double weight_decay = 0;
    /// Divides by the largest average of squares so far, not by the latest.
    bool amsgrad = false;
    bool maximize = false;
};

/// Adam, with weight decay added to the gradient.
class Adam : public Optimizer {
public:
    explicit Adam(const ParameterGroups& parameters, const AdamOptions& options = {});

protected:
    Adam(const ParameterGroups& parameters, const AdamOptions& options, bool decouples_decay);

private:
    static void configure(Algorithm& algorithm);
    Values update(const Element& element) const override;

    bool decouples_decay_;
};

/// Options of AdamW: those of Adam, with another default decay.
struct AdamWOptions {
    double lr = 1e-3;
    std::array<double, 2> betas = {0.9, 0.999};
    double eps = 1e-8;
    double weight_decay = 1e-2;
    bool amsgrad = false;
    bool maximize = false;
};

/// Adam with weight decay that is applied to the parameter, not added to the gradient.
class AdamW : public Adam {
public:
    explicit AdamW(const ParameterGroups& parameters, const AdamWOptions& options = {});
};

/// Options of RMSprop.
struct RMSpropOptions {
    double lr = 1e-2;
    /// How much of the average of squares each step keeps.
    double alpha = 0.99;
    double eps = 1e-8;
    double weight_decay = 0;
    double momentum = 0;
    /// Divides by the gradient's deviation, not by its root mean square.
    bool centered = false;
    bool maximize = false;
};

/// Divides each gradient by the root of a moving average of its square.
class RMSprop : public Optimizer {
public:
    explicit RMSprop(const ParameterGroups& parameters, const RMSpropOptions& options = {});

private:
    static void configure(Algorithm& algorithm);
    Values update(const Element& element) const override;
};

/// Options of Adagrad.
struct AdagradOptions {
    double lr = 1e-2;
    /// Step n divides the rate by `1 + (n - 1) * lr_decay`.
    double lr_decay = 0;
    double weight_decay = 0;
    double initial_accumulator_value = 0;
    double eps = 1e-10;
    bool maximize = false;
};

/// Divides each gradient by the root of the sum of all its squares so far.
class Adagrad : public Optimizer {
public:
    explicit Adagrad(const ParameterGroups& parameters, const AdagradOptions& options = {});

private:
    static void configure(Algorithm& algorithm);
    Values update(const Element& element) const override;
};

/// How Muon scales the rate for a matrix: by `sqrt(max(1, rows / columns))`, or by `0.2 * sqrt(max(rows, columns))`,
/// with which AdamW's rate and decay carry over.
enum class MuonAdjustment { original, match_rms_adamw };

/// Options of Muon.
struct MuonOptions {
    double lr = 1e-3;
    double weight_decay = 0.1;
    double momentum = 0.95;
    bool nesterov = true;
    /// Each of `ns_steps` Newton-Schulz steps takes a singular value s to `a s + b s^3 + c s^5`.
    std::array<double, 3> ns_coefficients = {3.4445, -4.7750, 2.0315};
    double eps = 1e-7;
    std::int64_t ns_steps = 5;
    MuonAdjustment adjust_lr_fn = MuonAdjustment::original;
};

/// Steps along the momentum once that has been made nearly orthogonal, in bf16. All parameters must be matrices.
class Muon : public Optimizer {
public:
    explicit Muon(const ParameterGroups& parameters, const MuonOptions& options = {});

private:
    static void configure(Algorithm& algorithm);
    Tensor direction(const Tensor& grad, const Tensors& moments, const Tensor& momentum) const override;
    Values update(const Element& element) const override;
};

}  // namespace tenon::optim
#pragma GCC visibility pop
