// What compile() fuses beyond chains of maps, and what that does to memory and to determinism.
#include <cmath>
#include <cstring>
#include <random>

#include "../../../examples/mnist/models.hpp"
#include "testing.hpp"

namespace tenon::test {
namespace {

TENON_SUITE_ON_EACH_BACKEND(Fusing);

/// Without timing, so that a kernel which takes a region is sure to get it.
struct Untuned {
    Untuned() { set_tuning_enabled(false); }
    ~Untuned() { set_tuning_enabled(true); }
};

/// Returns the plan.
template <class Function>
std::string expect_as_eager(const Function& function, const Tensor& x) {
    const auto compiled = compile(function);
    const Tensors expected = function(x);
    for (int call = 0; call < 3; ++call) {
        const Tensors actual = compiled(x);
        for (std::size_t at = 0; at < expected.size(); ++at)
            EXPECT_CLOSE(actual[at], expected[at], {.relative = 1e-4, .absolute = 1e-4}) << at << "\n"
                                                                                         << compiled.plan();
    }
    return compiled.plan();
}

void expect_in_plan(const char* fragment, const std::string& plan) {
    // The reference takes no fused op, and still runs everything.
    if (current_plugins()[0].name == "cpu_reference") return;
    EXPECT_PRED_FORMAT2(testing::IsSubstring, fragment, plan);
}

TEST_P(Fusing, MapsAroundRowReductionsBecomeOneKernel) {
    const Tensor gain = randn(40);
    const auto normalise = [&](const Tensor& x) {
        const Tensor rows = x.reshape({-1, 40});
        const Tensor centred = rows - mean(rows, 1).unsqueeze(1);
        const Tensor scale = rsqrt(mean(centred * centred, 1, true) + 1e-5);
        return Tensors{relu((centred * scale).reshape(x.shape()) * gain), scale};
    };
    const std::string plan = expect_as_eager(normalise, randn({3, 7, 40}));
    expect_in_plan("1 kernels from", plan);
    expect_in_plan("map_reduce(", plan);
}

TEST_P(Fusing, ASoftmaxOfHugeScaledScoresStaysUniform) {
    const Tensor hidden = full({4, 8}, -3e38), uniform = full({4, 8}, 0.125);
    const auto compiled =
        compile([](const Tensor& x) { return Tensors{softmax(x * 0.3, 1), exp(log_softmax(x * 0.7, 1))}; });
    for (int call = 0; call < 3; ++call) {
        for (const Tensor& result : compiled(hidden)) EXPECT_CLOSE(result, uniform);
    }
}

TEST_P(Fusing, SumsOfOneTensorShareAPass) {
    const Tensor other = randn({130, 24});
    const auto sums = [&](const Tensor& x) { return Tensors{sum(x, 0), sum(x * other, 0), amax(x, 0)}; };
    expect_in_plan("1 kernels from", expect_as_eager(sums, randn({130, 24})));
}

TEST_P(Fusing, KeepsApartWhatCrossesGroups) {
    const auto crossing = [](const Tensor& x) {
        const Tensor rows = sum(x, 1, true);
        const Tensor centred = x - rows.t();
        return Tensors{centred + sum(centred, 0), sum(rows), (x * rows).t() + x, rows.flatten() * rand(6)};
    };
    const auto compiled = compile(crossing);
    const Tensor x = randn({6, 6});
    manual_seed(1);
    const Tensors expected = crossing(x);
    manual_seed(1);
    const Tensors actual = compiled(x);
    for (std::size_t at = 0; at < expected.size(); ++at)
        EXPECT_CLOSE(actual[at], expected[at], {.absolute = 1e-4}) << at;
}

TEST_P(Fusing, AProductTakesItsEpilogueAcrossAReshape) {
    const Untuned untuned;
    const Tensor bias = randn(64);
    // A weight that is the same in every call would be packed instead.
    const auto layer = [&](const Tensor& x) { return Tensors{relu(linear(x, x.flatten(0, 1).slice(0, 0, 64), bias))}; };
    expect_in_plan("region[matmul_bias,map](", expect_as_eager(layer, randn({8, 16, 32})));
}

TEST_P(Fusing, ProductsAreWrittenStraightIntoTheirConcatenation) {
    const Tensor weight = randn({8, 8});
    const auto joined = [&](const Tensor& x) { return Tensors{cat({matmul(x, weight), matmul(weight, x)}, 0)}; };
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "2 kernels from 4", expect_as_eager(joined, randn({8, 8})));
}

TEST_P(Fusing, ARotaryEmbeddingIsOneMapEachWay) {
    const Tensor cosines = randn({5, 32}), sines = randn({5, 32}), incoming = randn({2, 5, 32});
    const auto rotate = [&](const Tensor& x) {
        const Tensors halves = chunk(x, 2, -1);
        return x * cosines + cat({-halves[1], halves[0]}, -1) * sines;
    };
    const auto both_ways = [&](const Tensor& input) {
        const Tensor x = input.detach().requires_grad_(), y = rotate(x);
        return Tensors{y.detach(), grad({y}, {x}, {.grad_outputs = {incoming + input}})[0]};
    };
    const Tensor x = randn({2, 5, 32});
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "1 kernels from",
                        expect_as_eager([&](const Tensor& input) { return Tensors{rotate(input)}; }, x));
    expect_as_eager(both_ways, x);
}

