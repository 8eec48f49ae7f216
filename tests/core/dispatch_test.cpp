#include <tenon/core/observer.hpp>

#include <set>
#include <thread>

#include "fixtures.hpp"

namespace tenon::test {
namespace {

using Dispatch = WithTestPlugins;

const Op& count_op = define_op({
    .name = "count",
    .shape_rule = [](const Signature&) { return Layouts{Layout::contiguous(DType::i64, 3)}; },
    .decompose = [](const Call& call) { Tensor(*call.outputs[0]).fill_(-1); },
});

/// Plans made, plans alive and calls of the entry point, or -1 for each if the op was decomposed.
std::vector<int> count(const Tensor& input) {
    return Tensor(apply(count_op, {input})[0]).to_vector<int>();
}

class KernelLog : public Observer {
public:
    void run(const Op& op, const Call&, const KernelInfo& kernel, const std::function<void()>& launch) override {
        ran.insert(text_of(op.name, " ", kernel.plugin));
        launch();
    }

    std::set<std::string> ran;
};

TEST_F(Dispatch, ReusesAPlanUntilSomethingThatItDependsOnChanges) {
    const BackendScope scope("counter");
    const Tensor x = zeros(8);
    const int made = count(x.slice(0, 0, 4))[0];
    EXPECT_EQ(count(zeros(4))[0], made);
    EXPECT_EQ(count(x.slice(0, 4, 8))[0], made);
    EXPECT_EQ(count(x.slice(0, 1, 5))[0], made + 1) << "alignment";
    EXPECT_EQ(count(x.slice(0, 0, 8, 2))[0], made + 2) << "strides";
    set_tf32_allowed(true);
    EXPECT_EQ(count(zeros(4))[0], made + 3) << "TF32";
    set_tf32_allowed(false);
}

TEST_F(Dispatch, KeepsABoundedNumberOfPlans) {
    const BackendScope scope("counter");
    const Tensor x = empty(7000);
    const Tensor favourite = x.slice(0, 0, 20);
    const int made = count(favourite)[0];
    for (int size = 21; size <= 6020; ++size) {
        count(x.slice(0, 0, size));
        count(favourite);
    }
    EXPECT_EQ(count(favourite)[0], made + 6000);
    EXPECT_LE(count(favourite)[1], 4096);
}

TEST_F(Dispatch, DecomposesWhatNoKernelTakes) {
    const BackendScope scope("counter");
    EXPECT_GT(count(zeros(12))[0], 0);
    EXPECT_EQ(count(zeros(13))[0], -1) << "declined";
    EXPECT_EQ(count(zeros(12, {.dtype = DType::f64}))[0], -1) << "a dtype that it does not list";
    EXPECT_EQ(count(zeros(0))[0], -1) << "empty";
    set_deterministic(true);
    EXPECT_EQ(count(zeros(12))[0], -1) << "not declared deterministic";
    set_deterministic(false);
}

TEST_F(Dispatch, ReportsAFailingKernelAndGoesOn) {
    const BackendScope scope("counter");
    EXPECT_ERROR(count(zeros(17)), "count: cannot plan for 17 (counter)");
    EXPECT_ERROR(count(zeros(19)), "count: cannot run 19 (counter)");
    EXPECT_GT(count(zeros(18))[0], 0);
}

TEST_F(Dispatch, ScopesNestAndBelongToOneThread) {
    const BackendScope outer("cpu_reference");
    const Tensor x = zeros(3);
    EXPECT_EQ(count(x)[0], -1);
    {
        const BackendScope inner("counter");
        EXPECT_GT(count(x)[0], 0);
        const BackendScope elsewhere("toy:1");
        EXPECT_EQ(to_string(zeros(1).device()), "toy:1");
        EXPECT_GT(count(x)[0], 0) << "a CPU tensor keeps the innermost CPU scope";
        std::thread([] { EXPECT_NE(current_device().kind(), "toy"); }).join();
    }
    EXPECT_EQ(count(x)[0], -1);
}

TEST_F(Dispatch, RefusesOperandsOnDifferentDevices) {
    const Tensor here = ones({2, 2}, {.device = "cpu"});
    EXPECT_ERROR(here + here.to("toy"), "add: ", "cpu", "toy:0");
    EXPECT_ERROR(matmul(here.to("toy:1"), here.to("toy:0")), "matmul: ", "toy:1", "toy:0");
    EXPECT_ERROR(here.to("toy").span<float>(), "toy:0");
    EXPECT_CLOSE(here.to("toy:1").to("toy:0") * 2, {{2, 2}, {2, 2}});
}

TEST_F(Dispatch, FiveBaseOpsTrainAModel) {
    const auto train = [](const char* backend) {
        const BackendScope scope(backend);
        manual_seed(0);
        const nn::Conv2d convolution(2, 3, 3, {.padding = 1});
        const nn::BatchNorm2d norm(3);
        optim::AdamW optimizer(convolution.parameters(), {.lr = 0.1});
        const Tensor scores = dropout(max_pool2d(relu(norm(convolution(randn({4, 2, 4, 4})))), 2)).flatten(1);
        cross_entropy(scores, randint(0, 12, 4)).backward();
        optimizer.step();
        return convolution.weight.to("cpu");
    };
    const Tensor expected = train("cpu_reference");
    KernelLog log;
    const ObserverScope observing(&log);
    EXPECT_CLOSE(train("toy"), expected);
    EXPECT_TRUE(log.ran.contains("matmul toy_device"));
}

TEST_F(Dispatch, RunsOnTheHostWhatADeviceLacksWithOneWarning) {
    const BackendScope scope("toy");
    testing::internal::CaptureStderr();
    EXPECT_CLOSE(sort(tensor({3, 1, 2})).indices, {1, 2, 0});
    const Tensor values = sort(tensor({{3, 1}, {2, 4}}).t()).values;
    EXPECT_EQ(testing::internal::GetCapturedStderr(),
              "[tenon warning] sort has no kernel on toy:0, so it runs on the CPU\n");
    EXPECT_EQ(values.device(), current_device());
    EXPECT_CLOSE(values, {{2, 3}, {1, 4}});
}

TEST_F(Dispatch, CopiesAnInputThatADestinationWouldOverwrite) {
    for (const char* backend : {"cpu", "toy"}) {
        const BackendScope scope(backend);
        const Tensor x = floats({{1, 2}, {3, 4}});
        apply(base::matmul_op, {x, x}, {}, {x});
        EXPECT_CLOSE(x, {{7, 10}, {15, 22}});
        EXPECT_ERROR(apply(base::matmul_op, {x, x}, {}, {ones(4)}), "f32[2, 2]", "f32[4]");
    }
}

TEST_F(Dispatch, RefusesMalformedOpsAndPrograms) {
    const Tensor x = ones(2);
    const auto run = [&](const Shape& words) {
        apply(base::map_op, {x}, {{"program", words}, {"results", 0}, {"dtypes", 0}});
    };
    run({TENON_OP_INPUT + 0, 0, 0, 0, 0});
    EXPECT_ERROR(run({TENON_OP_INPUT + 0, 0, 1, 0, 0}), "map", "instruction 0");
    EXPECT_ERROR(run({TENON_OP_EXP + 0, 0, 0, 0, 0}), "map", "instruction 0");
    EXPECT_ERROR(run({999, 0, 0, 0, 0}), "map", "unknown");
    EXPECT_ERROR(map_elements(DType::f32, {x}, [](Value v) { return v + v.as(DType::i64); }), "f32", "i64");
    EXPECT_ERROR(define_op(count_op), "already", "count");
}

TEST(Threads, ShareThePlanCacheAndThePool) {
    std::vector<std::thread> threads;
    for (int thread = 0; thread < 4; ++thread) {
        threads.emplace_back([] {
            const BackendScope scope("cpu");
            for (int size = 1; size < 300; ++size) EXPECT_EQ(sum(arange(size) + 1).item<int>(), size * (size + 1) / 2);
        });
    }
    for (std::thread& thread : threads) thread.join();
}

}  // namespace
}  // namespace tenon::test
