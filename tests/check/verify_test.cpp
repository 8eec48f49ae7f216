#include <tenon/ops/recurrent.hpp>
#include "testing/memory_guard.hpp"
#include "testing/winograd_bound.hpp"

#include <cmath>
#include <cstdlib>
#include <fstream>

#include "check/table.hpp"
#include "report.hpp"

namespace tenon::test {
namespace {

struct Verification {
    Verification() { set_verification_enabled(true); }
    ~Verification() { set_verification_enabled(was_enabled); }

    bool was_enabled = verification_enabled();
};

/// `program` must throw under verification, and leave a case that fails on that plugin alone.
void expect_caught(const char* plugin, void (*program)(), std::initializer_list<std::string_view> fragments) {
    SCOPED_TRACE(plugin);
    const CaseFolder folder;
    const BackendScope backend = faulty_backend(plugin);
    {
        const Verification verification;
        EXPECT_TRUE(throws(program, fragments));
    }
    ASSERT_EQ(folder.files().size(), 1);
    EXPECT_EQ(Report({.files = folder.files()}).last_line(), "0 passed, 1 failed");
    const BackendScope reference("cpu_reference");
    EXPECT_EQ(Report({.files = folder.files()}).text, "1 passed, 0 failed\n");
}

Tensor matrix() {
    return tensor(std::vector<float>{1.0001F, -2, NAN, 4, 5, 6}).reshape({2, 3});
}

TEST(Verify, NamesTheOpAndKernelOfAWrongValue) {
    expect_caught("drops_nan", [] { relu(matrix()); }, {"relu: ", "map drops_nan/default", "[0, 2]", "tenon check "});
    expect_caught("ignores_strides", [] { exp(matrix().t()); }, {"exp: ", "map ignores_strides/default"});
    expect_caught("skips_last_element", [] { matrix() * 0.5; }, {"mul: ", "map skips_last_element/default", "[1, 2]"});
    expect_caught("rounds_to_tf32", [] { matmul(matrix().t(), matrix()); }, {"matmul: ", "rounds_to_tf32/default"});
    expect_caught("drops_a_term", [] { sum(ones({20'000})); }, {"sum: ", "reduce drops_a_term/default", "19999"});
}

TEST(Verify, RecomputesAnInPlaceCallFromItsOldValues) {
    expect_caught("skips_last_element", [] { matrix().add_(2); }, {"1 of 6", "it is 6, but should be 8"});
}

TEST(Verify, HoldsWinogradToItsOwnBound) {
    const BackendScope reference("cpu_reference");
    const Tensor x = full({1, 2, 3, 3}, 4.0), weight = full({1, 2, 3, 3}, 0.5), y = empty({1, 1, 1, 1});
    const Attributes attributes{{"stride", {1, 1}}, {"padding", {0, 0}}, {"dilation", {1, 1}}, {"groups", 1}};
    const ArrayRef inputs[] = {x.array(), weight.array(), {}}, output = y.array();
    const auto settle = [&](const char* variant, double result) {
        y.fill_(result);
        differential::settle_winograd(*find_op("convolution"), {{inputs, 3}, attributes, {&output, 1}},
                                      {.op = "convolution", .variant = variant});
        return y.item();
    };
    // The bounds are 16 and 176 times (2 + 32) * 4 * 9 / 2^24.
    EXPECT_EQ(settle("winograd2", 36.0011), 36);
    EXPECT_ERROR(settle("winograd2", 36.0013), "winograd2 is wrong");
    EXPECT_EQ(settle("winograd4", 36.012), 36);
    EXPECT_ERROR(settle("winograd4", 36.014), "winograd4 is wrong");
    EXPECT_EQ(settle("onednn", 37), 37);
}

TEST(Verify, CatchesStrayWritesAndUnreportedFaults) {
    expect_caught("writes_past_end", [] { neg(matrix()); }, {"neg: ", "wrote where it must not", "byte 24"});
    expect_caught("ignores_bad_index", [] { index_select(matrix(), 0, tensor({2})); }, {"no fault", "index 2"});
}

TEST(Verify, ChecksRegionsAndBackwardKernels) {
    expect_caught(
        "forgets_steps",
        [] {
            const BackendScope backend("forgets_steps,cpu_onednn");
            nn::BatchNorm2d norm(3);
            compile([&](const Tensor& x) {
                return relu(batch_norm(x, {}, {}, {.weight = norm.weight, .bias = norm.bias, .training = true}));
            })(randn({3, 3}));
        },
        {"region forgets_steps/default"});
    expect_caught("drops_a_term", [] { (ones(1).requires_grad_() * ones(20'000)).backward(ones(20'000)); },
                  {"reduce drops_a_term/default"});
}

TEST(Verify, PassesARightCompiledStep) {
    const Verification verification;
    nn::Conv2d convolution(2, 8, 3);
    nn::BatchNorm2d norm(8);
    const auto step = compile([&](const Tensor& x) {
        const Tensor y = max_pool2d(relu(norm(convolution(x))), 2);
        mean(y * y).backward();
    });
    for (int call = 0; call < 3; ++call) EXPECT_NO_THROW(step(randn({2, 2, 8, 8})));
}

TEST(Tuning, DropsAWrongEpilogue) {
    const BackendScope backend = faulty_backend("forgets_steps");
    const std::string usual = cache_folder();
    const TemporaryFolder folder;
    set_cache_folder(folder.path());
    testing::internal::CaptureStderr();
    EXPECT_CLOSE(compile([](const Tensor& x) { return relu(matmul(x, x)); })(ones({3, 3})), full({3, 3}, 3));
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "forgets_steps/default is not used for region[matmul,map]",
                        testing::internal::GetCapturedStderr());
    set_cache_folder(usual);
}

TEST(Verify, AllowsTf32OnlyWhenItIsSwitchedOn) {
    const CaseFolder folder;
    const BackendScope backend = faulty_backend("rounds_to_tf32");
    const Verification verification;
    const Tensor x = rand({9, 33});
    EXPECT_THROW(matmul(x, x.t()), KernelFault);
    set_tf32_allowed(true);
    EXPECT_NO_THROW(matmul(x, x.t()));
    set_tf32_allowed(false);
}

TEST(Verify, IsSwitchedOnByTheEnvironment) {
    const CaseFolder folder;
    const auto run = [&](const char* setting) {
        const std::string log = folder.path() + "/log";
        const std::string command =
            text_of("TENON_VERIFY=", setting, " TENON_BACKEND=skips_last_element TENON_CASE_DIR='", folder.path(),
                    "' TENON_PLUGIN_PATH='", faulty_folder(), "' '", program_folder(),
                    "/tenon' bench mlp --seconds 0 >'", log, "' 2>&1");
        EXPECT_NE(std::system(command.c_str()), 0);
        std::ostringstream text;
        text << std::ifstream(log).rdbuf();
        return text.str();
    };
    EXPECT_NE(run("yes").find("TENON_VERIFY=yes: use 0 or 1"), std::string::npos);
    EXPECT_NE(run("1").find("map skips_last_element/default is wrong"), std::string::npos);
    EXPECT_TRUE(std::filesystem::exists(folder.path() + "/verify-map-1.json"));
}

struct SmallNetwork : nn::Module {
    nn::Conv2d convolution{1, 16, 3, {.padding = 1}};
    nn::BatchNorm2d norm{16};
    nn::Linear head{16 * 4 * 4, 10};
    TENON_MEMBERS(convolution, norm, head)

    Tensor operator()(const Tensor& x) const {
        return head(dropout(max_pool2d(relu(norm(convolution(x))), 2).flatten(1), 0.25));
    }
};

TENON_SUITE_ON_EACH_BACKEND(Verified);

/// Batch norm makes the convolution's bias gradient a sum that cancels to nothing.
TEST_P(Verified, TrainingRaisesNoFalseAlarmAndIsUnchanged) {
    const auto train = [] {
        manual_seed(0);
        SmallNetwork model;
        optim::AdamW optimizer(model.parameters(), {.lr = 1e-2});
        const Tensor images = relu(randn({8, 1, 8, 8}));
        const Tensor labels = randint(0, 10, {8});
        Tensor loss;
        for (int step = 0; step < 3; ++step) {
            loss = cross_entropy(model(images), labels);
            optimizer.zero_grad();
            loss.backward();
            optimizer.step();
        }
        return loss;
    };
    const Tensor plain = train();
    const Verification verification;
    EXPECT_CLOSE(train(), plain, {.relative = 1e-3});
    EXPECT_ERROR(index_select(ones({2}), 0, tensor({5})), "index 5");
}

/// Kernels keep the gates in 16 bits, where tanh(4) is 1 and has no slope left.
TEST_P(Verified, ASaturatedGateRaisesNoFalseAlarm) {
    const Verification verification;
    const Tensor weight = zeros({32, 8}, {.dtype = DType::bf16});
    const Tensor bias = full(32, 2, {.dtype = DType::bf16, .requires_grad = true});
    const Tensor x = ones({1, 1, 8}, {.dtype = DType::bf16});
    EXPECT_NO_THROW(lstm(x, {}, {weight, weight, bias, bias}).output.sum().backward());
}

/// Unlike `tenon check`, this also compares what a kernel only keeps for its backward pass.
TEST_P(Verified, SamplesOfTheFusedOpsRaiseNoFalseAlarm) {
    const Verification verification;
    for (const char* op : {"conv2d", "max_pool2d", "avg_pool2d", "batch_norm", "linear", "softmax", "cross_entropy",
                           "lstm", "scaled_dot_product_attention"}) {
        for (int number = 0; number < 4 * TENON_CHECK_SAMPLES; ++number) {
            check::Sampler sampler({.op = op, .number = number});
            check::find_row(op).sample(sampler);
            if (sampler.call().raises) continue;
            check::Arguments arguments(sampler.call());
            const auto step = [&] {
                const Tensor output = check::find_row(op).call(arguments).tensors[0];
                if (output.requires_grad()) output.backward(output.detach());  // which passes NaN and infinities back
            };
            EXPECT_NO_THROW(step()) << op << " sample " << number;
        }
    }
}

}  // namespace
}  // namespace tenon::test
