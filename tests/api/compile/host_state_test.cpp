// A compiled function may do anything that C++ can, between its ops.
#include <random>
#include <thread>

#include "testing.hpp"

namespace tenon::test {
namespace {

TENON_SUITE_ON_EACH_BACKEND(HostState);

TEST_P(HostState, ANumberThatKeepsChangingCostsOneMoreCompilation) {
    double weight = 0;
    const auto function = compile([&](const Tensor& x) { return x * weight + 1; });
    for (int call = 1; call <= 30; ++call) {
        weight = call;
        EXPECT_CLOSE(function(ones(2)), {call + 1, call + 1});
    }
    EXPECT_EQ(function.stats().recordings, 2);
    EXPECT_EQ(function.stats().kernels, 1);
}

TEST_P(HostState, NumbersThatWereEqualMayPart) {
    const auto function = compile([](const Tensor& x, double a, double b) { return x * a - x * b; });
    for (const auto& [a, b] : {std::pair(1, 1), {2, 2}, {3, 3}, {5, 3}, {3, 7}, {4, 4}})
        EXPECT_CLOSE(function(ones(1), a, b), {a - b});
}

TEST_P(HostState, ViewsMayStartAnywhere) {
    const Tensor table = arange(160.0).view({40, 4}), cache = zeros({40, 4});
    const auto function = compile([&](std::int64_t at) {
        cache[at] = table[at] + table[39 - at];
        const Tensor doubled = cache * 2;
        doubled[at] += 1;
        return doubled[at].sum() + cache.sum();
    });
    for (std::int64_t at = 0; at < 40; ++at) EXPECT_CLOSE(function(at), 1276 + 636 * (at + 1));
    EXPECT_LE(function.stats().recordings, 3);
}

TEST_P(HostState, OnlyGraphsThatComeBackAreCompiled) {
    Tensor keys = zeros(0);
    const auto function = compile([&](const Tensor& x) { return (keys = cat({keys, x * 2})).sum(); });
    for (int call = 1; call <= 300; ++call) EXPECT_CLOSE(function(ones(1)), 2 * call);
    EXPECT_EQ(function.stats().recordings, 1);
    EXPECT_HOLDS(function.plan(), "one by one");
}

TEST_P(HostState, ManySizesAreAllCompiledInTheEnd) {
    const auto function = compile([](const Tensor& x) { return (x * 2 + 1).sum(); });
    for (int round = 0; round < 4; ++round) {
        for (int size = 2; size < 42; ++size) EXPECT_CLOSE(function(ones(size)), 3 * size);
        EXPECT_EQ(function.stats().recordings, round < 3 ? 1 : 40);
    }
}

TEST_P(HostState, AReadEndsAGraphAndThePlanSaysSo) {
    const auto function = compile([](const Tensor& x) { return (x + 1).sum().item<float>() > 0 ? x * 2 + 1 : x * 3; });
    for (int call = 0; call < 3; ++call) {
        EXPECT_CLOSE(function(floats({-5})), {-15});
        EXPECT_CLOSE(function(floats({5})), {11});
    }
    EXPECT_HOLDS(function.plan(), "then a value is read\n1 kernels from 2");
}

TEST_P(HostState, WhatIsKeptKeepsItsValue) {
    const Tensor weight = ones(4096, {.requires_grad = true});
    Tensor loss;
    Tensors kept;
    const auto step = compile([&](const Tensor& x) {
        weight.grad() = Tensor();
        (loss = sum(weight * x)).backward();
    });
    // Long enough for a device's graphs to be made, and to be given up.
    for (int call = 1; call <= 40; ++call) {
        step(full({4096}, 1.0 * call));
        if (call > 10 && call % 2 == 0) kept.insert(kept.end(), {loss, weight.grad()});
    }
    for (std::size_t at = 0; at < kept.size(); ++at) EXPECT_CLOSE(kept[at].sum(), 4096.0 * (12 + at - at % 2));
}

TEST_P(HostState, TakesAndReturnsAnything) {
    struct Batch {
        Tensor x;
        std::optional<Tensor> shift;
        std::string name;
    };
    auto function = compile([calls = 0](const Batch& batch, std::unique_ptr<int> factor, Tensor& total) mutable {
        total = total + batch.x;
        return Batch{batch.x * *factor + batch.shift.value_or(zeros(1)), std::nullopt,
                     batch.name + std::to_string(++calls)};
    });
    Tensor total = zeros(1);
    for (int call = 1; call <= 6; ++call) {
        const Batch result = function(Batch{ones(1), call % 2 == 0 ? std::optional(ones(1)) : std::nullopt, "call "},
                                      std::make_unique<int>(call), total);
        EXPECT_CLOSE(result.x, {call + (call % 2 == 0 ? 1 : 0)});
        EXPECT_EQ(result.name, text_of("call ", call));
    }
    EXPECT_CLOSE(total, {6});
}

TEST_P(HostState, MayMoveBetweenDevicesAndChangeSettings) {
    const auto function = compile([](const Tensor& x) {
        const Tensor on_host = (x * 2).cpu() + 1;
        set_tf32_allowed(true);
        const Tensor back = on_host.to(x.device()) * x;
        set_tf32_allowed(false);
        const BackendScope scope("cpu_reference");
        return back.cpu() + ones(1) + on_host;
    });
    for (int call = 1; call <= 4; ++call)
        EXPECT_CLOSE(function(full({1}, 1.0 * call)), {(2 * call + 1) * (call + 1) + 1});
}

TEST_P(HostState, AnotherThreadSeesWhatWaits) {
    const Tensor shared = zeros(1);
    const auto function = compile([&](const Tensor& x) {
        const Tensor before = shared + x;
        Tensor inside;
        std::thread([&] { shared.add_(10); }).join();
        const Tensor doubled = shared * 2;
        std::thread([&] { inside = compile([&] { return doubled + 1; })(); }).join();
        return before + inside;
    });
    for (int call = 0; call < 4; ++call) EXPECT_CLOSE(function(ones(1)), {(10 * call + 1) + (20 * (call + 1) + 1)});
}

TEST_P(HostState, ThreadsAddToOneGradient) {
    const Tensor weight = ones(8, {.requires_grad = true});
    const auto step = compile([&](const Tensor& x) { sum(weight * x).backward(); });
    std::vector<std::thread> threads;
    for (int thread = 0; thread < 4; ++thread) {
        threads.emplace_back([&, backend = GetParam()] {
            const BackendScope scope(backend);
            for (int call = 0; call < 50; ++call) step(ones(8));
        });
    }
    for (std::thread& thread : threads) thread.join();
    EXPECT_CLOSE(weight.grad(), full({8}, 200.0));
}

TEST(HostPointers, AreReadAndWrittenWhereTheFunctionUsesThem) {
    const BackendScope scope("cpu");
    const Tensor watched = zeros(1), filled = zeros(1);
    const std::span<const float> reading = watched.span<const float>();
    const auto function = compile([&](float value) {
        const Tensor early = filled + 0;
        filled.span<float>()[0] = value;
        std::vector<float> local{value};
        const Tensor first = from_blob(local.data(), {1}) * 2;
        local[0] = -1;
        watched.copy_(first + filled);
        return early + reading[0];
    });
    for (int call = 1; call <= 4; ++call) EXPECT_CLOSE(function(static_cast<float>(call)), {call - 1 + 3 * call});
}

/// What a random program keeps from call to call.
struct World {
    Tensors slots;
    Tensor parameter = randn({4, 4}, {.dtype = DType::f64}).requires_grad_();
    optim::SGD optimizer{{parameter}, {.lr = 0.01, .momentum = 0.5}};
    optim::StepLR schedule{optimizer, 3, 0.5};
    Tensors kept = {};
    Tensor growing = zeros({0, 4}, {.dtype = DType::f64});
    int calls = 0;
};

/// A seed gives one list of statements. What they do depends on the world, and on values that they read.
class Program {
public:
    Program(unsigned seed, World& world) : random_(seed), world_(world) {}

