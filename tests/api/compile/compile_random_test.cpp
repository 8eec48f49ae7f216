// Random programs with views, broadcasts, reductions, writes, aliased inputs and gradients: compiled equals eager.
#include <random>

#include "testing.hpp"

namespace tenon::test {
namespace {

TENON_SUITE_ON_EACH_BACKEND(RandomPrograms);

/// Every value is 4 x 4 or broadcasts to that, and stays of modest size. A seed always gives the same program.
class RandomProgram {
public:
    RandomProgram(unsigned seed, Tensors values) : random_(seed), values_(std::move(values)) {}

    Tensors run(const Tensor& parameter, const Tensor& weight) {
        for (int step = 0, steps = 4 + pick(20); step < steps; ++step)
            pick(3) == 0 ? write() : values_.push_back(compute());
        // From here on nothing is written, so that everything saved for backward stays valid.
        Tensor h = pick(2) == 0 ? parameter : parameter + matmul(square(any_value()).clone(), weight) / 4;
        for (int step = 0, steps = pick(5); step < steps; ++step) {
            const Tensor other = any_value().clone();
            h = pick(2) == 0 ? tanh(h * other) + mean(h, pick(2), true) : matmul(h, square(other)).t() * 0.25;
            if (pick(3) == 0) h = h + layer_norm((h * other).reshape({2, 2, 4}), 4, {.eps = 0.1}).reshape({4, 4});
            if (pick(3) == 0) h = softmax(h * 0.5 + other, pick(2)) * h;
            if (pick(4) == 0)
                h = (log_softmax(h, 1).reshape({2, 2, 4}) * sin(parameter.slice(0, 2)).unsqueeze(1)).flatten(0, 1);
            if (pick(3) == 0) (h = h + 0)[pick(4)] = sin(parameter[pick(4)]);
        }
        (pick(3) == 0 ? cross_entropy(h * 2, arange(4)) / 2 : sum(h * h)).backward();
        return {any_value(), values_.back(), h.detach()};
    }

private:
    int pick(int count) { return static_cast<int>(random_() % count); }
    Tensor any_value() { return values_[pick(2) == 0 ? values_.size() - 1 : pick(static_cast<int>(values_.size()))]; }
    static Tensor square(const Tensor& x) { return x.expand({4, 4}); }

    Tensor compute() {
        const Tensor a = any_value();
        const Tensor b = any_value();
        const int axis = pick(2);
        const int position = pick(4);
        switch (pick(17)) {
            case 0: return a + b;
            case 1: return sin(a * b);
            case 2: return maximum(a, b) - 0.25;
            case 3: return mean(square(a), axis, true);
            case 4: return amax(a).reshape({1, 1}) * 0.5;
            case 5: return a.t();
            case 6: return square(a).slice(axis, position, position + 1);
            case 7: return matmul(square(a), square(b)) * 0.125;
            case 8: return a * rand({4, 4}, {.dtype = a.dtype()});
            case 9: return cat({square(a).slice(axis, position), square(b).slice(axis, 0, position)}, axis);
            case 10: return a.to(DType::f32).to(DType::f64) + arange(4).unsqueeze(axis) / 4;
            case 11: return square(a) - sum(square(a) * b, axis).unsqueeze(pick(2)) / 8;
            case 12:
                return tanh(square(a).reshape({2, 8}) - amin(square(b).reshape({2, 8}), axis, true)).reshape({4, 4});
            case 13: return relu(matmul(square(a), square(b)).reshape({2, 2, 4}) / 8).reshape({4, 4});
            case 14: {
                const Tensor first = softmax(square(a).slice(axis, 2), 1 - axis);
                return cat({first, softmax(square(b).slice(axis, 0, 2), 1 - axis)}, axis);
            }
            case 15: return layer_norm(square(a + b), 4, {.eps = 0.1}) * 0.5;
            default: return softmax(square(a), axis);
        }
    }

