#include <thread>

#include "testing.hpp"

namespace tenon::test {
namespace {

TENON_SUITE_ON_EACH_BACKEND(Trace);

TEST_P(Trace, RunsTheFunctionOnceAndItsOpsNever) {
    const Tensor total = zeros(2);
    int runs = 0;
    const auto traced =
        trace([&](const Tensor& x) { return total.add_(x * ++runs) + tensor({1.0, 2.0}).add_(1); }, ones(2));
    EXPECT_CLOSE(total, {0, 0});
    Tensors results;
    for (int call = 1; call <= 12; ++call) results.push_back(traced(floats({1, 2})));
    for (int call = 1; call <= 12; ++call) EXPECT_CLOSE(results[call - 1], {call + 2, 2 * call + 3});
    EXPECT_EQ(runs, 1);
}

TEST_P(Trace, PrintsTheOpsAsTheyWereApplied) {
    const auto traced = trace([](const Tensor& x) { return softmax(matmul(x, x.t()), 1); }, ones({2, 3}));
    EXPECT_HOLDS(to_string(traced),
                 "inputs %0\noutputs %2\n%1 f32[2, 2] = matmul(%0 f32[2, 3], %0 f32[3, 2]/[1, 3])\n%2 f32[2, 2] = "
                 "softmax(%1 f32[2, 2])");
}

TEST_P(Trace, SeesItsWeightsChangeInPlace) {
    const nn::Linear layer(4, 3);
    const NoGrad no_grad;
    const Tensor x = randn({2, 4});
    const auto traced = trace([&](const Tensor& given) { return relu(layer(given)); }, x);
    for (int call = 0; call < 6; ++call) {
        EXPECT_CLOSE(traced(x), relu(layer(x)));
        layer.weight.mul_(-1.5);
    }
}

TEST_P(Trace, TakesOtherStridesAndWritesThroughThem) {
    const auto traced = trace(
        [](const Tensor& x, int factor, const std::optional<Tensor>& shift) {
            x.mul_(factor);
            return std::pair(x, sum(x + *shift));
        },
        ones(2), 3, std::optional(ones(2)));
    const Tensor matrix = floats({{1, 2}, {3, 4}});
    const auto [copy, total] = traced(matrix.select(1, 1), 3, ones(2));
    EXPECT_CLOSE(matrix, {{1, 6}, {3, 12}});
    EXPECT_CLOSE(copy, {6, 12});
    EXPECT_CLOSE(total, 20);

    const Tensor both = ones(2);
    EXPECT_ERROR(traced(both, 3, both), "shares memory");
    EXPECT_ERROR(traced(ones(3), 3, ones(2)), "tensor 0", "f32[3]", "f32[2]");
    EXPECT_ERROR(traced(ones(2), 4, ones(2)), "other numbers");
    EXPECT_ERROR(traced(ones(2), 3, std::nullopt), "other numbers");
}

TEST_P(Trace, DrawsAfreshInEachCall) {
    Generator own(9);
    const auto draw = [&] {
        Generator local(4);
        return stack(
            {rand(3, {.generator = &own}), randn(3), rand(3, {.generator = &local}), rand(3, {.generator = &own})});
    };
    const Tensor eager = stack({draw(), draw(), draw()});
    manual_seed(0);
    own.manual_seed(9);
    const auto traced = trace(draw);
    EXPECT_CLOSE(stack({traced(), traced(), traced()}), eager);
}

TEST_P(Trace, RefusesWhatAReplayCouldNotRepeat) {
    const Tensor weight = leaf({1, 2});
    Tensor state = zeros(2);
    EXPECT_ERROR(trace([](const Tensor& x) { return x.sum().item<float>(); }, ones(2)), "reading", "compile()");
    EXPECT_ERROR(trace([](const Tensor& x) { return Tensor(x[x > 0]); }, ones(2)), "reading");
    EXPECT_ERROR(trace([] { manual_seed(1); }), "seeding");
    EXPECT_ERROR(trace([&](const Tensor& x) { sum(weight * x).backward(); }, ones(2)), "leaves a new tensor");
    EXPECT_ERROR(trace([&](const Tensor& x) { state = state + x; }, ones(2)), "leaves a new tensor");
    EXPECT_ERROR(state.sum(), "no values");
    EXPECT_FALSE(weight.grad().defined());

    const auto traced = trace([&](const Tensor& x) { return weight * x; }, ones(2));
    EXPECT_ERROR(sum(traced(ones(2)) + weight).backward(), "cannot be differentiated");
}

TEST(TraceOnTheCpu, BorrowsMemoryOnlyFromOutside) {
    const BackendScope scope("cpu");
    alignas(16) float shift[2] = {5, 6};
    EXPECT_ERROR(trace([&](const Tensor& x) { return x + from_blob(shift, {2}).clone(); }, ones(2)), "from_blob");
    const Tensor borrowed = from_blob(shift, {2});
    const auto traced = trace([&](const Tensor& x) { return x + borrowed; }, ones(2));
    shift[1] = 8;
    EXPECT_CLOSE(traced(ones(2)), {6, 9});
}

TEST_P(Trace, NoticesThatAWeightHasOtherMemory) {
    nn::Linear layer(4, 3);
    const NoGrad no_grad;
    const Tensor x = randn({2, 4});
    const auto traced = trace([&](const Tensor& given) { return layer(given); }, x);
    layer.to(DType::f32);
    const Tensor original = layer.weight.detach();
    layer.weight.set_data(original * 2);
    EXPECT_ERROR(traced(x), "set_data", "trace it again");
    layer.weight.set_data(original);
    EXPECT_CLOSE(traced(x), layer(x));
    layer.to(DType::f64);
    EXPECT_ERROR(traced(x), "Module::to");
}

TEST_P(Trace, NeverUsesTheGradientOfAnEarlierStep) {
    const Tensor weight = leaf({1, 2});
    optim::SGD optimizer({weight}, {.lr = 1});
    const auto without_gradient = trace([&] { optimizer.step(); });
    sum(weight).backward();
    EXPECT_ERROR(without_gradient(), "grad()", "compile()");
    const auto with_gradient = trace([&] { optimizer.step(); });
    optimizer.zero_grad();
    sum(weight).backward();
    EXPECT_ERROR(with_gradient(), "grad()", "compile()");

    optimizer.zero_grad();
    const auto whole_step = trace(
        [&](const Tensor& x) {
            sum(weight * x).backward();
            optimizer.step();
            optimizer.zero_grad();
        },
        ones(2));
    for (int call = 1; call <= 3; ++call) whole_step(floats({1, 2}) * call);
    EXPECT_CLOSE(weight, {-5, -10});
}

TEST_P(Trace, BecomesPartOfAFunctionThatCallsIt) {
    const auto inner = trace([](const Tensor& x) { return x * 2 + 1; }, ones(2));
    const auto outer = [&](const Tensor& x) { return inner(inner(x + 1)) * x; };
    const auto compiled = compile(outer);
    const auto traced = trace(outer, ones(2));
    for (int call = 0; call < 3; ++call) {
        EXPECT_CLOSE(compiled(floats({1, 2})), {11, 30});
        EXPECT_CLOSE(traced(floats({1, 2})), {11, 30});
    }
    EXPECT_EQ(compiled.stats().kernels, 1);
}

TEST_P(Trace, ServesSeveralThreadsAtOnce) {
    const nn::Sequential model{nn::Linear(4, 8), nn::ReLU(), nn::Linear(8, 2)};
    const NoGrad no_grad;
    const auto traced = trace([&](const Tensor& x) { return model(x); }, ones({3, 4}));
    std::vector<std::jthread> threads;
    for (int thread = 0; thread < 4; ++thread) {
        const Tensor x = randn({3, 4});
        threads.emplace_back([&, x, expected = model(x), backend = GetParam()] {
            const BackendScope scope(backend);
            for (int call = 0; call < 30; ++call) EXPECT_CLOSE(traced(x), expected);
        });
    }
}

}  // namespace
}  // namespace tenon::test
