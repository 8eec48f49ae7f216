// A compiled function behaves as the function does.
#include <thread>

#include "testing.hpp"

namespace tenon::test {
namespace {

TENON_SUITE_ON_EACH_BACKEND(Compile);

struct Network : nn::Module {
    nn::Conv2d convolution{1, 4, 3};
    nn::BatchNorm2d norm{4};
    nn::Dropout dropout{0.25};
    nn::Linear head{16, 3};
    TENON_MEMBERS(convolution, norm, dropout, head)

    Tensor operator()(const Tensor& x) const {
        return head(dropout(relu(max_pool2d(norm(convolution(x)), 2).flatten(1))));
    }
};

/// One training run that a script drives, with or without compile().
struct Trainer {
    Network model;
    optim::SGD optimizer{model.parameters(), {.lr = 0.05, .momentum = 0.9}};
    std::function<Tensor(const Tensor&, const Tensor&, bool)> function;
    Tensors observed;

    void step(std::int64_t batch = 4, bool updates = true) {
        const Tensor x = randn({batch, 1, 6, 6}, {.dtype = model.head.weight.dtype()});
        observed.push_back(function(x, randint(0, 3, batch), updates));
    }
};

void expect_as_eager(const std::function<void(Trainer&)>& script, std::size_t recordings) {
    Tensors outcomes[2];
    for (const bool compiles : {false, true}) {
        manual_seed(5);
        Trainer trainer;
        const auto step = [&](const Tensor& x, const Tensor& labels, bool updates) {
            Tensor loss = cross_entropy(trainer.model(x), labels);
            loss.backward();
            if (updates) {
                trainer.optimizer.step();
                trainer.optimizer.zero_grad();
            }
            return loss;
        };
        const auto compiled = compile(step);
        compiles ? trainer.function = compiled : trainer.function = step;
        script(trainer);
        Tensors& outcome = outcomes[compiles ? 1 : 0] = trainer.observed;
        for (const Tensor& parameter : trainer.model.parameters()) outcome.push_back(parameter);
        for (const auto& [name, buffer] : trainer.model.named_buffers()) outcome.push_back(buffer);
        outcome.push_back(rand(2));
        EXPECT_EQ(compiled.stats().recordings, compiles ? recordings : 0);
    }
    for (std::size_t at = 0; at < outcomes[0].size(); ++at) {
        EXPECT_CLOSE(outcomes[1][at], outcomes[0][at], {.relative = 1e-4, .absolute = 1e-5}) << "tensor " << at;
    }
}

TEST_P(Compile, TrainsWithFreshMasksStatisticsAndLearningRates) {
    expect_as_eager(
        [](Trainer& trainer) {
            for (int step = 0; step < 6; ++step) {
                trainer.step();
                trainer.optimizer.set_learning_rate(0.05 / (step + 2));
                if (step == 3) manual_seed(77);
            }
        },
        1);
}

TEST_P(Compile, FollowsModesFreezingAndShortBatches) {
    expect_as_eager(
        [](Trainer& trainer) {
            for (int round = 0; round < 3; ++round) {
                trainer.step();
                trainer.step(3);
                trainer.model.eval();
                trainer.step();
                trainer.model.train();
                trainer.model.head.weight.requires_grad_(false);
                trainer.step();
                trainer.model.head.weight.requires_grad_(true);
            }
        },
        4);
}

TEST_P(Compile, AccumulatesGradients) {
    expect_as_eager(
        [](Trainer& trainer) {
            for (int round = 0; round < 3; ++round) {
                trainer.step(4, false);
                trainer.step(4, false);
                trainer.observed.push_back(trainer.model.head.bias.grad().clone());
                round == 1 ? trainer.optimizer.zero_grad() : trainer.step(4, true);
            }
        },
        3);
}

TEST_P(Compile, SeesNewWeights) {
    expect_as_eager(
        [](Trainer& trainer) {
            trainer.step();
            trainer.model.head.weight.detach().normal_();
            trainer.step();
            const Tensor old_elements = trainer.model.head.bias.detach();
            trainer.model.head.bias.set_data(ones(3));
            trainer.step();
            trainer.model.to(DType::f64);
            for (int step = 0; step < 2; ++step) trainer.step();
        },
        2);
}

TEST_P(Compile, TakesAndReturnsTuplesVectorsAndNumbers) {
    const auto function =
        compile([](const Tensors& parts, const std::pair<Tensor, int>& pair, double scale, const Tensor& absent) {
            const Tensor joined = cat(parts) * scale + tensor({1, 2, 3});
            return std::tuple(split(joined, pair.second), pair.first, absent, joined.size(0), joined.slice(0, 0, 0));
        });
    const Tensors parts{floats({1, 2}), empty(0), floats({3})};
    const auto [pieces, same, absent, size, nothing] = function(parts, std::pair(arange(2), 2), 10.0, Tensor());
    const auto changed = std::get<0>(function(parts, std::pair(arange(2), 2), -1.0, Tensor()));
    const auto again =
        std::get<0>(function(Tensors{floats({5, 5}), empty(0), floats({5})}, std::pair(arange(2), 2), 10.0, Tensor()));
    EXPECT_CLOSE(cat(pieces), {11, 22, 33}) << "later calls overwrite nothing";
    EXPECT_CLOSE(cat(changed), {0, 0, 0});
    EXPECT_CLOSE(cat(again), {51, 52, 53});
    EXPECT_CLOSE(same, {0, 1});
    EXPECT_FALSE(absent.defined());
    EXPECT_EQ(size, 3);
    EXPECT_EQ(nothing.shape(), Shape(0));
    EXPECT_EQ(function.stats().recordings, 2);
}

TEST_P(Compile, TakesAndReturnsTheLibrarysOwnStructs) {
    const nn::LSTM layer(3, 4);
    const auto advance = [&](const Tensor& x, const LSTMState& state) {
        const NoGrad guard;
        const auto result = layer(x, state);
        return std::pair(result, max(result.output, -1));
    };
    const auto compiled = compile(advance);
    LSTMState state;
    LSTMState expected_state;
    for (int step = 0; step < 3; ++step) {
        const Tensor x = randn({2, 1, 3});
        const auto [result, largest] = compiled(x, state);
        const auto [expected, expected_largest] = advance(x, expected_state);
        state = result.state;
        expected_state = expected.state;
        EXPECT_CLOSE(state.c, expected_state.c);
        EXPECT_CLOSE(result.output, expected.output);
        EXPECT_CLOSE(largest.indices, expected_largest.indices);
    }
    EXPECT_EQ(compiled.stats().recordings, 2) << "with and without a state";
}

TEST_P(Compile, WritesReachArgumentsAndCapturedTensors) {
    const Tensor total = zeros(2);
    Tensor latest;
    const auto function = compile([&](const Tensor& a, const Tensor& b) {
        Tensor count = tensor(0);
        count += 1;
        a += count;
        total += b;
        latest = a * b;
    });
    const Tensor x = floats({{1, 2}, {3, 4}});
    function(x.select(1, 0), floats({10, 20}));
    function(x.select(1, 1), floats({100, 200}));
    EXPECT_CLOSE(x, {{2, 3}, {4, 5}});
    EXPECT_CLOSE(latest, {300, 1000});

    const Tensor both = floats({1, 2});
    function(both, both);
    EXPECT_CLOSE(total, {112, 223});
    function(total, ones(2));
    EXPECT_CLOSE(total, {114, 225});
}

TEST_P(Compile, AWriteInvalidatesWhatAutogradSavedOutside) {
    const Tensor factor = ones(2);
    const auto bump = compile([&] { factor += 1; });
    bump();
    const Tensor loss = sum(leaf({1, 2}) * factor);
    bump();
    EXPECT_ERROR(loss.backward(), "changed in place");
}

TEST_P(Compile, GradientsCrossTheBoundaryBothWays) {
    const auto inner = compile([](const Tensor& x) { return exp(x); });
    const auto outer = compile([&](const Tensor& x) {
        sum(checkpoint([&](const Tensor& h) { return inner(h) * (rand(2) >= 0); }, x)).backward();
    });
    const Tensor x = leaf({0, 1});
    const Tensor other = leaf({1, 0});
    for (const Tensor& argument : {x, x, other, x}) outer(argument);
    EXPECT_CLOSE(x.grad(), {3, 3 * 2.718282});
    EXPECT_CLOSE(other.grad(), {2.718282, 1});
    for (int call = 0; call < 3; ++call) {
        EXPECT_CLOSE(grad((inner(x) + x).sum(), x), {2, 3.718282});
        x.grad() = Tensor();
        outer(x * 2);
        EXPECT_CLOSE(x.grad(), {2, 2 * 7.389056});
    }
}

TEST_P(Compile, WhatCameBeforeAThrowHasHappened) {
    const Tensor total = zeros(1);
    Tensor kept;
    const auto function = compile([&](bool throws) {
        kept = total.add_(1) * 10;
        if (throws) throw std::logic_error("the user's own");
        total.add_(100);
    });
    double expected = 0;
    for (const bool throws : {false, true, true, false, true}) {
        if (throws) {
            EXPECT_THROW(function(true), std::logic_error);
        } else {
            function(false);
        }
        EXPECT_CLOSE(kept, {10 * (expected + 1)});
        EXPECT_CLOSE(total, {expected += throws ? 1 : 101});
    }
}

TEST_P(Compile, ABadShapeThrowsWhereItIsApplied) {
    const auto function = compile([](const Tensor& x) {
        const Tensor doubled = x * 2;
        try {
            return matmul(doubled, ones({3, 1}));
        } catch (const Error&) {
            return doubled + 1;
        }
    });
    for (int call = 0; call < 3; ++call) {
        EXPECT_CLOSE(function(ones({1, 3})), {{6}});
        EXPECT_CLOSE(function(ones({1, 2})), {{3, 3}});
    }
}

TEST(CompileOnTheCpu, WhatAFailedReplayWasToComputeHasNoValues) {
    const BackendScope scope("cpu");
    Tensor kept;
    const auto function = compile([&](const Tensor& rows) { kept = index_select(arange(3.0), 0, -rows) + 1; });
    EXPECT_ERROR(function(tensor({-7})), "index 7");
    EXPECT_ERROR(kept + 1, "no values");
    EXPECT_ERROR(kept.item(), "no values");
    function(tensor({-2}));
    EXPECT_CLOSE(kept, {3});
}

TEST(CompileOnTheCpu, AGivenBadIndexThrowsAtItsOpAsInEagerCode) {
    const BackendScope scope("cpu");
    const Tensor table = arange(6.0).view({3, 2});
    using Use = Tensor (*)(const Tensor&, const Tensor&);
    const Use uses[] = {
        [](const Tensor& x, const Tensor& rows) { return embedding(rows, x); },
        [](const Tensor& x, const Tensor& rows) { return Tensor(x[rows]); },
        [](const Tensor& x, const Tensor& rows) { return gather(x, 0, rows.expand({3, 2})); },
        [](const Tensor& x, const Tensor& rows) { return cross_entropy(x.t(), rows); },
        [](const Tensor& x, const Tensor& rows) { return scatter(x, 0, rows.view({1, 2}), x); },
        [](const Tensor& x, const Tensor& rows) { return scatter_add(x, 0, rows.view({1, 2}), x); },
    };
    for (const Use use : uses) {
        const auto outcome = [&](bool compiles) {
            Tensor before = zeros({}), after = zeros({});
            std::string messages;
            const auto step = [&](const Tensor& rows) {
                before = before + 1;
                after = after + sum(use(table, rows));
                messages += "done\n";
            };
            const auto compiled = compile(step);
            for (const int last : {0, 1, 2, 3, 1, -1, -4, -100, 2}) {
                const Tensor rows = tensor({9, 1, last, 9}).slice(0, 1, 3);
                try {
                    compiles ? compiled(rows) : step(rows);
                } catch (const Error& error) {
                    messages += text_of(error.what(), "\n");
                }
            }
            return text_of(messages, before, after);
        };
        EXPECT_HOLDS(outcome(false), "out of range");
        EXPECT_EQ(outcome(true), outcome(false));
    }
}

TEST_P(Compile, ReportsABadIndexOfAReplay) {
    const auto function = compile([](const Tensor& rows) { return index_select(arange(3.0) * 2, 0, abs(rows)) + 1; });
    for (int call = 0; call < 3; ++call) EXPECT_CLOSE(function(tensor({2})), {5});
    EXPECT_ERROR(function(tensor({7})), "index 7", "size 3");
    EXPECT_CLOSE(function(tensor({1})), {3});
}

TEST_P(Compile, DrawsFromEachGeneratorAsEagerCodeDoes) {
    Generator own(9);
    const auto draw = [&] {
        Generator local(4);
        return stack(
            {rand(3, {.generator = &own}), randn(3), rand(3, {.generator = &local}), rand(3, {.generator = &own})});
    };
    const Tensor eager = stack({draw(), draw(), draw()});
    manual_seed(0);
    own.manual_seed(9);
    const auto compiled = compile(draw);
    EXPECT_CLOSE(stack({compiled(), compiled(), compiled()}), eager);
}

TEST_P(Compile, RepeatsItsDrawsInsideACheckpoint) {
    const auto noise = compile([] { return rand(4); });
    const Tensor x = ones(4, {.requires_grad = true});
    const Tensor y = checkpoint([&](const Tensor& h) { return h * noise(); }, x);
    EXPECT_CLOSE(grad(y.sum(), x), y);
}

TEST_P(Compile, RemovesAndFusesWork) {
    const auto function = compile([](const Tensor& x, const Tensor& w) {
        const Tensor unused = matmul(w, w);
        return sigmoid(matmul(x, w) * 2 + 1) * exp(-matmul(x, w));
    });
    function(ones({3, 2}), ones({2, 2}));
    EXPECT_EQ(function.stats().recorded_kernels, 9);
    // The one product and the one map are a single kernel where a backend takes them as a region.
    const bool is_region = function.plan().find("region[matmul,map](f32[3, 2], f32[2, 2], ") != std::string::npos;
    EXPECT_EQ(function.stats().kernels, is_region ? 1 : 2) << function.plan();
    const std::string product = is_region ? ") -> f32[3, 2]: " : "matmul(f32[3, 2], f32[2, 2]) -> f32[3, 2]: ";
    EXPECT_PRED_FORMAT2(testing::IsSubstring, product + current_plugins()[0].name, function.plan());
}

TEST_P(Compile, ReusesMemoryAndAsksForNoMore) {
    const Tensor weight = eye(32);
    const auto function = compile([&](Tensor x) {
        for (int layer = 0; layer < 20; ++layer) x = relu(matmul(x, weight));
        return x;
    });
    const Tensor x = rand({32, 32});
    EXPECT_CLOSE(function(x), x);
    if (current_device().is_cpu()) {
        EXPECT_LE(function.stats().arena_bytes, 4 * x.array().layout().extent_bytes());
    }
    // Results come from the pool, which sanitizer runs turn off.
    const bool was_pooled = memory_pool_enabled();
    set_memory_pool_enabled(true);
    function(x);
    const std::size_t in_use = memory_stats().in_use;
    const std::size_t asked = memory_stats().device_allocations;
    for (int call = 0; call < 5; ++call) function(x);
    EXPECT_EQ(memory_stats().in_use, in_use);
    EXPECT_EQ(memory_stats().device_allocations, asked);
    set_memory_pool_enabled(was_pooled);
}

TEST_P(Compile, ResultsShareMemoryAsEagerOnesDoAndNoneWithALaterCall) {
    const auto function = compile([](const Tensor& x) {
        const Tensor whole = (x + 1).t();
        const Tensor twice = x * 2;
        return Tensors{whole, twice, twice, (x - 1)[0], sum(whole)};
    });
    std::vector<Tensors> calls;
    for (int call = 0; call < 3; ++call) calls.push_back(function(floats({{1, 2}, {3, 4}}) * call));
    calls[2][1].zero_();
    EXPECT_CLOSE(calls[2][2], {{0, 0}, {0, 0}});
    EXPECT_CLOSE(calls[1][2], {{2, 4}, {6, 8}});
    EXPECT_CLOSE(calls[2][0], {{3, 7}, {5, 9}});
    EXPECT_CLOSE(calls[1][0], {{2, 4}, {3, 5}});
    EXPECT_CLOSE(calls[1][3], {0, 1});
    EXPECT_CLOSE(calls[1][4], 14);
    EXPECT_CLOSE(calls[0][4], 4);
}

TEST(CompileOnTheCpu, AResultNeedsNoMemoryButItsOwn) {
    const BackendScope scope("cpu_reference");
    const Tensor x = zeros(1000);
    const auto peak_of = [&](const auto& function) {
        reset_peak_memory();
        function(x);
        return memory_stats().peak_in_use;
    };
    const auto eager = [](const Tensor& input) { return exp(input); };
    const std::size_t eager_peak = peak_of(eager);
    EXPECT_EQ(peak_of(compile(eager)), eager_peak);
}

TEST_P(Compile, ServesSeveralThreadsAtOnce) {
    Network model;
    model.eval();
    const NoGrad no_grad;
    const auto infer = compile([&](const Tensor& x) { return softmax(model(x), 1); });
    std::vector<std::thread> threads;
    for (int thread = 0; thread < 4; ++thread) {
        const Tensor x = randn({2, 1, 6, 6});
        threads.emplace_back([&, x, expected = softmax(model(x), 1), backend = GetParam()] {
            const BackendScope scope(backend);
            const NoGrad inference;
            for (int call = 0; call < 30; ++call) EXPECT_CLOSE(infer(x), expected);
        });
    }
    for (std::thread& thread : threads) thread.join();
    EXPECT_EQ(infer.stats().recordings, 1);
}

}  // namespace
}  // namespace tenon::test