    Tensor run(const Tensor& argument) {
        ++world_.calls;
        locals_ = {argument, world_.slots[0]};
        for (int count = 4 + pick(14); count > 0; --count) pick(2) == 0 ? compute() : act();
        return locals_.back();
    }

private:
    int pick(int count) { return static_cast<int>(random_() % count); }
    Tensor& slot() { return world_.slots[pick(3)]; }
    Tensor value() { return pick(4) == 0 ? slot() : locals_[pick(static_cast<int>(locals_.size()))]; }

    /// Each gives 4 x 4 numbers of modest size.
    void compute() {
        const Tensor a = value(), b = value();
        const int calls = world_.calls, period = 2 + pick(4);
        switch (pick(9)) {
            case 0: return locals_.push_back(sin(a * b));
            case 1: return locals_.push_back(tanh(matmul(a, b)));
            case 2: return locals_.push_back(a * (1.0 / calls) + b * (calls > 2 * period ? 0.25 : 0.5));
            case 3: return locals_.push_back(calls % period == 0 ? cos(a) : a.t());
            case 4: return locals_.push_back(a[calls % 4] * cos(b));
            case 5: return locals_.push_back(sum(a).item<double>() > 0.123 ? sin(b) : softmax(b, 0));
            case 6: return locals_.push_back(b + tanh(a[a > 0.123].sum()));
            case 7: return locals_.push_back(dropout(sin(a), 0.5));
            default: return locals_.push_back(a + tensor({1.0, 0.0, -1.0, 0.1 * calls}));
        }
    }

