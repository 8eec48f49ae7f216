// Draws and checks. PyTorch's fixtures cover what distributions compute.
#include <tenon/distributions.hpp>

#include "testing.hpp"

namespace tenon::test {
namespace {

using namespace distributions;

TENON_SUITE_ON_EACH_BACKEND(Distributions);

constexpr std::int64_t draws = 2000;

/// The mean along axis 0 is within five of its standard errors.
void expect_mean(const Tensor& values, const Tensor& expected) {
    const Tensor errors = abs(mean(values, 0) - expected) * std::sqrt(values.size(0));
    EXPECT_TRUE(all(errors <= 5 * stddev(values, 0) + 1e-6).item<bool>()) << mean(values, 0) << " against " << expected;
}

TEST_P(Distributions, DrawsHaveTheStatedMomentsAndEntropy) {
    manual_seed(1);
    const Tensor a = floats({0.6, 40}), b = floats({1.5, 41});
    const auto check = [](const Distribution& family) {
        const Tensor x = family.sample(draws);
        expect_mean(x, family.mean());
        expect_mean(pow(x - family.mean(), 2), family.variance());
        expect_mean(-family.log_prob(x), family.entropy());
    };
    check(Normal(a, b));
    check(Uniform(a, b));
    check(Gamma(a, b));
    check(Beta(a, b));
    check(Dirichlet(floats({{0.6, 2, 7}})));
    check(Bernoulli({.probs = floats({0, 0.3, 1})}));
    check(Bernoulli({.logits = -1.0}));
}

TEST_P(Distributions, MultivariateDrawsHaveTheirCovariance) {
    manual_seed(0);
    const Tensor loc = floats({1, -2}), covariance = floats({{2, -0.9}, {-0.9, 0.5}});
    const Tensor centred =
        distributions::MultivariateNormal(loc, {.covariance_matrix = covariance}).sample(10'000) - loc;
    EXPECT_CLOSE(matmul(centred.t(), centred) / 10'000, covariance, {0.06, 0});
    EXPECT_ERROR(distributions::MultivariateNormal(loc, {.covariance_matrix = -covariance}), "positive definite");
    EXPECT_ERROR(distributions::MultivariateNormal(loc, {.scale_tril = covariance}), "lower triangular");
}

TEST_P(Distributions, CategoriesAreDrawnAsOftenAsTheyAreLikely) {
    manual_seed(2);
    const Tensor probs = floats({{0, 0.25, 0.75}, {0.5, 0.5, 0}});
    expect_mean(one_hot(Categorical({.probs = 3 * probs}).sample(draws), 3).to(DType::f32), probs);
    expect_mean(one_hot(Categorical({.logits = log(probs) + 9}).sample(draws), 3).to(DType::f32), probs);
    expect_mean(gumbel_softmax(log(probs).expand({draws, 2, 3}), {.tau = 2, .hard = true}), probs);
    EXPECT_EQ(Categorical({.probs = probs}).sample({4, 5}).shape(), Shape(4, 5, 2));
}

TEST_P(Distributions, AHardGumbelDrawHasTheGradientOfTheSoftOne) {
    const Tensor logits = leaf({{1, 0, 2}, {0, 0, -1}}), weights = floats({1, -2, 4});
    const auto gradient = [&](bool hard) {
        manual_seed(3);
        return grad(sum(gumbel_softmax(logits, {.hard = hard}) * weights), logits);
    };
    EXPECT_CLOSE(gradient(true), gradient(false));
}

// Where one concentration is 1, a quantile has a formula. Other gradients are held to that of the mean.
TEST_P(Distributions, ImplicitGradientsKeepADrawAtItsQuantile) {
    manual_seed(4);
    const Tensor a = tensor({0.3, 1.0, 4.0, 3000.0}, {.dtype = DType::f64}).repeat({20, 1}).requires_grad_();
    const Tensor x = Beta(a, 1).rsample(), y = Beta(1, a).rsample();
    EXPECT_CLOSE(grad(sum(x), a), -x * log(x) / a, {.absolute = 1e-14});
    EXPECT_CLOSE(grad(sum(y), a), (1 - y) * log1p(-y) / a, {.absolute = 1e-14});

    const Tensor c = floats({0.05, 1, 30}).repeat({draws / 4, 1}).requires_grad_();
    expect_mean(grad(sum(Gamma(c, 2).rsample()), c), floats(0.5));
    const Tensor means = Dirichlet(c).mean().select(1, 1);
    expect_mean(grad(sum(Dirichlet(c).rsample().select(1, 1)), c), grad(sum(means), c)[0]);
    EXPECT_FALSE(Gamma(c, 2).sample().requires_grad());
}

TEST_P(Distributions, TinyConcentrationsGiveDrawsInsideTheSupport) {
    for (const DType dtype : {DType::f32, DType::bf16, DType::f16}) {
        const Tensor a = full(50, 1e-3, {.dtype = dtype, .requires_grad = true});
        const Tensor x = Beta(a, a).rsample(), y = Gamma(a, 4).rsample();
        EXPECT_TRUE(all((x > 0) & (x < 1) & (y > 0) & isfinite(grad(sum(x + y), a))).item<bool>()) << dtype;
    }
}

TEST_P(Distributions, MaskedCategoriesLeaveGradientsFinite) {
    const Tensor logits = leaf({0, 1, 5}), mask = tensor({false, false, true});
    const auto facts = [](const Tensor& scores) {
        const Categorical p({.logits = scores}), q({.logits = 2 * scores});
        return p.entropy() + kl_divergence(p, q) + p.log_prob(tensor(1));
    };
    EXPECT_CLOSE(grad(facts(logits.masked_fill(mask, -INFINITY)), logits), grad(facts(logits.slice(0, 0, 2)), logits));
}

TEST_P(Distributions, CompiledAndTracedTheyDrawAsEagerCodeDoes) {
    const auto step = [](const Tensor& x, bool checks) {
        const Categorical choice({.logits = x, .validate_args = checks});
        const Tensor a = exp(x), picked = choice.sample();
        return Normal(x, a, {checks}).rsample() + Beta(a, 2, {checks}).rsample() +
               choice.log_prob(picked).unsqueeze(1) + Bernoulli({.logits = x, .validate_args = checks}).sample() +
               gumbel_softmax(x);
    };
    const Tensor x = floats({{0, 1, -1}, {2, 0, 0.5}});
    const auto compiled = compile(step);
    const auto traced = trace([&](const Tensor& given) { return step(given, true); }, x);
    for (const int seed : {5, 6, 7}) {
        manual_seed(seed);
        const Tensor expected = step(x, true);
        manual_seed(seed);
        EXPECT_CLOSE(compiled(x, seed == 5), expected, {.relative = 1e-4, .absolute = 1e-4});
        manual_seed(seed);
        EXPECT_CLOSE(traced(x), expected, {.relative = 1e-4, .absolute = 1e-4});
    }
    EXPECT_LACKS(compiled.plan(), "then ");
}

TEST_P(Distributions, SayWhichArgumentIsWrong) {
    EXPECT_ERROR(Normal(0, floats({1, -2})), "Normal: scale must be positive", "f32[2] holds -2");
    EXPECT_ERROR(Normal(NAN, 1), "loc", "nan");
    EXPECT_ERROR(Normal(ones(2), ones(3)), "Normal", "[2]", "[3]");
    EXPECT_ERROR(Normal(ones(2), 1).log_prob(ones(3)), "Normal", "[2]", "[3]");
    EXPECT_ERROR(Uniform(1, 1), "less than high");
    EXPECT_ERROR(Uniform(floats({0, 2}), 3).log_prob(floats(1)), "Uniform: the value", "holds 1");
    EXPECT_ERROR(Gamma(1, 0), "rate");
    EXPECT_ERROR(Gamma(1, 1).log_prob(floats(-1)), "at least 0");
    EXPECT_ERROR(Beta(1, 0), "concentration0");
    EXPECT_ERROR(Beta(1, 1).log_prob(floats(2)), "Beta: the value must be in [0, 1]");
    EXPECT_ERROR(Dirichlet(ones(2)).log_prob(ones(2)), "add up to 1");
    EXPECT_ERROR(Dirichlet(ones(2)).log_prob(ones(1)), "event's shape [2]");
    EXPECT_ERROR(Bernoulli({.probs = 1.5}), "[0, 1]", "1.5");
    EXPECT_ERROR(Bernoulli({.probs = 0.5}).log_prob(floats(0.5)), "0 or 1");
    EXPECT_ERROR(Bernoulli({.probs = 0.5}).rsample(), "no gradient");
    EXPECT_ERROR(Categorical({.probs = ones(2), .logits = ones(2)}), "either");
    EXPECT_ERROR(Categorical({.probs = floats({{1, 1}, {2, -1}})}), "probs must be", "[2, 2]");
    EXPECT_ERROR(Categorical({.logits = floats({-INFINITY, -INFINITY})}), "logits must be");
    EXPECT_ERROR(Categorical({.logits = ones(2)}).log_prob(tensor(2)), "[0, 2)");
    EXPECT_CLOSE(Uniform(0, 1, {.validate_args = false}).log_prob(floats(2)), -INFINITY);
}

}  // namespace
}  // namespace tenon::test
