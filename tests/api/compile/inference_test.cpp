// What compile() does once for weights that stay as they are, and that it notices every way in which they change.
#include <dlpack/dlpack.h>
#include <tenon/core/observer.hpp>
#include <tenon/dlpack.hpp>
#include <tenon/models/resnet.hpp>
#include <tenon/verify.hpp>

#include <thread>

#include "testing.hpp"

namespace tenon::test {
namespace {

TENON_SUITE_ON_EACH_BACKEND(Inference);

constexpr Tolerance folded{.relative = 1e-4, .absolute = 1e-4};

/// A block with a shortcut convolution, and a head, in eval mode with statistics that matter.
struct Network : nn::Module {
    models::ResidualBlock block{models::BlockKind::basic, 3, 4, 2};
    nn::Linear head{4, 5};
    nn::BatchNorm1d norm{5};
    TENON_MEMBERS(block, head, norm)

    Network() {
        const NoGrad no_grad;
        for (const auto& [name, tensor] : state_dict()) {
            if (tensor.dim() == 1) tensor.copy_(rand(tensor.shape()) + 0.5);
        }
        eval();
    }

    Tensor operator()(const Tensor& x) const { return norm(head(block(x).mean({2, 3}))); }
};

/// Counts the kernels that run on this thread, by op.
struct KernelCounter : Observer {
    void run(const Op& op, const Call&, const KernelInfo&, const std::function<void()>& launch) override {
        ++counts[op.name];
        ++total;
        launch();
    }

