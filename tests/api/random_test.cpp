#include <tenon/plugin/philox.hpp>

#include "testing.hpp"

namespace tenon::test {
namespace {

TENON_SUITE_ON_EACH_BACKEND(Random);

constexpr int many = 40'000;

/// The share of `draws` that fell on each of `count` values.
Tensor shares(const Tensor& draws, std::int64_t count) {
    return one_hot(draws.flatten(), count).to(DType::f32).mean(0);
}

TEST(Philox, GivesThePublishedKnownAnswers) {
    using Words = std::array<std::uint32_t, 4>;
    EXPECT_EQ(plugin::philox(0, 0, 0), (Words{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
    EXPECT_EQ(plugin::philox(0x299f31d0a4093822, 0x0370734413198a2e, 0x85a308d3243f6a88),
              (Words{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}));
}

TEST_P(Random, DrawsDependOnlyOnSeedCounterAndPosition) {
    Generator generator(42);
    rand(1, {.generator = &generator});
    const Tensor strided = empty({5, 7}).t().uniform_(0, 1, &generator);
    const std::vector<float> values = strided.to_vector<float>();
    for (std::size_t at = 0; at < values.size(); ++at) EXPECT_EQ(values[at], plugin::random_f32(42, 1, at));
    EXPECT_EQ(default_generator().state().counter, 0);
}

TEST_P(Random, UniformAndNormalHaveTheirMoments) {
    const Tensor flat = uniform(-1, 3, many);
    EXPECT_NEAR(mean(flat).item(), 1, 0.03);
    EXPECT_NEAR(var(flat).item(), 4.0 / 3, 0.03);
    for (const DType dtype : {DType::bf16, DType::f16}) EXPECT_LT(max(rand(many, {.dtype = dtype})).item(), 1);
    for (const DType dtype : {DType::f32, DType::f64}) {
        const Tensor bell = (normal(5, 2, many, {.dtype = dtype}) - 5) / 2;
        EXPECT_NEAR(mean(bell).item(), 0, 0.02);
        EXPECT_NEAR(stddev(bell).item(), 1, 0.02);
        EXPECT_NEAR(mean(pow(bell, 4)).item(), 3, 0.2);
    }
    EXPECT_ERROR(normal(0, -1, 2), "normal", "-1");
    EXPECT_ERROR(rand(2, {.dtype = DType::i32}), "floating");
}

TEST_P(Random, IntegersAreEvenlySpread) {
    EXPECT_CLOSE(shares(randint(-1, 3, many) + 1, 4), {0.25, 0.25, 0.25, 0.25}, {.absolute = 0.01});
    const Tensor order = randperm(500);
    EXPECT_TRUE(equal(sort(order).values, arange(500)));
    EXPECT_LT(sum(order == arange(500)).item(), 10);
    EXPECT_ERROR(randint(3, 3, 1), "randint", "[3, 3)");
}

TEST_P(Random, BernoulliAndMultinomialFollowTheirWeights) {
    EXPECT_CLOSE(bernoulli(floats({0, 0.3, 1}).expand({many, 3})).mean(0), {0, 0.3, 1}, {.absolute = 0.01});
    const auto drawn = compile([](const Tensor& p) { return bernoulli(p); });
    for (const double wrong : {1.5, -0.5, double{NAN}}) {
        EXPECT_ERROR(bernoulli(floats({wrong})), current_device().is_cpu() ? "[0, 1]" : "division by zero");
        EXPECT_ERROR(drawn(floats({wrong})).item(), "division by zero");
    }
    EXPECT_CLOSE(drawn(floats({0, 1})), {0, 1});

    const Tensor weights = floats({0, 1, 0, 3, 0});
    const Tensor replaced = shares(multinomial(weights, many, {.replacement = true}), 5);
    EXPECT_CLOSE(replaced, weights / 4, {.relative = 0.04, .absolute = 0});
    const Tensor pairs = multinomial(weights.expand({many, 5}), 2);
    EXPECT_CLOSE(shares(pairs.select(1, 0), 5), weights / 4, {.relative = 0.04, .absolute = 0});
    EXPECT_TRUE(all(pairs.sum(1) == 4).item<bool>());
    EXPECT_ERROR(multinomial(weights, 3), "fewer than 3");
    EXPECT_ERROR(multinomial(floats({1, -1}), 1), "negative");
}

TEST_P(Random, DropoutScalesWhatItKeeps) {
    const Tensor x = ones(100'000, {.requires_grad = true});
    nn::Dropout layer(0.2);
    const Tensor first = layer(x);
    const Tensor second = layer(x);
    EXPECT_NEAR(sum(first == 0).item(), 20'000, 700);
    EXPECT_TRUE(all((first == 0) | (first == 1.25)).item<bool>());
    EXPECT_CLOSE(grad(first.sum(), x), first);
    EXPECT_FALSE(equal(first, second));
    manual_seed(0);
    EXPECT_TRUE(equal(layer(x), first));
    EXPECT_TRUE(equal(layer(x), second));
    layer.eval();
    EXPECT_TRUE(layer(x).is_same(x));
    EXPECT_CLOSE(dropout(ones(3), 1), {0, 0, 0});
    EXPECT_ERROR(dropout(x, 1.5), "p must", "1.5");
}

}  // namespace
}  // namespace tenon::test
