// The families whose draws are a fixed one, scaled and shifted.
#include <tenon/distributions.hpp>
#include <tenon/ops.hpp>

#include <cmath>

namespace tenon::distributions {
namespace {

/// log(sqrt(2 pi)).
constexpr double log_root_two_pi = 0.91893853320467274;

}  // namespace

Normal::Normal(const Operand& loc, const Operand& scale, const DistributionOptions& options)
    : Distribution({"Normal"}, options) {
    const Tensors both = broadcast({loc, scale});
    loc_ = both[0];
    scale_ = both[1];
    if (!validates()) return;
    require("loc", loc_, "a number", !isnan(loc_));
    require("scale", scale_, "positive", scale_ > 0);
}

Tensor Normal::entropy() const {
    return log(scale_) + (0.5 + log_root_two_pi);
}

Tensor Normal::variance() const {
    return pow(scale_, 2);
}

Tensor Normal::draw(const Shape& shape) const {
    return loc_ + randn(shape, {.dtype = loc_.dtype(), .device = loc_.device()}) * scale_;
}

void Normal::require_support(const Tensor& value) const {
    require("the value", value, "a number", !isnan(value));
}

Tensor Normal::log_density(const Tensor& value) const {
    return -0.5 * pow((value - loc_) / scale_, 2) - (log(scale_) + log_root_two_pi);
}

Tensor kl_divergence(const Normal& p, const Normal& q) {
    return named("kl_divergence", [&] {
        const Tensor ratio = p.scale() / q.scale();
        return 0.5 * (pow(ratio, 2) + pow((p.loc() - q.loc()) / q.scale(), 2) - 1) - log(ratio);
    });
}

Uniform::Uniform(const Operand& low, const Operand& high, const DistributionOptions& options)
    : Distribution({"Uniform"}, options) {
    const Tensors both = broadcast({low, high});
    low_ = both[0];
    high_ = both[1];
    if (validates()) require("low", low_, "less than high", low_ < high_);
}

Tensor Uniform::entropy() const {
    return log(high_ - low_);
}

Tensor Uniform::mean() const {
    return (low_ + high_) / 2;
}

Tensor Uniform::variance() const {
    return pow(high_ - low_, 2) / 12;
}

Tensor Uniform::draw(const Shape& shape) const {
    const Tensor draws = low_ + rand(shape, {.dtype = low_.dtype(), .device = low_.device()}) * (high_ - low_);
    // Rounding can reach the upper end, where the density is 0.
    return where(draws < high_, draws, low_);
}

void Uniform::require_support(const Tensor& value) const {
    require("the value", value, "between low and high", (value >= low_) & (value <= high_));
}

Tensor Uniform::log_density(const Tensor& value) const {
    return log(((value >= low_) & (value < high_)).to(low_.dtype())) - entropy();
}

Tensor kl_divergence(const Uniform& p, const Uniform& q) {
    return named("kl_divergence", [&] {
        return where((q.low() > p.low()) | (q.high() < p.high()), INFINITY, q.entropy() - p.entropy());
    });
}

}  // namespace tenon::distributions