TEST_P(Fusing, SlabsAndWholesOfTemporariesMixInAnyOrder) {
    std::mt19937 engine(3);
    for (int program = 0; program < 40; ++program) {
        const auto function = [seed = engine()](const Tensor& x) {
            std::mt19937 choices(seed);
            Tensors values{x * 2, x + 1};
            const auto any = [&] { return values[choices() % values.size()]; };
            for (int step = 0; step < 6; ++step) {
                const std::int64_t axis = choices() % 2, count = 2 << choices() % 2, size = x.size(axis) / count;
                const Tensor a = any(), b = any();
                Tensors parts = chunk(a, count, axis);
                std::ranges::rotate(parts, parts.begin() + 1);
                switch (choices() % 5) {
                    case 0: values.push_back(cat(parts, axis) - b); break;
                    case 1: parts[0] = parts[0] * parts[1], values.push_back(cat(parts, axis)); break;
                    case 2: a.add_(b * 0.5); break;
                    case 3: a.slice(axis, 0, size).sub_(tanh(b.slice(axis, size, 2 * size))); break;
                    default: values.push_back(tanh(a) * b.slice(axis, 0, 1));
                }
            }
            return Tensors{values.back() + any(), any() * 1};
        };
        SCOPED_TRACE(program);
        expect_as_eager(function, randn({4, 32}));
    }
}

TEST_P(Fusing, AGroupNormTakesTheMapsOnBothSides) {
    const Tensor weight = randn(24).requires_grad_(), shift = randn({3, 24, 1, 1});
    const auto block = [&](const Tensor& images) {
        const Tensor x = images.detach().requires_grad_();
        const Tensor y = silu(group_norm(x + shift, 4, {.weight = weight}));
        const Tensors grads = grad({y}, {x, weight}, {.grad_outputs = {y.detach()}});
        return Tensors{y.detach(), grads[0], grads[1]};
    };
    const std::string plan = expect_as_eager(block, randn({3, 24, 5, 7}).channels_last());
    if (!current_device().is_cpu()) expect_in_plan("region[map,group_norm,map", plan);
}

TEST_P(Fusing, AClampsMaskFollowsItsBoundsFromCallToCall) {
    const Tensor weight = randn(32).requires_grad_(), x = randn({2, 32, 3, 5}).channels_last().requires_grad_();
    double top = 0;
    const auto stage = [&] {
        const Tensor y = clamp(batch_norm(x, {}, {}, {.weight = weight, .training = true}), 0, top);
        return grad({sum(y * sum(y))}, {x})[0];
    };
    const auto compiled = compile(stage);
    for (const double bound : {0.5, 0.5, 1.0, 0.25, 0.75}) {
        top = bound;
        EXPECT_CLOSE(compiled(), stage(), {.relative = 1e-3, .absolute = 1e-2}) << compiled.plan();
    }
}

TEST_P(Fusing, ATransposedWeightsGradientIsNotCopied) {
    const Tensor weight = randn({6, 8}).t().detach().requires_grad_();
    const auto step = compile([&](const Tensor& x, const Tensor& grad) { linear(x, weight.t()).backward(grad); });
    step(randn({4, 8}), randn({4, 6}));
    EXPECT_EQ(step.stats().recorded_kernels, 2) << step.plan();
}