    void act() {
        const Tensor a = value(), b = value();
        Tensor& target = slot();
        const int calls = world_.calls, period = 2 + pick(4);
        switch (pick(8)) {
            case 0: target = a; break;
            case 1: world_.kept.push_back(a); break;
            case 2: a.mul_(cos(b)); break;
            case 3: a[calls / period % 4] = sin(b[calls % 4]); break;
            case 4: world_.growing = cat({world_.growing, a.slice(0, 0, calls % period == 0 ? 1 : 0)}); break;
            case 5:
                if (calls % period == 0) world_.optimizer.zero_grad();
                sum(sin(matmul(a.clone(), world_.parameter))).backward();
                if (calls % 5 == 0) world_.kept.push_back(world_.parameter.grad());
                break;
            case 6:
                world_.optimizer.step();
                world_.schedule.step();
                break;
            default:
                if (calls % (period + 3) == 0) throw std::runtime_error("the program's own");
        }
    }

    std::mt19937 random_;
    World& world_;
    Tensors locals_;
};

/// All that some calls return, keep or change. Adds the number of compilations.
Tensors outcome(unsigned seed, bool compiles, std::size_t& compilations) {
    manual_seed(seed);
    const auto draw = [] { return randn({4, 4}, {.dtype = DType::f64}); };
    World world{{draw(), draw(), draw()}};
    const auto function = [&](const Tensor& x) { return Program(seed, world).run(x); };
    const auto compiled = compile(function);
    const Tensor batches = randn({24, 4, 4}, {.dtype = DType::f64});
    Tensors all;
    for (int call = 0; call < 24; ++call) {
        const Tensor x = seed % 2 == 0 ? batches[call] : draw();
        try {
            const Tensor result = compiles ? compiled(x) : function(x);
            all.push_back(seed % 3 == 0 ? result : result.clone());
        } catch (const std::runtime_error&) {
            all.push_back(world.slots[0].clone());
        }
    }
    all.insert(all.end(), {batches, world.growing, world.parameter.detach(), rand(1)});
    for (const Tensors* more : {&world.slots, &world.kept}) all.insert(all.end(), more->begin(), more->end());
    compilations += compiled.stats().recordings;
    return all;
}

void expect_compiled_as_eager(unsigned count) {
    std::size_t compilations = 0;
    for (unsigned seed = 0; seed < count; ++seed) {
        const Tensors eager = outcome(seed, false, compilations), compiled = outcome(seed, true, compilations);
        ASSERT_EQ(compiled.size(), eager.size()) << "seed " << seed;
        for (std::size_t at = 0; at < eager.size(); ++at)
            ASSERT_TRUE(close(compiled[at], eager[at], {.relative = 1e-6, .absolute = 1e-6}))
                << "seed " << seed << ", tensor " << at;
    }
    EXPECT_GT(compilations, 3 * count);
}

TEST_P(HostState, RandomProgramsGiveTheEagerValues) {
    // A GPU compiles a kernel for each new chain.
    expect_compiled_as_eager(current_device().is_cpu() ? 300 : 20);
}

TEST(RandomGraphs, FollowHostStateOnADeviceThatCaptures) {
    add_plugin_folder(program_folder() + "/../lib/core_tests");
    const BackendScope backend("toy");
    expect_compiled_as_eager(100);
}

}  // namespace
}  // namespace tenon::test
