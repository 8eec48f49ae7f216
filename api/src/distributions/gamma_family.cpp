// Gamma, and the families whose draws are shares of several of its draws. A Beta is a Dirichlet of two.
#include <tenon/distributions.hpp>
#include <tenon/ops.hpp>

#include "gamma_draws.hpp"
#include "tensor/promotion.hpp"

namespace tenon::distributions {
namespace {

/// `log(x^(concentration - 1))`, where 0^0 is 1.
Tensor log_power(const Tensor& x, const Tensor& concentration) {
    return (concentration - 1) * log(where((concentration == 1) & (x == 0), 1, x));
}

/// The logarithm of the integral of a Dirichlet's powers.
Tensor log_normaliser(const Tensor& concentration) {
    return sum(lgamma(concentration), -1) - lgamma(sum(concentration, -1));
}

/// The mean of the logarithm of each share.
Tensor mean_logs(const Tensor& concentration) {
    return digamma(concentration) - digamma(sum(concentration, -1, true));
}

Dirichlet as_dirichlet(const Beta& beta) {
    return Dirichlet(stack({beta.concentration1(), beta.concentration0()}, -1), {.validate_args = false});
}

}  // namespace

Gamma::Gamma(const Operand& concentration, const Operand& rate, const DistributionOptions& options)
    : Distribution({"Gamma"}, options) {
    const Tensors both = broadcast({concentration, rate});
    concentration_ = both[0];
    rate_ = both[1];
    if (!validates()) return;
    require("concentration", concentration_, "positive", concentration_ > 0);
    require("rate", rate_, "positive", rate_ > 0);
}

Tensor Gamma::entropy() const {
    return concentration_ - log(rate_) + lgamma(concentration_) + (1 - concentration_) * digamma(concentration_);
}

Tensor Gamma::mean() const {
    return concentration_ / rate_;
}

Tensor Gamma::variance() const {
    return mean() / rate_;
}

Tensor Gamma::draw(const Shape& shape) const {
    return maximum(internal::draw_gamma(concentration_.expand(shape)) / rate_, internal::tiniest(rate_.dtype()));
}

void Gamma::require_support(const Tensor& value) const {
    require("the value", value, "at least 0", value >= 0);
}

Tensor Gamma::log_density(const Tensor& value) const {
    return concentration_ * log(rate_) - lgamma(concentration_) + log_power(value, concentration_) - rate_ * value;
}

Tensor kl_divergence(const Gamma& p, const Gamma& q) {
    return named("kl_divergence", [&] {
        const Tensor &a = p.concentration(), &b = q.concentration();
        return b * log(p.rate() / q.rate()) + (lgamma(b) - lgamma(a)) + (a - b) * digamma(a) +
               (q.rate() - p.rate()) * p.mean();
    });
}

Dirichlet::Dirichlet(const Tensor& concentration, const DistributionOptions& options)
    : Distribution({"Dirichlet"}, options) {
    concentration_ = broadcast({concentration})[0];
    if (concentration.dim() == 0 || concentration.size(-1) == 0)
        fail("Dirichlet: the concentration needs a last axis of shares, but is ", concentration.shape());
    set_shapes(concentration.shape().part(0, concentration.dim() - 1), concentration.size(-1));
    if (validates()) require("concentration", concentration_, "positive", concentration_ > 0);
}

Tensor Dirichlet::entropy() const {
    return log_normaliser(concentration_) - sum((concentration_ - 1) * mean_logs(concentration_), -1);
}

Tensor Dirichlet::mean() const {
    return concentration_ / sum(concentration_, -1, true);
}

Tensor Dirichlet::variance() const {
    const Tensor total = sum(concentration_, -1, true);
    return mean() * ((total - concentration_) / total) / (total + 1);
}

Tensor Dirichlet::draw(const Shape& shape) const {
    return internal::draw_dirichlet(concentration_.expand(shape));
}

void Dirichlet::require_support(const Tensor& value) const {
    // PyTorch's 1e-6, unless the dtype cannot come that near.
    const double slack = std::max(1e-6, is_floating(value.dtype()) ? 2 * epsilon_of(value.dtype()) : 0);
    require("the value", value, "shares that add up to 1",
            all(value >= 0, -1) & (abs(sum(internal::widened(value), -1) - 1) < slack));
}

Tensor Dirichlet::log_density(const Tensor& value) const {
    return sum(log_power(value, concentration_), -1) - log_normaliser(concentration_);
}

Tensor kl_divergence(const Dirichlet& p, const Dirichlet& q) {
    return named("kl_divergence", [&] {
        const Tensor &a = p.concentration(), &b = q.concentration();
        if (p.event_shape() != q.event_shape()) fail(a.shape(), " and ", b.shape(), " differ in their shares");
        return log_normaliser(b) - log_normaliser(a) + sum((a - b) * mean_logs(a), -1);
    });
}

Beta::Beta(const Operand& concentration1, const Operand& concentration0, const DistributionOptions& options)
    : Distribution({"Beta"}, options) {
    const Tensors both = broadcast({concentration1, concentration0});
    concentration1_ = both[0];
    concentration0_ = both[1];
    if (!validates()) return;
    require("concentration1", concentration1_, "positive", concentration1_ > 0);
    require("concentration0", concentration0_, "positive", concentration0_ > 0);
}

Tensor Beta::entropy() const {
    return as_dirichlet(*this).entropy();
}

Tensor Beta::mean() const {
    return concentration1_ / (concentration1_ + concentration0_);
}

Tensor Beta::variance() const {
    const Tensor total = concentration1_ + concentration0_;
    return mean() * (concentration0_ / total) / (total + 1);
}

Tensor Beta::draw(const Shape& shape) const {
    const Tensor both = stack({concentration1_.expand(shape), concentration0_.expand(shape)}, -1);
    return internal::draw_dirichlet(both).select(-1, 0).contiguous();
}

void Beta::require_support(const Tensor& value) const {
    require("the value", value, "in [0, 1]", (value >= 0) & (value <= 1));
}

Tensor Beta::log_density(const Tensor& value) const {
    return log_power(value, concentration1_) + log_power(1 - value, concentration0_) -
           log_normaliser(as_dirichlet(*this).concentration());
}

Tensor kl_divergence(const Beta& p, const Beta& q) {
    return kl_divergence(as_dirichlet(p), as_dirichlet(q));
}

}  // namespace tenon::distributions
