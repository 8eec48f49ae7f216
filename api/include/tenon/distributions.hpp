// Probability distributions, as in `torch.distributions`. Their parameters broadcast, and get gradients.
#pragma once

#include <tenon/tensor.hpp>

#pragma GCC visibility push(default)
namespace tenon::distributions {

/// `validate_args` checks the parameters, and each value given to `log_prob`. That waits for the device, and so is left
/// out inside `trace()`.
struct DistributionOptions {
    bool validate_args = true;
};

/// A batch of distributions of one family. Draws come from the default generator.
class Distribution {
public:
    virtual ~Distribution();

    /// The shape of the batch, and that of one draw from one of its members.
    const Shape& batch_shape() const { return batch_shape_; }
    const Shape& event_shape() const { return event_shape_; }

    /// Draws of the shape `[sample_shape..., batch_shape..., event_shape...]`, without a gradient.
    Tensor sample(const Shape& sample_shape = {}) const;

    /// The same with a gradient by the parameters, which is an error in a discrete family.
    Tensor rsample(const Shape& sample_shape = {}) const;

    /// The logarithm of the density or the probability. `value` ends in the event's shape, and the rest broadcasts.
    Tensor log_prob(const Tensor& value) const;

    /// The entropy, in nats, and the moments.
    virtual Tensor entropy() const = 0;
    virtual Tensor mean() const = 0;
    virtual Tensor variance() const = 0;
    virtual Tensor stddev() const;

protected:
    /// What the base class has to know of a family.
    struct Family {
        const char* name;
        bool has_rsample = true;
    };

    /// The constructor of a family goes on to call `set_shapes`, and `require` for each parameter.
    Distribution(Family family, const DistributionOptions& options);
    Distribution(const Distribution&) = default;
    Distribution& operator=(const Distribution&) = default;

    void set_shapes(Shape batch_shape, Shape event_shape = {});

    /// The parameters in one floating dtype, on one device and in one shape, which becomes the batch's.
    Tensors broadcast(List<TensorRef> parameters);

    /// Whether values are being checked now.
    bool validates() const;

    /// Throws "`role` must be `rule`" unless the bool `holds`, which has the first axes of `given`, is true throughout.
    void require(const char* role, const Tensor& given, const char* rule, const Tensor& holds) const;

    /// Draws of the whole `shape`, which ends in the batch's and the event's.
    virtual Tensor draw(const Shape& shape) const = 0;

    /// Calls `require` on a value. It is called only if values are being checked.
    virtual void require_support(const Tensor& value) const = 0;

    /// `log_prob` of a value whose shape fits.
    virtual Tensor log_density(const Tensor& value) const = 0;

private:
    Family family_;
    bool validate_args_;
    Shape batch_shape_;
    Shape event_shape_;
};

/// The Gaussian with the mean `loc` and the standard deviation `scale`.
class Normal : public Distribution {
public:
    Normal(const Operand& loc, const Operand& scale, const DistributionOptions& options = {});

    const Tensor& loc() const { return loc_; }
    const Tensor& scale() const { return scale_; }
    Tensor entropy() const override;
    Tensor mean() const override { return loc_; }
    Tensor variance() const override;
    Tensor stddev() const override { return scale_; }

private:
    Tensor draw(const Shape& shape) const override;
    void require_support(const Tensor& value) const override;
    Tensor log_density(const Tensor& value) const override;

    Tensor loc_;
    Tensor scale_;
};

/// Even over [low, high).
class Uniform : public Distribution {
public:
    Uniform(const Operand& low, const Operand& high, const DistributionOptions& options = {});

    const Tensor& low() const { return low_; }
    const Tensor& high() const { return high_; }
    Tensor entropy() const override;
    Tensor mean() const override;
    Tensor variance() const override;

private:
    Tensor draw(const Shape& shape) const override;
    void require_support(const Tensor& value) const override;
    Tensor log_density(const Tensor& value) const override;

    Tensor low_;
    Tensor high_;
};

/// Over positive numbers, with a density in proportion to `x^(concentration - 1) * exp(-rate * x)`.
class Gamma : public Distribution {
public:
    Gamma(const Operand& concentration, const Operand& rate, const DistributionOptions& options = {});

    const Tensor& concentration() const { return concentration_; }
    const Tensor& rate() const { return rate_; }
    Tensor entropy() const override;
    Tensor mean() const override;
    Tensor variance() const override;

private:
    Tensor draw(const Shape& shape) const override;
    void require_support(const Tensor& value) const override;
    Tensor log_density(const Tensor& value) const override;

