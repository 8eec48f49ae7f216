// Whatever takes a mean and a variance keeps its digits when the mean is far larger than the spread.
#include "testing.hpp"

namespace tenon::test {
namespace {

using Norm = std::function<Tensor(const Tensor&)>;

struct NormCase {
    const char* name;
    Shape shape;
    Norm norm;
};

Tensor over_rows(const Tensor& x) {
    return layer_norm(x, x.size(1));
}

Tensor over_batch(const Tensor& x) {
    return batch_norm(x, {}, {}, {.training = true});
}

/// On a GPU the rows go to one thread, a warp, a block, and the decomposition.
const NormCase cases[] = {
    {"layer_norm", {5, 7}, over_rows},
    {"layer_norm", {4, 1000}, over_rows},
    {"layer_norm", {3, 5001}, over_rows},
    {"layer_norm", {2, 10'007}, over_rows},
    {"group_norm", {3, 6, 9, 11}, [](const Tensor& x) { return group_norm(x, 2); }},
    {"instance_norm", {2, 8, 31, 33}, [](const Tensor& x) { return instance_norm(x); }},
    {"batch_norm", {3, 6, 9, 11}, over_batch},
    {"batch_norm", {7, 8, 31, 33}, over_batch},
    {"batch_norm", {1001, 1}, over_batch},
};

/// The result, and the input's gradient for `slopes`.
Tensors both_ways(const Norm& norm, const Tensor& input, const Tensor& slopes) {
    const Tensor x = input.detach().requires_grad_();
    const Tensor y = norm(x);
    return {y.detach(), grad({y}, {x}, {.grad_outputs = {slopes}})[0]};
}

/// A norm does not change when a number is added to its input, so `offsets` alone give the right answer. The mean is
/// stored in f32, as PyTorch's is, which allows `slack` in the result and that share of the gradient.
void expect_unmoved(const NormCase& each, const Tensor& offsets, double mean, double slack) {
    SCOPED_TRACE(text_of(each.name, each.shape, " about ", mean));
    const Tensor slopes = randn(each.shape);
    const Tensors expected = both_ways(each.norm, offsets, slopes);
    const double largest = max(abs(expected[1])).item();
    const auto eager = [&](const Tensor& x) { return both_ways(each.norm, x, slopes); };
    // The maps on both sides join the norm in one region.
    const Norm between_maps = [&](const Tensor& x) { return -each.norm(-x); };
    const auto compiled = compile([&](const Tensor& x) { return both_ways(between_maps, x, slopes); });
    const Tensor x = (offsets + mean).channels_last();
    for (const Tensors& results : {eager(x), compiled(x)}) {
        EXPECT_CLOSE(results[0], expected[0], {.relative = 0, .absolute = slack});
        EXPECT_CLOSE(results[1], expected[1], {.relative = 0, .absolute = slack * largest});
    }
}

TENON_SUITE_ON_EACH_BACKEND(LargeMeans);

TEST_P(LargeMeans, NormsOfAConstantAreZero) {
    for (const NormCase& each : cases) {
        for (const double value : {1234.567, 7.65e9, -3.21e20}) expect_unmoved(each, zeros(each.shape), value, 1e-5);
    }
}

TEST_P(LargeMeans, NormsKeepASmallSpread) {
    // Half the spacing of f32 at 30,000 is 1e-3, and that is exact to add to these offsets, whose deviation is 2.3.
    for (const NormCase& each : cases) expect_unmoved(each, randint(-256, 257, each.shape) / 64, 30'000, 1e-3);
}

TEST_P(LargeMeans, SixteenBitNormsOfAConstantAreZero) {
    for (const NormCase& each : cases) {
        for (const auto& [dtype, value] : {std::pair(DType::bf16, 7.65e9), {DType::f16, 1234.567}})
            EXPECT_EQ(max(abs(each.norm(full(each.shape, value, {.dtype = dtype})))).item(), 0)
                << each.name << each.shape;
    }
}

TEST_P(LargeMeans, SecondDerivativesStartFromTheSameGradient) {
    const Tensor slopes = randn({4, 1000});
    const Tensor x = full({4, 1000}, 7.65e9).requires_grad_();
    const Tensor gradient = grad({over_rows(x)}, {x}, {.grad_outputs = {slopes}, .create_graph = true})[0];
    EXPECT_CLOSE(gradient * std::sqrt(1e-5), slopes - mean(slopes, 1, true), {.absolute = 1e-5});
}

TEST_P(LargeMeans, VarianceOfAConstantIsZeroAndOfASmallSpreadIsKept) {
    const auto variance = [](const Tensor& x) { return var(x, 1); };
    const auto compiled = compile(variance);
    for (const double value : {1234.567, 7.65e9, -3.21e20}) {
        EXPECT_CLOSE(variance(full({3, 1001}, value)), {0, 0, 0}, {.absolute = 0});
        EXPECT_CLOSE(compiled(full({3, 1001}, value)), {0, 0, 0}, {.absolute = 0});
    }
    const Tensor offsets = randint(0, 3, {3, 1001}).to(DType::f32);
    EXPECT_CLOSE(variance(offsets + 1e7), variance(offsets));
}

TEST_P(LargeMeans, RunningStatisticsOfAConstantAreExact) {
    const Tensor means = zeros(6), variances = ones(6);
    batch_norm(full({3, 6, 9, 11}, 7.65e9), means, variances, {.training = true, .momentum = 1});
    EXPECT_CLOSE(means, full(6, 7.65e9), {.relative = 0});
    EXPECT_CLOSE(variances, zeros(6));
}

}  // namespace
}  // namespace tenon::test
