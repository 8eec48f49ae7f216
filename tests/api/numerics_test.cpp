// Inputs of kinds that have gone wrong in other frameworks. The values are PyTorch's, in float64.
#include "testing.hpp"

namespace tenon::test {
namespace {

TENON_SUITE_ON_EACH_BACKEND(Numerics);

TEST_P(Numerics, SoftmaxAndCrossEntropyTakeExtremeLogits) {
    const Tensor logits = leaf({{1e8, 1e8}, {-1000, 1000}, {0, -INFINITY}});
    EXPECT_CLOSE(softmax(logits, 1), {{0.5, 0.5}, {0, 1}, {1, 0}});
    const Tensor losses = cross_entropy(logits, tensor({0, 0, 0}), {.reduction = Reduction::none});
    EXPECT_CLOSE(losses, {0.6931472, 2000, 0});
    EXPECT_CLOSE(grad(losses.sum(), logits), {{-0.5, 0.5}, {-1, 1}, {0, 0}});
}

TEST_P(Numerics, LongSumsKeepTheirAccuracy) {
    EXPECT_NEAR(sum(full(20'000'000, 0.1)).item(), 2e6, 20);
    const Tensor units = ones(1000, {.dtype = DType::bf16});
    EXPECT_EQ(sum(units).item(), 1000);
    EXPECT_EQ(dot(units, units).item(), 1000);
    EXPECT_EQ(mean(full(1000, 60000, {.dtype = DType::f16})).item(), 60000);
}

TEST_P(Numerics, VarianceSurvivesALargeMean) {
    const Tensor x = floats({30000, 30001, 30002, 30003});
    EXPECT_CLOSE(var(x, {}, {.correction = 0}), 1.25);
    EXPECT_CLOSE(batch_norm(x.reshape({4, 1}), {}, {}, {.training = true}).flatten(),
                 {-1.341635, -0.4472118, 0.4472118, 1.341635}, {.absolute = 5e-3});
}

TEST_P(Numerics, NanPassesThroughReluAndMaxima) {
    const Tensor x = floats({NAN, -1, 2, NAN, 3, 4});
    EXPECT_CLOSE(relu(x), {NAN, 0, 2, NAN, 3, 4});
    EXPECT_CLOSE(max_pool2d(x.reshape({1, 1, 1, 6}), {1, 2}).flatten(), {NAN, NAN, 4});
    EXPECT_CLOSE(max(x), NAN);
}

TEST_P(Numerics, SaturatedActivationsHaveExactGradients) {
    const Tensor x = leaf({-1000, -20, 1000});
    EXPECT_CLOSE(sigmoid(x), {0, 2.061154e-9, 1}, {.absolute = 0});
    EXPECT_CLOSE(grad(sigmoid(x).sum(), x), {0, 2.061154e-9, 0}, {.absolute = 0});
    const Tensor far = leaf({-1000, 1000});
    EXPECT_CLOSE(tanh(far), {-1, 1});
    EXPECT_CLOSE(grad(tanh(far).sum(), far), {0, 0});
}

TEST_P(Numerics, Tf32IsOffByDefault) {
    const double value = 1 + 0x1p-12;
    EXPECT_CLOSE(conv2d(full({8, 64, 16, 16}, value), ones({64, 64, 1, 1})), full({8, 64, 16, 16}, 64.015625));
    EXPECT_CLOSE(matmul(full({64, 64}, value), ones({64, 64})), full({64, 64}, 64.015625));
}

TEST_P(Numerics, MatmulTakesABroadcastOperand) {
    const Tensor a = leaf({{1, 2}, {3, 4}});
    const Tensor y = matmul(a.expand({2, 2, 2}), arange(8.0).reshape({2, 2, 2}));
    EXPECT_CLOSE(y, {{{4, 7}, {8, 15}}, {{16, 19}, {36, 43}}});
    EXPECT_CLOSE(grad(y.sum(), a), {{10, 18}, {10, 18}});
}

TEST_P(Numerics, RepeatedIndicesAndTiesShareTheGradient) {
    const Tensor x = leaf({5, 1, 5});
    EXPECT_CLOSE(grad(sum(x[tensor({2, 0, 2, 2})] * tensor({1, 2, 3, 4})), x), {2, 0, 8});
    EXPECT_ERROR(index_select(x, 0, tensor({3})), "index 3", "size 3");
    EXPECT_CLOSE(grad(max(x), x), {0.5, 0, 0.5});
    EXPECT_EQ(argmax(x).item<int>(), 0);
}

TEST_P(Numerics, PowersOfZeroHaveFiniteGradients) {
    const Tensor x = leaf({0, -2});
    const Tensor expected = floats({{0, 0}, {1, 1}, {0, -4}, {0, 12}});
    for (int exponent = 0; exponent < 4; ++exponent) {
        EXPECT_CLOSE(grad(pow(x, exponent).sum(), x), expected[exponent]);
        EXPECT_CLOSE(grad(pow(x, full(2, exponent)).sum(), x), expected[exponent]);
    }
}

TEST_P(Numerics, ProductHasTwoDerivativesAtZeros) {
    const auto slope = [](const Tensors& x) { return grad(prod(x[0]), x[0], {.create_graph = true}); };
    for (const Tensor& x : {leaf({2, 0, 3}, DType::f64), leaf({0, 5, 0}, DType::f64)}) {
        EXPECT_TRUE(gradcheck([](const Tensors& inputs) { return prod(inputs[0]); }, {x}));
        EXPECT_TRUE(gradcheck(slope, {x}));
    }
}

TEST_P(Numerics, LongSumsOfProductsLoseNoTerms) {
    const std::int64_t depth = GetParam() == std::string("cpu_reference") ? 100'003 : 20'000'003;
    for (const DType dtype : {DType::f32, DType::bf16}) {
        const Tensor x = full({depth, 2}, 0.1, {.dtype = dtype}),
                     weight = ones({1, 2}, {.dtype = dtype}).requires_grad_();
        const double term = x.get({0, 0});
        const Tolerance tolerance{.relative = dtype == DType::f32 ? 1e-4 : 1e-2};
        const double total = static_cast<double>(depth) * term * term;
        EXPECT_CLOSE(dot(x.flatten(), x.flatten()), 2 * total, tolerance);
        EXPECT_CLOSE(matmul(x.t().unsqueeze(0), x.unsqueeze(0)), full({1, 2, 2}, total), tolerance);
        EXPECT_CLOSE(linear(x.t(), x.t(), full(2, 1e3, {.dtype = dtype})), full({2, 2}, total + 1e3), tolerance);
        EXPECT_CLOSE(grad(linear(x, weight), weight, {.grad_outputs = {x.slice(1, 1)}}), full({1, 2}, total),
                     tolerance);
    }
}

TEST_P(Numerics, LongSumsOfAConvolutionsGradientLoseNoTerms) {
    if (GetParam() == std::string("cpu_reference")) GTEST_SKIP() << "it sums in f64, and slowly";
    for (const std::int64_t size : {1, 3}) {
        const Tensor x = full({65, 4, 256 + size - 1, 256 + size - 1}, 0.1).channels_last();
        const Tensor weight = ones({16, 4, size, size}).channels_last().requires_grad_();
        EXPECT_CLOSE(grad(0.1 * sum(conv2d(x, weight)), weight), full(weight.shape(), 65 * 655.36), {.relative = 1e-3});
    }
}

}  // namespace
}  // namespace tenon::test