    void write() {
        const Tensor target = any_value();
        const Tensor source = square(any_value()).slice(0, 0, target.size(0)).slice(1, 0, target.size(1));
        const int axis = pick(2);
        const int kind = pick(5);
        if (target.array().layout().may_overlap()) return;
        if (kind == 0) target -= source;
        if (kind == 1) target *= cos(source);
        if (kind == 2) target.slice(axis, 1).copy_(source.slice(axis, 0, -1));
        if (kind == 3) target.select(axis, 0).fill_(0.5);
        if (kind == 4) {
            const Tensor product = matmul(square(any_value()).slice(0, 0, target.size(0)),
                                          tanh(square(any_value()) / 8).slice(1, 0, target.size(1)));
            if (pick(2) == 0) values_.push_back(target * 0.5);
            target.copy_(product);
        }
    }

    std::mt19937 random_;
    Tensors values_;
};

/// Four calls of one program, with everything that they return or change.
Tensors outcome(unsigned seed, bool compiles, CompileStats& stats) {
    manual_seed(seed);
    const RandomOptions exact{.dtype = DType::f64};
    const Tensor captured = randn({4, 4}, exact);
    const Tensor parameter = randn({4, 4}, exact).requires_grad_();
    const Tensor weight = randn({4, 4}, exact).requires_grad_();
    optim::SGD optimizer(Tensors{parameter, weight}, {.lr = 1e-3});
    const auto function = [&](const Tensor& a, const Tensor& b) {
        Tensors results = RandomProgram(seed, {captured, a, b}).run(parameter, weight);
        if (seed % 3 == 0) optimizer.step();
        return results;
    };
    const auto compiled = compile(function);
    Tensors all{captured, weight.detach()};
    for (int call = 0; call < 4; ++call) {
        const Tensor a = randn({4, 8}, exact).slice(1, 0, {}, 2);
        const Tensor b = seed % 8 == 0 ? a.t() : seed % 8 == 1 ? captured : randn({4, 1}, exact);
        if (seed % 2 == 0) optimizer.zero_grad();
        for (const Tensor& result : compiles ? compiled(a, b) : function(a, b)) all.push_back(result.clone());
        all.insert(all.end(), {a, b, parameter.grad().clone()});
    }
    stats = compiled.stats();
    return all;
}

void expect_compiled_as_eager(unsigned count, bool fuses = true) {
    std::size_t recorded = 0;
    std::size_t left = 0;
    for (unsigned seed = 0; seed < count; ++seed) {
        CompileStats stats;
        const Tensors eager = outcome(seed, false, stats);
        const Tensors compiled = outcome(seed, true, stats);
        for (std::size_t at = 0; at < eager.size(); ++at) {
            ASSERT_TRUE(close(compiled[at], eager[at], {.relative = 1e-6, .absolute = 1e-6}))
                << "seed " << seed << ", tensor " << at;
        }
        recorded += stats.recorded_kernels;
        left += stats.kernels;
    }
    if (fuses) {
        EXPECT_LT(left, recorded * 4 / 5);
    }
}

TEST_P(RandomPrograms, CompiledEqualsEager) {
    // A GPU compiles a kernel for each new chain.
    expect_compiled_as_eager(current_device().is_cpu() ? 400 : 60);
}

TEST(RandomGraphs, StepsMayRunInAnyOrderThatTheirWaitsAllow) {
    add_plugin_folder(program_folder() + "/../lib/core_tests");
    const BackendScope backend("toy");
    testing::internal::CaptureStderr();
    set_log_level("info");
    expect_compiled_as_eager(100);
    set_log_level("warning");
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "the toy launches a graph", testing::internal::GetCapturedStderr());
}

TEST(RandomParts, AGraphCompilerMayClaimAnyOfTheOps) {
    add_plugin_folder(program_folder() + "/../lib/toy_graph");
    const TemporaryFolder cache;
    const std::string usual_cache = cache_folder();
    set_cache_folder(cache.path());
    const BackendScope backend("toy_graph,cpu_reference");
    expect_compiled_as_eager(30);
    for (const char* left : {"matmul", "permute,concat", "reduce,reshape,broadcast_to", "map"}) {
        SCOPED_TRACE(left);
        setenv("TOY_GRAPH_LEAVES", left, 1);
        expect_compiled_as_eager(10, false);
    }
    unsetenv("TOY_GRAPH_LEAVES");
    set_cache_folder(usual_cache);
}

}  // namespace
}  // namespace tenon::test