TEST_P(Fusing, TheLastGradientTakesItsUpdateAlong) {
    const Untuned untuned;
    const auto outcome = [](bool compiles) {
        manual_seed(4);
        const nn::Linear layer(32, 64);
        optim::SGD optimizer(layer.parameters(), {.lr = 0.01, .momentum = 0.9});
        const auto step = [&](const Tensor& x) {
            optimizer.zero_grad();
            mean(tanh(layer(x))).backward();
            optimizer.step();
        };
        const auto compiled = compile(step);
        for (int call = 0; call < 3; ++call) compiles ? compiled(randn({48, 32})) : step(randn({48, 32}));
        if (compiles && GetParam() == std::string("cuda_custom"))
            expect_in_plan("region[matmul,map](", compiled.plan());
        return cat({layer.weight.detach().flatten(), layer.weight.grad().flatten(), layer.bias.detach()});
    };
    EXPECT_CLOSE(outcome(true), outcome(false));
}

TEST_P(Fusing, CopiesThatOverlapKeepTheirOrder) {
    const auto overwritten = [](const Tensor& x) {
        const Tensor first = matmul(x, x);
        const Tensor second = matmul(x, x.t());
        const Tensor whole(Array::empty(Layout::contiguous(x.dtype(), {6, 4}), x.device()));
        whole.slice(0, 2).copy_(second);
        whole.slice(0, 0, 4).copy_(first);
        return Tensors{whole};
    };
    expect_as_eager(overwritten, randn({4, 4}));
}

TEST_P(Fusing, NormReluAndPoolAreOneRegionBothWays) {
    const Tensor weight = randn(16).requires_grad_();
    const auto stage = [&](const Tensor& images) {
        const Tensor x = images.detach().requires_grad_();
        const Tensor y = max_pool2d(relu(batch_norm(x, {}, {}, {.weight = weight, .training = true})), 2);
        const Tensors grads = grad({y}, {x, weight}, {.grad_outputs = {y.detach()}});
        return Tensors{y.detach(), grads[0], grads[1]};
    };
    const std::string plan = expect_as_eager(stage, randn({4, 16, 10, 12}).channels_last());
    expect_in_plan("region[batch_norm,map,max_pool", plan);
    const bool has_argmax = plan.find("max_pool_winners") != std::string::npos;
    expect_in_plan(has_argmax ? "region[max_unpool,map,batch_norm_backward]("
                              : "region[max_pool_backward,map,batch_norm_backward](",
                   plan);
}

TEST_P(Fusing, MasksPackIntoBitsAndArgmaxRouteAGradient) {
    const auto run = [](const char* op, List<ArrayRef> inputs, const Attributes& attributes = {}) {
        return Tensor(apply(*find_op(op), inputs, attributes)[0]);
    };
    const Tensor mask = zeros({1, 64, 2}, {.dtype = DType::boolean});
    for (const Shape& place : {Shape{0, 0, 0}, Shape{0, 2, 0}, Shape{0, 31, 1}, Shape{0, 33, 1}}) mask.set(place, true);
    const Tensor words = run("pack_bits", {mask});
    EXPECT_EQ(words.to_vector<std::int32_t>(), (std::vector<std::int32_t>{5, INT32_MIN, 0, 2}));
    EXPECT_CLOSE(run("unpack_bits", {words}), mask);

    const Attributes window{{"window", Shape(3)}, {"stride", Shape(2)}, {"padding", Shape(1)}, {"dilation", Shape(1)}};
    const Tensor argmax = run("max_pool_winners", {tensor({1.0, 3.0, 3.0, 0.0, 5.0}).reshape({1, 1, 5})}, window);
    EXPECT_EQ(argmax.to_vector<int>(), (std::vector{2, 0, 1}));
    const Tensor special = floats({-INFINITY, -INFINITY, NAN, NAN, 5}).reshape({1, 1, 5});
    EXPECT_EQ(run("max_pool_winners", {special}, window).to_vector<int>(), (std::vector{1, 1, 0}));
    const Tensor slopes = tensor({1.0, 2.0, 4.0}).reshape({1, 1, 3});
    EXPECT_EQ(run("max_unpool", {slopes, argmax}, window.with({"shape", Shape{1, 1, 5}})).to_vector<double>(),
              (std::vector<double>{0, 3, 0, 0, 4}));
}

/// The parameters after a few steps, and the most memory that the last of them had in use.
template <class Model>
std::pair<Tensor, std::size_t> train(bool compiles, int batch) {
    manual_seed(2);
    const std::size_t before = memory_stats().in_use;
    Model model;
    optim::AdamW optimizer(model.parameters(), {.lr = 1e-3});
    const auto function = [&](const Tensor& x, const Tensor& labels) {
        optimizer.zero_grad();
        cross_entropy(model(x), labels).backward();
        optimizer.step();
    };
    const auto compiled = compile(function);
    for (int step = 0; step < 3; ++step) {
        const Tensor x = randn({batch, 1, 28, 28});
        const Tensor labels = randint(0, 10, batch);
        reset_peak_memory();
        compiles ? compiled(x, labels) : function(x, labels);
    }
    const std::size_t peak = memory_stats().peak_in_use - before;
    return {model.parameters()[0].detach().to(Device::cpu()), peak};
}

