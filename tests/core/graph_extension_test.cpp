// The extension "graph", through plugins/toy_graph.cpp. api/compile/compile_random_test.cpp gives it random programs.
#include <tenon/verify.hpp>

#include "fixtures.hpp"

namespace tenon::test {
namespace {

class GraphExtension : public testing::Test {
protected:
    static void SetUpTestSuite() { add_plugin_folder(program_folder() + "/../lib/toy_graph"); }
    void SetUp() override { set_cache_folder(cache_.path()); }
    void TearDown() override {
        unsetenv("TOY_GRAPH_LEAVES");
        set_cache_folder(usual_cache_);
    }

    /// What the plugin says of each part that it compiles while `body` runs.
    static std::string parts_of(const std::function<void()>& body) {
        std::istringstream log(log_of(body));
        std::string parts;
        for (std::string line; std::getline(log, line);) {
            if (const std::size_t start = line.find("] toy_graph "); start != std::string::npos)
                parts += line.substr(start + 11);
        }
        return parts.empty() ? parts : parts.substr(1);
    }

private:
    const std::string usual_cache_ = cache_folder();
    TemporaryFolder cache_;
    BackendScope backend_{"toy_graph"};
};

TEST_F(GraphExtension, GetsEachConnectedPartWithItsViewsAsOps) {
    using Function = Tensor (*)(const Tensor&);
    const std::tuple<Function, const char*, const char*> cases[] = {
        {[](const Tensor& x) { return relu(matmul(x, x)) * 2; }, "", "compiles matmul map map."},
        {[](const Tensor& x) { return exp(softmax(sin(x), 1)); }, "", "compiles map. compiles map."},
        {[](const Tensor& x) { return softmax(sin(x), 1) + cos(x) * x; }, "", "compiles map. compiles map map map."},
        {[](const Tensor& x) { return matmul(sin(x).t(), x); }, "", "compiles map permute matmul."},
        {[](const Tensor& x) { return matmul(sin(x).t(), x); }, "permute", "compiles map. compiles matmul."},
        {[](const Tensor& x) { return exp(x.t()); }, "", "compiles permute map permute."},
        {[](const Tensor& x) { return exp(x.t()); }, "permute", "compiles map."},
        {[](const Tensor& x) { return exp(sin(x).slice(1, 1, 3)); }, "", "compiles map slice map."},
        {[](const Tensor& x) { return sum(sin(x).reshape({2, 8}), 0); }, "", "compiles map reshape reduce."},
        {[](const Tensor& x) { return sum(cat({x, x}, 1), 1); }, "", "compiles map map concat reduce."},
        {[](const Tensor& x) { return sum(x[0].expand({3, 4}), 0); }, "", "compiles broadcast_to reduce."},
        {[](const Tensor& x) { return relu(matmul(x, x)); }, "parts", ""},
    };
    const Tensor x = sin(arange(16)).reshape({4, 4});
    for (const auto& [function, leaves, parts] : cases) {
        setenv("TOY_GRAPH_LEAVES", leaves, 1);
        EXPECT_EQ(parts_of([&] { EXPECT_CLOSE(trace(function, x)(x), function(x)); }), parts);
    }
}

TEST_F(GraphExtension, GetsTheDecompositionOfAnOpThatNoKernelTakes) {
    const BackendScope backend("toy_graph,cpu_reference");
    const auto function = [](const Tensor& x) { return exp(softmax(sin(x), 1)); };
    const Tensor x = sin(arange(8)).reshape({2, 4});
    const auto traced = trace(function, x);
    EXPECT_CLOSE(traced(x), function(x));
    EXPECT_EQ(traced.stats().kernels, 1) << traced.plan();
    EXPECT_HOLDS(traced.plan(), "graph(f32[2, 4]) -> f32[2, 4]: toy_graph/default");
}

TEST_F(GraphExtension, CompilesAgainWhenAWeightChangesUntilItChangesAllTheTime) {
    Tensor weight = ones({2, 2});
    const auto function = [&](const Tensor& x) { return matmul(x, weight); };
    const auto compiled = compile(function);
    const Tensor x = floats({{1, 2}});
    std::string history;
    for (const bool changes : {false, false, true, false, true, true, true, true, true}) {
        if (changes) weight += 1;
        history += parts_of([&] { EXPECT_CLOSE(compiled(x), function(x)); }).empty() ? '-' : 'c';
    }
    EXPECT_EQ(history, "c-c-ccc--");
}

TEST_F(GraphExtension, FindsAPartInTheCacheOnlyWithTheSameOpsAndWeights) {
    const Tensor x = floats({1, 2});
    const auto parts = [&](double weight, double factor) {
        const Tensor weights = full({2}, weight);
        const auto function = [&](const Tensor& given) { return given * weights * factor; };
        return parts_of([&] { EXPECT_CLOSE(trace(function, x)(x), function(x)); });
    };
    EXPECT_EQ(parts(3, 2), "compiles map map.");
    EXPECT_EQ(parts(3, 2), "recalls map map.");
    EXPECT_EQ(parts(4, 2), "compiles map map.");
    EXPECT_EQ(parts(3, 5), "compiles map map.");
}

TEST_F(GraphExtension, IsShownNothingNewerThanItAsksFor) {
    const auto function = [](const Tensor& x) { return (x * 2).to(DType::i8).to(DType::f32) + 1; };
    const Tensor x = floats({1, 2});
    EXPECT_EQ(parts_of([&] { EXPECT_CLOSE(trace(function, x)(x), {3, 5}); }), "compiles map. compiles map.");
}

TEST_F(GraphExtension, ReportsAFailureUnderItsName) {
    const Tensor table = ones(3);
    const auto traced = trace([&](const Tensor& index) { return gather(table, 0, index); }, tensor({0}));
    EXPECT_ERROR(traced(tensor({7})), "index 7 is out of range", "(toy_graph)");
    EXPECT_CLOSE(traced(tensor({2})), {1});
}

TEST_F(GraphExtension, IsVerifiedAgainstTheOpsOfItsPart) {
    const TemporaryFolder cases;
    const std::string usual_folder = case_folder();
    Tensor weight = ones({2, 4});
    const Tensor x = sin(arange(4)).reshape({2, 2});
    const auto traced = trace([&](const Tensor& given) { return matmul(cat({given, given}, 0).t(), weight.t()); }, x);
    set_case_folder(cases.path());
    set_verification_enabled(true);
    EXPECT_NO_THROW(traced(x));
    static_cast<float*>(weight.array().own_address())[0] = 5;  // which leaves the plugin with a wrong copy
    EXPECT_THROW(traced(x), KernelFault);
    set_verification_enabled(false);
    set_case_folder(usual_folder);
}

}  // namespace
}  // namespace tenon::test