    Tensor concentration_;
    Tensor rate_;
};

/// Over vectors of shares that add up to 1, along the last axis.
class Dirichlet : public Distribution {
public:
    explicit Dirichlet(const Tensor& concentration, const DistributionOptions& options = {});

    const Tensor& concentration() const { return concentration_; }
    Tensor entropy() const override;
    Tensor mean() const override;
    Tensor variance() const override;

private:
    Tensor draw(const Shape& shape) const override;
    void require_support(const Tensor& value) const override;
    Tensor log_density(const Tensor& value) const override;

    Tensor concentration_;
};

/// Over [0, 1], with a density in proportion to `x^(concentration1 - 1) * (1 - x)^(concentration0 - 1)`.
class Beta : public Distribution {
public:
    Beta(const Operand& concentration1, const Operand& concentration0, const DistributionOptions& options = {});

    const Tensor& concentration1() const { return concentration1_; }
    const Tensor& concentration0() const { return concentration0_; }
    Tensor entropy() const override;
    Tensor mean() const override;
    Tensor variance() const override;

private:
    Tensor draw(const Shape& shape) const override;
    void require_support(const Tensor& value) const override;
    Tensor log_density(const Tensor& value) const override;

    Tensor concentration1_;
    Tensor concentration0_;
};

/// The spread of a MultivariateNormal, `[..., n, n]`, of which exactly one form is given.
struct Covariance {
    Tensor covariance_matrix = {};
    Tensor precision_matrix = {};
    /// The covariance's Cholesky factor, which is the cheapest form.
    Tensor scale_tril = {};
    bool validate_args = true;
};

/// The Gaussian over vectors, along the last axis: `MultivariateNormal(loc, {.covariance_matrix = sigma})`.
class MultivariateNormal : public Distribution {
public:
    MultivariateNormal(const Tensor& loc, const Covariance& spread);

    const Tensor& loc() const { return loc_; }
    /// It is not broadcast to the batch.
    const Tensor& scale_tril() const { return scale_tril_; }
    Tensor covariance_matrix() const;
    Tensor entropy() const override;
    Tensor mean() const override { return loc_; }
    Tensor variance() const override;

private:
    Tensor draw(const Shape& shape) const override;
    void require_support(const Tensor& value) const override;
    Tensor log_density(const Tensor& value) const override;

    Tensor loc_;
    Tensor scale_tril_;
};

/// The parameters of a discrete family, of which exactly one is given: `Categorical({.logits = scores})`.
struct ProbsOrLogits {
    Operand probs = {};
    Operand logits = {};
    bool validate_args = true;
};

/// 1 with the probability `probs`, which is `sigmoid(logits)`, and else 0. Draws are floating.
class Bernoulli : public Distribution {
public:
    explicit Bernoulli(const ProbsOrLogits& parameters);

    Tensor probs() const;
    Tensor logits() const;
    Tensor entropy() const override;
    Tensor mean() const override { return probs(); }
    Tensor variance() const override;

private:
    Tensor draw(const Shape& shape) const override;
    void require_support(const Tensor& value) const override;
    Tensor log_density(const Tensor& value) const override;

    Tensor given_;
    bool has_logits_;
};

/// An i64 position along the last axis of the parameter, which need not be normalised. Mean and variance are NaN.
class Categorical : public Distribution {
public:
    explicit Categorical(const ProbsOrLogits& parameters);

    /// Both are normalised.
    Tensor probs() const;
    Tensor logits() const;
    Tensor entropy() const override;
    Tensor mean() const override;
    Tensor variance() const override { return mean(); }

private:
    Tensor draw(const Shape& shape) const override;
    void require_support(const Tensor& value) const override;
    Tensor log_density(const Tensor& value) const override;

    Tensor normalised_;
    bool has_logits_;
};

/// The Kullback-Leibler divergence KL(p || q) within one family. The batches broadcast.
Tensor kl_divergence(const Normal& p, const Normal& q);
Tensor kl_divergence(const Uniform& p, const Uniform& q);
Tensor kl_divergence(const Gamma& p, const Gamma& q);
Tensor kl_divergence(const Dirichlet& p, const Dirichlet& q);
Tensor kl_divergence(const Beta& p, const Beta& q);
Tensor kl_divergence(const MultivariateNormal& p, const MultivariateNormal& q);
Tensor kl_divergence(const Bernoulli& p, const Bernoulli& q);
Tensor kl_divergence(const Categorical& p, const Categorical& q);

}  // namespace tenon::distributions
#pragma GCC visibility pop
