// The families over a few outcomes. Each keeps the form of its parameter that it was given, and derives the other.
#include <tenon/distributions.hpp>
#include <tenon/ops.hpp>
#include <tenon/pointwise.hpp>

#include <cmath>

#include "tensor/image_order.hpp"
#include "tensor/promotion.hpp"

namespace tenon::distributions {
namespace {

const Operand& given_one(const char* name, const ProbsOrLogits& parameters) {
    if (parameters.probs.defined() == parameters.logits.defined()) fail(name, ": give either probs or logits");
    return parameters.probs.defined() ? parameters.probs : parameters.logits;
}

/// Away from 0 and 1, so that logarithms and their gradients are finite.
Tensor inside_ends(const Tensor& probs) {
    return clamp(probs, epsilon_of(probs.dtype()), 1 - epsilon_of(probs.dtype()));
}

/// `weight * value`, in which a weight of 0 wins over an infinity, also in the gradient.
Tensor weighted(const Tensor& weight, const Tensor& value) {
    return weight * where((weight == 0) & !isfinite(value), 0, value);
}

/// What the outcomes with these probabilities under p and q add to the divergence.
Tensor divergence_terms(const Tensor& p, const Tensor& q, const Tensor& log_ratio) {
    return where(p == 0, 0, where(q == 0, INFINITY, weighted(p, log_ratio)));
}

/// The mean of `-log_prob` over a coin that shows 1 with the probability `share`.
Tensor coin_cross_entropy(const Tensor& logits, const Tensor& share) {
    return -(weighted(share, logsigmoid(logits)) + weighted(1 - share, logsigmoid(-logits)));
}

}  // namespace

Bernoulli::Bernoulli(const ProbsOrLogits& parameters)
    : Distribution({.name = "Bernoulli", .has_rsample = false}, {parameters.validate_args}),
      has_logits_(parameters.logits.defined()) {
    given_ = broadcast({given_one("Bernoulli", parameters)})[0];
    if (!validates()) return;
    if (has_logits_) {
        require("logits", given_, "numbers", !isnan(given_));
    } else {
        require("probs", given_, "in [0, 1]", (given_ >= 0) & (given_ <= 1));
    }
}

Tensor Bernoulli::probs() const {
    return has_logits_ ? sigmoid(given_) : given_;
}

Tensor Bernoulli::logits() const {
    return has_logits_ ? given_ : logit(inside_ends(given_));
}

Tensor Bernoulli::entropy() const {
    return coin_cross_entropy(logits(), probs());
}

Tensor Bernoulli::variance() const {
    const Tensor p = probs();
    return p * (1 - p);
}

Tensor Bernoulli::draw(const Shape& shape) const {
    const Tensor wide = internal::widened(given_);
    const Tensor draws = rand(shape, {.dtype = wide.dtype(), .device = wide.device()});
    return (draws < (has_logits_ ? sigmoid(wide) : wide)).to(given_.dtype());
}

void Bernoulli::require_support(const Tensor& value) const {
    require("the value", value, "0 or 1", (value == 0) | (value == 1));
}

Tensor Bernoulli::log_density(const Tensor& value) const {
    return -coin_cross_entropy(logits(), value.to(given_.dtype()));
}

Tensor kl_divergence(const Bernoulli& p, const Bernoulli& q) {
    return named("kl_divergence", [&] {
        const Tensor own = p.logits(), other = q.logits(), p_one = p.probs(), q_one = q.probs();
        return divergence_terms(p_one, q_one, logsigmoid(own) - logsigmoid(other)) +
               divergence_terms(1 - p_one, 1 - q_one, logsigmoid(-own) - logsigmoid(-other));
    });
}

Categorical::Categorical(const ProbsOrLogits& parameters)
    : Distribution({.name = "Categorical", .has_rsample = false}, {parameters.validate_args}),
      has_logits_(parameters.logits.defined()) {
    const Tensor given = broadcast({given_one("Categorical", parameters)})[0];
    if (given.dim() == 0 || given.size(-1) == 0)
        fail("Categorical: the parameter needs a last axis of categories, but is ", given.shape());
    set_shapes(given.shape().part(0, given.dim() - 1));
    normalised_ = has_logits_ ? log_softmax(given, -1) : given / sum(given, -1, true);
    if (!validates()) return;
    if (has_logits_) {
        require("logits", given, "below infinity and not all -inf", !any(isnan(normalised_), -1));
    } else {
        require("probs", given, "finite, not negative and not all 0", all(normalised_ >= 0, -1));
    }
}

Tensor Categorical::probs() const {
    return has_logits_ ? exp(normalised_) : normalised_;
}

Tensor Categorical::logits() const {
    return has_logits_ ? normalised_ : log(inside_ends(normalised_));
}

Tensor Categorical::entropy() const {
    return -sum(weighted(probs(), logits()), -1);
}

Tensor Categorical::mean() const {
    return full(batch_shape(), NAN, {.dtype = normalised_.dtype(), .device = normalised_.device()});
}

/// As `multinomial` does, but without reading the probabilities.
Tensor Categorical::draw(const Shape& shape) const {
    const std::int64_t rows = batch_shape().numel(), categories = normalised_.size(-1);
    const std::int64_t count = shape.part(0, shape.size() - batch_shape().size()).numel();
    const Tensor wide = internal::regrouped(normalised_.to(DType::f64), {rows, categories});
    const Tensor totals = cumsum(has_logits_ ? exp(wide) : wide, 1);
    const Tensor targets = rand({rows, count}, {.dtype = DType::f64, .device = wide.device()}) * totals.slice(1, -1);
    return internal::regrouped(minimum(searchsorted(totals, targets, {.right = true}), categories - 1).t(), shape)
        .contiguous();
}

void Categorical::require_support(const Tensor& value) const {
    const std::int64_t count = normalised_.size(-1);
    const Tensor whole = value.to(DType::i64);
    require("the value", value, text_of("a whole number in [0, ", count, ")").c_str(),
            (whole == value) & (whole >= 0) & (whole < count));
}

Tensor Categorical::log_density(const Tensor& value) const {
    const Shape shape = broadcast_shapes(value.shape(), batch_shape());
    const Tensor places = value.detach().to(DType::i64).expand(shape);
    // One index into all the logits, since spreading them over the values would make their gradient as large.
    const std::int64_t count = normalised_.size(-1);
    const TensorOptions here{.device = normalised_.device()};
    const Tensor starts = (arange(batch_shape().numel(), here) * count).reshape(batch_shape());
    const Tensor checked = index_select(arange(count, here), 0, internal::regrouped(places, shape.numel()));
    const Tensor positions = internal::regrouped(checked.reshape(shape) + starts, shape.numel());
    return index_select(internal::regrouped(logits(), normalised_.numel()), 0, positions).reshape(shape);
}

Tensor kl_divergence(const Categorical& p, const Categorical& q) {
    return named("kl_divergence", [&] {
        const Tensor own = p.logits(), other = q.logits();
        if (own.size(-1) != other.size(-1)) fail(own.shape(), " and ", other.shape(), " differ in their categories");
        return sum(divergence_terms(p.probs(), q.probs(), own - other), -1);
    });
}

}  // namespace tenon::distributions