TEST_P(Fusing, AStepNeedsNoMoreMemoryThanAnEagerOne) {
    EXPECT_LE(train<mnist::Mlp>(true, 16).second, train<mnist::Mlp>(false, 16).second);
    EXPECT_LE(train<mnist::Cnn>(true, 2).second, train<mnist::Cnn>(false, 2).second);
    if (current_plugins()[0].name != "cpu_onednn") return;
    EXPECT_LE(train<mnist::Cnn>(true, 48).second, train<mnist::Cnn>(false, 48).second);
}

TEST_P(Fusing, ALoopOverOneTensorKeepsFewOfItsGradients) {
    constexpr int steps = 24;
    const Tensor table = randn({steps, 8, 64}, {.requires_grad = true}), rows = arange(steps).unsqueeze(1);
    const auto expect_at_most = [&](std::size_t copies, const std::function<Tensor(int)>& part) {
        const auto function = [&] {
            Tensor state = zeros({1, 8});
            for (int step = 0; step < steps; ++step) state = tanh(state + part(step).mean(-1));
            return grad(state.sum(), table);
        };
        const auto compiled = compile(function);
        const std::size_t before = memory_stats().in_use;
        for (int call = 0; call < 3; ++call) EXPECT_CLOSE(compiled(), function());
        reset_peak_memory();
        compiled();
        EXPECT_LE(memory_stats().peak_in_use - before, copies * table.numel() * sizeof(float)) << compiled.plan();
    };
    expect_at_most(3, [&](int step) { return table[step]; });
    expect_at_most(3, [&](int step) { return table[{Slice(), Slice(), Slice(step, step + 2)}].mean(0); });
    expect_at_most(7, [&](int step) { return index_select(table, 0, rows[step]); });
}

TEST_P(Fusing, ManySmallMapsOfOneKindShareALaunch) {
    const auto chain = [](const Tensor& weights) {
        Tensors doubled;
        Tensor x = weights[0];
        for (int layer = 0; layer < 9; ++layer) x = matmul(x, doubled.emplace_back(weights[layer] * 2));
        for (const Tensor& weight : doubled) x = matmul(x, weight.t());
        return Tensors{x};
    };
    expect_in_plan("map_each(", expect_as_eager(chain, randn({9, 4, 4}) / 5));
}

TEST_P(Fusing, DeterministicRunsGiveTheSameBits) {
    if (GetParam() == std::string("cpu_reference")) GTEST_SKIP() << "it has one thread and one kernel for each op";
    set_deterministic(true);
    for (const bool compiles : {false, true}) {
        const Tensor first = train<mnist::Cnn>(compiles, 8).first;
        EXPECT_CLOSE(train<mnist::Cnn>(compiles, 8).first, first, {.relative = 0, .absolute = 0});
    }
    set_deterministic(false);
}

TEST_P(Fusing, DeterministicResultsDoNotDependOnEarlierCalls) {
    set_deterministic(true);
    const nn::Linear layer(6, 4);
    const Tensor x = randn({7, 6});
    const auto forward = [&] { return tanh(layer(x)); };
    const auto used = compile(forward);
    for (int call = 0; call < 5; ++call) {
        used();
        layer.weight.detach().mul_(1.01);
    }
    const auto fresh = compile(forward);
    EXPECT_CLOSE(fresh(), used(), {.relative = 0, .absolute = 0});
    EXPECT_EQ(fresh.plan().find("pack_weight"), std::string::npos);
    set_deterministic(false);
}

TEST_P(Fusing, ArgumentsAreReadAndWrittenAtEverNewAddresses) {
    const auto function = compile([](Tensor x, const Tensor& y) { return sum(matmul(x.mul_(2), y)); });
    const Tensor all = arange(40 * 4, {.dtype = DType::f32}).reshape({40, 2, 2});
    const Tensor y = ones({2, 2});
    for (int turn = 1; turn <= 3; ++turn) {
        for (int at = 0; at < 40; ++at) EXPECT_CLOSE(function(all[at], y), (32 * at + 12) << turn);
    }
    EXPECT_CLOSE(all.flatten(), arange(40 * 4) * 8.0);
    EXPECT_EQ(function.stats().recordings, 2) << "the second for any offset";
}

}  // namespace
}  // namespace tenon::test