    std::map<std::string, std::size_t> counts;
    std::size_t total = 0;
};

template <class Function>
KernelCounter kernels_of(const Function& function, const Tensor& x) {
    KernelCounter counter;
    const ObserverScope scope(&counter);
    function(x);
    return counter;
}

bool packs() {
    return current_plugins()[0].name == "cpu_onednn";
}

/// The kernels of every call, and those that run only after a change.
template <class Function>
std::pair<std::string, std::string> stages_of(const Compiled<Function>& function) {
    const std::string plan = function.plan();
    const std::size_t split = std::min(plan.find("only when"), plan.size());
    return {plan.substr(0, split), plan.substr(split)};
}

std::size_t count_of(const std::string& text, const std::string& fragment) {
    const std::size_t at = text.find(fragment);
    return at == std::string::npos ? 0 : 1 + count_of(text.substr(at + 1), fragment);
}

TEST_P(Inference, FoldsBatchNormAndPacksWeightsOnce) {
    const Network model;
    const NoGrad no_grad;
    const auto infer = compile([&](const Tensor& x) { return model(x); });
    const Tensor x = randn({2, 3, 6, 5}).channels_last();
    EXPECT_CLOSE(infer(x), model(x), folded);

    const auto [each_call, once] = stages_of(infer);
    // The reference has no convolution to fold into. Elsewhere each one's weight is scaled ahead.
    if (current_plugins()[0].name != "cpu_reference") {
        EXPECT_EQ(count_of(each_call, "f32[1, 4, 1, 1]"), 0) << each_call;
        for (const char* weight : {"f32[4, 3, 3, 3]", "f32[4, 4, 3, 3]", "f32[4, 3, 1, 1]"})
            EXPECT_EQ(count_of(once, text_of("-> ", weight)), 1) << once;
    }
    EXPECT_LE(kernels_of(infer, x).total, infer.stats().kernels + 1);
    if (!packs()) return;
    // Besides the layers there is only the mean.
    EXPECT_EQ(count_of(once, "pack_weight("), 4) << once;
    EXPECT_EQ(count_of(each_call, "packed_layer("), 4) << each_call;
    EXPECT_EQ(infer.stats().kernels, 5) << each_call;
    model.head.weight.detach().mul_(2);
    EXPECT_EQ(kernels_of(infer, x).counts["pack_weight"], 1);
    EXPECT_EQ(kernels_of(infer, x).counts["pack_weight"], 0);
}

TEST_P(Inference, PlansForOtherShapesShareWhatIsPrepared) {
    const Tensor weight = randn({256, 128}), other = randn({256, 128});
    const auto layer = [&](const Tensor& x) { return linear(x, tanh(x.size(0) < 5 ? weight : other)); };
    const auto infer = compile(layer);
    infer(randn({2, 128}));
    const std::size_t before = memory_stats().in_use;
    for (int call = 0; call < 2; ++call) EXPECT_EQ(kernels_of(infer, randn({3, 128})).counts["pack_weight"], 0);
    EXPECT_EQ(infer.stats().recordings, 2);
    EXPECT_LT(memory_stats().in_use - before, infer.stats().arena_bytes + weight.numel());
    weight.mul_(-1);
    for (const int rows : {3, 2, 4, 5}) {
        const Tensor x = randn({rows, 128});
        EXPECT_CLOSE(infer(x), layer(x), folded) << rows;
    }
}

TEST_P(Inference, PreparedWeightsTakeLessMemoryThanTheWeights) {
    if (GetParam() == std::string("cpu_reference")) GTEST_SKIP() << "it prepares no convolution";
    const std::size_t before = memory_stats().in_use;
    nn::Sequential model;
    for (int layer = 0; layer < 6; ++layer)
        model.push_back(nn::Sequential{nn::Conv2d(256, 256, 3, {.padding = 1}), nn::BatchNorm2d(256)});
    model.push_back(nn::Sequential{nn::Flatten(), nn::Linear(256 * 64, 32)});
    model.eval();
    const std::size_t weights = memory_stats().in_use - before;
    const NoGrad no_grad;
    const auto infer = compile([&](const Tensor& x) { return model(x); });
    const Tensor x = randn({1, 256, 8, 8});
    for (int call = 0; call < 3; ++call) EXPECT_CLOSE(infer(x), model(x), folded);
    EXPECT_NE(stages_of(infer).second, "");
    EXPECT_LT(memory_stats().in_use - before, weights * 9 / 5);
}

TEST_P(Inference, ATraceAlsoPacksLargerLinearLayersForSomeRows) {
    if (!packs()) GTEST_SKIP() << "it packs no weights";
    const Tensor weight = randn({520, 512}) / 23;
    const auto layer = [&](const Tensor& x) { return linear(x, weight); };
    for (const std::int64_t rows : {1, 16}) {
        const Tensor x = randn({rows, 512});
        const auto traced = trace(layer, x);
        const auto compiled = compile(layer);
        EXPECT_CLOSE(traced(x), compiled(x), folded);
        EXPECT_EQ(count_of(traced.plan(), "packed_layer("), rows > 1 ? 1 : 0) << traced.plan();
        EXPECT_EQ(count_of(compiled.plan(), "packed_layer("), 0) << compiled.plan();
    }
}

TEST_P(Inference, SeesEveryWayInWhichAWeightChanges) {
    Network model;
    const Tensor x = randn({2, 3, 6, 5});
    optim::SGD optimizer(model.parameters(), {.lr = 0.02});
    const auto train = [&] {
        optimizer.zero_grad();
        model(x).mean().backward();
        optimizer.step();
    };
    const auto compiled_train = compile(train);
    const auto double_argument = compile([](const Tensor& given) { given.mul_(2); });
    const std::pair<const char*, std::function<void()>> changes[] = {
        {"loading", [&] { model.load_state_dict(Network().state_dict()); }},
        {"an eager step", train},
        {"a compiled step", compiled_train},
        {"its replay", compiled_train},
        {"a write to a view", [&] { model.block.conv2.weight.detach().select(0, 1).mul_(-3); }},
        {"a write to an argument", [&] { double_argument(model.head.bias.detach()); }},
        {"new statistics",
         [&] {
             model.train();
             model(x);
             model.eval();
         }},
        {"new data", [&] { model.head.weight.set_data(randn({5, 4})); }},
    };
    const auto infer = compile([&](const Tensor& images) {
        const NoGrad no_grad;
        return model(images);
    });
    for (const auto& [name, change] : changes) {
        const Tensor before = infer(x);
        change();
        EXPECT_FALSE(close(model(x), before, folded)) << name;
        EXPECT_CLOSE(infer(x), model(x), folded) << name;
        EXPECT_NE(stages_of(infer).second, "") << name;
    }
    EXPECT_EQ(infer.stats().recordings, 1);
}

TEST_P(Inference, RedoesAllThatAChangedTensorNeeds) {
    const Tensor tensors[] = {randn({4, 4}), randn({4, 4}), randn({4, 4})};
    const auto function = [&](const Tensor& x) {
        // One product is only an intermediate, and the other is kept, in memory that two steps write.
        const Tensor first = matmul(matmul(tensors[0], tensors[0]), tensors[1]);
        return matmul(matmul(x, first), matmul(tensors[1], tensors[1]).add_(tensors[2]));
    };
    const auto compiled = compile(function);
    const Tensor x = randn({2, 4});
    for (const Tensor& each : tensors) {
        compiled(x);
        each.mul_(0.5);
        EXPECT_CLOSE(compiled(x), function(x), folded) << compiled.plan();
    }
}

TEST_P(Inference, KeepsNothingThatAPointerCanOutdate) {
    if (!current_device().is_cpu()) GTEST_SKIP() << "the test writes from the host";
    std::vector<float> own(12, 1);
    const Tensor weights[] = {from_blob(own.data(), {3, 4}), ones({3, 3}), ones({3, 3}), ones({3, 3}), ones({3, 3})};
    const auto layers = [&](Tensor x) {
        for (const Tensor& weight : weights) x = linear(x, weight * 0.5);
        return x;
    };
    const auto infer = compile(layers);
    const Tensor x = rand({2, 4}) + 1;
    // One pointer is taken before the function is recorded, and two afterwards.
    float* early = weights[1].span<float>().data();
    infer(x);
    DLManagedTensor* exported = to_dlpack(weights[2]);
    auto* late = static_cast<float*>(weights[3].array().address());
    EXPECT_EQ(weights[4].span<const float>()[0], 1);
    for (float* pointer : {own.data(), early, static_cast<float*>(exported->dl_tensor.data), late}) {
        infer(x);
        *pointer += 5;
        EXPECT_CLOSE(infer(x), layers(x));
    }
    exported->deleter(exported);
    EXPECT_EQ(count_of(stages_of(infer).second, "map("), 1) << infer.plan();
}

TEST_P(Inference, ATensorThatKeepsChangingCountsAsAnInput) {
    const Tensor weight = randn({6, 4}), gain = randn(4), bias = randn(6), x = randn({2, 4});
    const auto layer = [&](const Tensor& given) { return linear(given, weight * gain, exp(bias)); };
    const auto infer = compile(layer);
    const auto maps_done_once = [&] { return count_of(stages_of(infer).second, "map("); };
    for (int call = 0; call < 5; ++call) {
        gain.add_(0.5);
        EXPECT_CLOSE(infer(x), layer(x), folded);
        EXPECT_EQ(maps_done_once(), call < 3 ? 2 : 1);
    }
    for (int call = 0; call < 64; ++call) infer(x);
    EXPECT_EQ(maps_done_once(), 2);
    gain.add_(0.5);
    EXPECT_CLOSE(infer(x), layer(x), folded);
    EXPECT_EQ(infer.stats().recordings, 1);
}

TEST_P(Inference, AFunctionThatCapturesItsInputDoesAllItsWorkUntilThatChanges) {
    const Tensor weight = randn({6, 4}), x = randn({2, 4});
    const auto layer = [&] { return linear(x, exp(weight)); };
    const auto infer = compile(layer);
    for (int call = 0; call < 5; ++call) {
        x.add_(0.5);
        EXPECT_CLOSE(infer(), layer(), folded);
        EXPECT_EQ(infer.stats().kernels, call < 3 ? 2 : 1);
    }
}

TEST_P(Inference, RewritesOnlyWhatKeepsItsMeaning) {
    const Tensor weight = randn({4, 4}), gain = randn(4), grid = randn({4, 4}), state = randn({4, 4});
    const Tensor index = tensor({0, 3});
    const auto layer = [&](const Tensor& x) { return linear(x, weight); };
    const std::function<Tensors(const Tensor&)> functions[] = {
        [&](const Tensor& x) { return Tensors{layer(x) * gain, relu(layer(x))}; },
        [&](const Tensor& x) { return Tensors{layer(x), layer(x) * gain}; },
        [&](const Tensor& x) { return Tensors{layer(x).t() * gain}; },
        [&](const Tensor& x) { return Tensors{layer(x) * grid}; },
        [&](const Tensor& x) { return Tensors{(gain - layer(x)) * gain}; },
        [&](const Tensor& x) { return Tensors{(layer(x) * x[0]).mul_(gain)}; },
        [&](const Tensor& x) { return Tensors{layer(x).mul_(gain).add_(x.t())}; },
        [&](const Tensor& x) { return Tensors{relu(layer(x)) + x, layer(x + 1) + gain}; },
        [&](const Tensor& x) { return Tensors{relu(layer(x.reshape({2, 2, 4})) * gain + x.reshape({2, 2, 4}))}; },
        [&](const Tensor& x) { return Tensors{matmul(x, weight.slice(1, 0, 4, 2)) * index_select(gain, 0, index)}; },
        [&](const Tensor& x) {
            const Tensor own = x * 2, y = layer(own);
            own.add_(1);
            return Tensors{own.add_(layer(own)), y * gain};
        },
        [&](const Tensor& x) {
            const Tensor scaled = weight * 2, repeated = scaled[0].expand({4, 4}) + 1, first = matmul(x, scaled);
            return Tensors{first, repeated * x, matmul(x, scaled.add_(1)), exp(weight)};
        },
        [&](const Tensor& x) {
            state.copy_(grid);
            const Tensor first = matmul(x, state * 2);
            return Tensors{first, matmul(x, state.add_(x))};
        },
    };
    for (const auto& function : functions) {
        const auto compiled = compile(function);
        for (int call = 0; call < 2; ++call) {
            const Tensor x = randn({4, 4});
            const Tensors actual = compiled(x), expected = function(x);
            for (std::size_t at = 0; at < expected.size(); ++at)
                EXPECT_CLOSE(actual[at], expected[at], folded) << &function - functions << "\n" << compiled.plan();
        }
    }
}

TEST_P(Inference, ReportsAFaultInEveryCall) {
    const Tensor table = randn({3, 2}), index = tensor({5});
    const auto look_up = compile([&](const Tensor& x) { return x + index_select(table, 0, index); });
    for (int call = 0; call < 2; ++call) EXPECT_ERROR(look_up(ones({1, 2})), "out of range");
}

TEST_P(Inference, LeavesAStepOfTrainingAlone) {
    const Network model;
    const auto step = compile([&](const Tensor& x) { model(x).sum().backward(); });
    for (int call = 0; call < 2; ++call) {
        step(randn({2, 3, 6, 5}));
        EXPECT_EQ(stages_of(step).second, "");
    }
}

TEST_P(Inference, ThreadsShareThePreparedWeights) {
    const Network model;
    const auto infer = compile([&](const Tensor& x) {
        const NoGrad no_grad;
        return model(x);
    });
    for (int round = 0; round < 2; ++round) {
        model.block.conv1.weight.detach().mul_(-1.5);
        std::vector<std::jthread> threads;
        for (int count = 0; count < 3; ++count) {
            const Tensor x = randn({2, 3, 6, 5});
            threads.emplace_back([&, x, expected = model(x).detach()] {
                const BackendScope scope(GetParam());
                for (int call = 0; call < 4; ++call) EXPECT_CLOSE(infer(x), expected, folded);
            });
        }
    }
}

TEST_P(Inference, PassesVerification) {
    const Network model;
    const NoGrad no_grad;
    const auto infer = compile([&](const Tensor& x) { return model(x); });
    const Tensor x = randn({1, 3, 6, 5});
    const bool was_enabled = verification_enabled();
    set_verification_enabled(true);
    for (int call = 0; call < 2; ++call) {
        model.block.bn1.running_var.mul_(2);
        EXPECT_NO_THROW(EXPECT_CLOSE(infer(x), model(x), folded));
    }
    set_verification_enabled(was_enabled);
    EXPECT_NE(stages_of(infer).second, "");
}

}  // namespace
}  // namespace tenon::test
