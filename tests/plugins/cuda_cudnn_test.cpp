// cuda_cudnn against cpu_reference: which problems it takes, and the sizes at which it times its algorithms.
#include <gtest/gtest.h>
#include <tenon/autograd.hpp>
#include <tenon/compile.hpp>
#include <tenon/core/observer.hpp>
#include <tenon/core/settings.hpp>
#include <tenon/ops.hpp>

#include <cmath>
#include <future>
#include <limits>
#include <optional>
#include <set>

namespace tenon {
namespace {

using Function = std::function<Tensor(const Tensors&)>;
using Names = std::set<std::string>;

constexpr const char* plugin_name = "cuda_cudnn";
constexpr DType floating[] = {DType::f32, DType::f64, DType::bf16, DType::f16};

/// Notes the ops that cuda_cudnn runs.
struct Witness : Observer {
    Names ops;

    void run(const Op&, const Call&, const KernelInfo& kernel, const std::function<void()>& launch) override {
        if (kernel.plugin == plugin_name) ops.insert(kernel.op);
        launch();
    }
};

/// -1, 0 and 1, whose sums are exact in any order.
Tensor signs(const Shape& shape, DType dtype = DType::f32) {
    return randint(-1, 2, shape).to(dtype);
}

/// The result of `function`, and the gradient of each input for a fixed gradient of the result.
Tensors with_gradients(const Function& function, Tensors inputs) {
    for (Tensor& input : inputs) input = input.detach().requires_grad_();
    const Tensor result = function(inputs);
    manual_seed(2);
    const Tensor upstream = signs(result.shape(), result.dtype());
    Tensors results = grad({result}, inputs, {.grad_outputs = {upstream}});
    results.push_back(result);
    return results;
}

/// Expects NaN and infinities in the same places, and elsewhere a few roundings of the largest magnitude for each
/// of the `stages` that store a result on the way.
void expect_close(const Tensor& result, const Tensor& reference, int stages = 1) {
    const std::vector<double> actual = result.to_vector<double>();
    const std::vector<double> expected = reference.to_vector<double>();
    ASSERT_EQ(result.shape(), reference.shape());
    double scale = 0;
    for (const double value : expected) scale = std::isfinite(value) ? std::max(scale, std::abs(value)) : scale;
    const double tolerance = result.dtype() == DType::f64 ? 1e-12 : result.dtype() == DType::f32 ? 1e-5 : 0x1p-7;
    for (std::size_t at = 0; at < actual.size(); ++at) {
        if (actual[at] == expected[at] || (std::isnan(actual[at]) && std::isnan(expected[at]))) continue;
        ASSERT_NEAR(actual[at], expected[at], stages * tolerance * scale) << "at position " << at;
    }
}

class CudaCudnn : public testing::Test {
protected:
    void SetUp() override {
        try {
            scope_.emplace(plugin_name);
        } catch (const Error& error) {
            GTEST_SKIP() << error.what();
        }
        manual_seed(1);
    }

    void TearDown() override {
        set_tf32_allowed(allowed_tf32_);
        set_deterministic(was_deterministic_);
    }

    /// Compares values and gradients with cpu_reference in f64, and returns the ops that cuda_cudnn took.
    static Names compare(const Function& function, const Tensors& inputs, int stages = 1) {
        SCOPED_TRACE(testing::Message() << inputs[0].dtype() << inputs[0].shape());
        Witness witness;
        Tensors results;
        {
            const ObserverScope watching(&witness);
            results = with_gradients(function, inputs);
        }
        Tensors host_inputs;
        for (const Tensor& input : inputs) host_inputs.push_back(input.to(DType::f64).to(Device::cpu()));
        const BackendScope reference("cpu_reference");
        const Tensors expected = with_gradients(function, host_inputs);
        for (std::size_t at = 0; at < results.size(); ++at) expect_close(results[at], expected[at], stages);
        return witness.ops;
    }

private:
    std::optional<BackendScope> scope_;
    bool allowed_tf32_ = tf32_allowed();
    bool was_deterministic_ = deterministic();
};

const Names all_of_convolution{"convolution", "convolution_backward_data", "convolution_backward_weight"};

TEST_F(CudaCudnn, TakesRecurrentLayersBothWays) {
    for (const DType dtype : floating) {
        for (const auto& [gates, is_bidirectional] : {std::pair(4, false), {4, true}, {3, true}, {1, false}}) {
            SCOPED_TRACE(gates);
            const auto small = [&](const Shape& shape) { return (signs(shape) / 32).to(dtype); };
            Tensors inputs{signs({3, 8, 24}, dtype)};
            for (int direction = 0; direction < (is_bidirectional ? 2 : 1); ++direction)
                inputs.insert(inputs.end(),
                              {small({gates * 32, 24}), small({gates * 32, 32}), small(gates * 32), small(gates * 32)});
            const Function layer = [gates, is_bidirectional](const Tensors& in) {
                const Tensors parameters(in.begin() + 1, in.end());
                const RecurrentFuncOptions options{.bidirectional = is_bidirectional};
                return gates == 4 ? lstm(in[0], {}, parameters, options).output
                                  : (gates == 3 ? gru : rnn_tanh)(in[0], {}, parameters, options).output;
            };
            EXPECT_EQ(compare(layer, inputs, 4), (Names{"recurrent", "recurrent_backward"}));
        }
    }
}

TEST_F(CudaCudnn, ARecurrentLayerCanBeDifferentiatedTwiceAndCompiled) {
    const Tensors parameters{randn({64, 16}).requires_grad_(), (randn({64, 16}) / 4).requires_grad_()};
    const auto gradients = [&](const Tensor& x) {
        const Tensor total = sum(lstm(x, {}, parameters, {.has_biases = false}).output);
        const Tensor first = grad({total}, parameters, {.retain_graph = true})[1];
        return std::pair(first, grad({total}, parameters)[1]);
    };
    const Tensor x = randn({6, 4, 16});
    const auto [first, second] = gradients(x);
    expect_close(second, first);
    const auto compiled = compile(gradients);
    for (int call = 0; call < 3; ++call) expect_close(compiled(x).second, first);
}

TEST_F(CudaCudnn, TakesAttentionOnViewsOfOneProjection) {
    const std::vector<KernelInfo> kernels = current_plugins()[0].kernels;
    if (std::ranges::count(kernels, "attention", &KernelInfo::op) == 0) GTEST_SKIP() << "cudnn-frontend was not found";
    for (const auto& [dtype, is_causal, length] : {std::tuple(DType::bf16, true, 128), {DType::f16, false, 37}}) {
        const Function attend = [is_causal](const Tensors& in) {
            const Tensors heads = unbind(in[0].permute({2, 0, 3, 1, 4}), 0);
            return scaled_dot_product_attention(heads[0], heads[1], heads[2], {.is_causal = is_causal});
        };
        EXPECT_EQ(compare(attend, {signs({2, length, 3, 2, 64}, dtype)}, 2),
                  (Names{"attention", "attention_backward"}));
    }
}

TEST_F(CudaCudnn, TakesMatmulWithTransposesGapsAndBroadcastBatches) {
    const Function product = [](const Tensors& in) { return matmul(in[0], in[1]); };
    for (const DType dtype : floating) {
        const Tensor a = signs({72, 72}, dtype);
        EXPECT_EQ(compare(product, {a, a.t()}), Names{"matmul"});
        EXPECT_EQ(compare(product, {a.slice(1, 1, 34), a.slice(0, 0, 33)}), Names{"matmul"});
        EXPECT_EQ(compare(product, {a, signs({3, 72, 5}, dtype)}), Names{"matmul"});
    }
}

TEST_F(CudaCudnn, TakesLinearAtATimedSize) {
    const Function layer = [](const Tensors& in) { return linear(in[0], in[1], in[2]); };
    for (const DType dtype : floating) {
        EXPECT_EQ(compare(layer, {signs({64, 2048}, dtype), signs({40, 2048}, dtype), signs({40}, dtype)}),
                  (Names{"matmul", "matmul_bias"}));
    }
}

TEST_F(CudaCudnn, TakesConvolutionWithFewAndManyChannels) {
    const Function layer = [](const Tensors& in) { return conv2d(in[0], in[1], {}, {.padding = 1}); };
    for (const DType dtype : floating) {
        for (const std::int64_t channels : {1, 3, 32}) {
            EXPECT_EQ(compare(layer, {signs({4, channels, 12, 12}, dtype), signs({32, channels, 3, 3}, dtype)}),
                      all_of_convolution);
        }
    }
}

TEST_F(CudaCudnn, ConvolutionAddsItsBias) {
    const Function layer = [](const Tensors& in) { return conv2d(in[0], in[1], in[2], {.padding = 1}); };
    for (const DType dtype : floating) {
        const Tensors inputs{signs({4, 32, 12, 12}, dtype), signs({32, 32, 3, 3}, dtype), signs({32}, dtype)};
        EXPECT_EQ(compare(layer, inputs), all_of_convolution);
    }
}

TEST_F(CudaCudnn, ConvolutionKeepsANegativeInfinity) {
    const Function layer = [](const Tensors& in) {
        return conv2d(in[0], in[1], {}, {.stride = {2, 1}, .padding = {2, 4}, .dilation = {2, 1}});
    };
    for (const DType dtype : floating) {
        const Tensor x = signs({1, 5, 6, 8}, dtype);
        x.set({0, 2, 2, 4}, -std::numeric_limits<double>::infinity());
        EXPECT_TRUE(compare(layer, {x, ones({64, 5, 4, 2}, {.dtype = dtype})}).contains("convolution"));
    }
}

TEST_F(CudaCudnn, TakesConvolutionOfOneAndThreeAxes) {
    const Function line = [](const Tensors& in) { return conv1d(in[0], in[1], {}, {.dilation = 2, .groups = 2}); };
    const Function volume = [](const Tensors& in) { return conv3d(in[0], in[1], {}, {.stride = 2}); };
    EXPECT_EQ(compare(line, {signs({2, 8, 19}), signs({6, 4, 3})}), all_of_convolution);
    EXPECT_EQ(compare(volume, {signs({2, 4, 6, 7, 8}), signs({8, 4, 3, 3, 3})}), all_of_convolution);
}

TEST_F(CudaCudnn, ConvolutionKeepsANanInItsWindowAndGroup) {
    set_tf32_allowed(true);
    for (const std::int64_t groups : {1, 8, 32}) {
        const Tensor x = signs({4, 32, 12, 12});
        x.set({1, 5, 4, 4}, std::numeric_limits<double>::quiet_NaN());
        const Function layer = [&](const Tensors& in) { return conv2d(in[0], in[1], {}, {.groups = groups}); };
        EXPECT_EQ(compare(layer, {x, signs({64, 32 / groups, 3, 3})}), all_of_convolution);
    }
}

TEST_F(CudaCudnn, UsesNoTf32UnlessAllowed) {
    set_tf32_allowed(false);
    const double value = 1 + 0x1p-12;  // TF32 rounds it to 1
    const Function layer = [](const Tensors& in) { return conv2d(in[0], in[1]); };
    const Function product = [](const Tensors& in) { return matmul(in[0], in[1]); };
    EXPECT_EQ(compare(layer, {full({8, 64, 16, 16}, value), full({64, 64, 1, 1}, value)}), all_of_convolution);
    EXPECT_EQ(compare(product, {full({192, 192}, value), full({192, 192}, value)}), Names{"matmul"});
}

TEST_F(CudaCudnn, ConvolutionGradientsRepeatWhenDeterministic) {
    set_deterministic(true);
    const Function layer = [](const Tensors& in) { return conv2d(in[0], in[1], {}, {.padding = 1}); };
    const Tensors inputs{randn({64, 3, 28, 28}), randn({32, 3, 3, 3})};
    const Tensors first = with_gradients(layer, inputs);
    const Tensors second = with_gradients(layer, inputs);
    for (std::size_t at = 0; at < first.size(); ++at) {
        EXPECT_TRUE(first[at].to_vector<float>() == second[at].to_vector<float>()) << "result " << at;
    }
}

/// On dense data, unlike the probe's, with each of cuDNN's proposals in turn until none is left.
TEST_F(CudaCudnn, EveryEngineThatPassesItsProbeIsAccurate) {
    const std::pair<Shape, Shape> layers[] = {{{16, 32, 14, 14}, {32, 32, 3, 3}},
                                              {{16, 5, 20, 20}, {32, 5, 3, 3}},
                                              {{32, 64, 14, 14}, {64, 64, 1, 1}},
                                              {{16, 32, 28, 28}, {64, 1, 3, 3}}};
    const int threads = num_threads();
    for (const auto& [image, filters] : layers) {
        const ConvFuncOptions options{.padding = filters[2] / 2, .groups = image[1] / filters[1]};
        const Function layer = [&](const Tensors& in) { return conv2d(in[0], in[1], {}, options); };
        for (const auto& [dtype, epsilon] :
             {std::pair(DType::f32, 0x1p-23), {DType::bf16, 0x1p-7}, {DType::f16, 0x1p-10}}) {
            const Tensors inputs{randn(image).to(dtype), randn(filters).to(dtype)};
            Tensors expected;
            {
                const BackendScope exact("cuda_custom");
                expected = with_gradients(layer, {inputs[0].to(DType::f64), inputs[1].to(DType::f64)});
            }
            for (int rank = 0; rank < 100; ++rank) {
                setenv("TENON_MAX_CUDNN_CHOICE", std::to_string(rank).c_str(), 1);
                set_num_threads(threads + 1 + rank);  // a plan is for one count, so this makes a new one
                Witness witness;
                const ObserverScope watching(&witness);
                const Tensors results = with_gradients(layer, inputs);
                EXPECT_TRUE(rank > 0 || !witness.ops.empty()) << text_of(dtype, image, filters);
                if (witness.ops.empty()) break;
                for (std::size_t at = 0; at < results.size(); ++at) {
                    const Tensor size = abs(expected[at]);
                    EXPECT_LE(max((abs(results[at] - expected[at]) - epsilon * size) / max(size)).item(), 1e-5)
                        << text_of("result ", at, " of ", dtype, image, filters, " from proposal ", rank, " on");
                }
            }
        }
    }
    unsetenv("TENON_MAX_CUDNN_CHOICE");
    set_num_threads(threads);
}

TEST_F(CudaCudnn, TakesAvgPoolUnlessACountedWindowOverhangsThePadding) {
    const auto pool = [](const AvgPoolOptions& options) -> Function {
        return [=](const Tensors& in) { return avg_pool2d(in[0].channels_last(), 3, options); };
    };
    const Names both{"avg_pool", "avg_pool_backward"};
    for (const DType dtype : floating) {
        const Tensors x{signs({3, 16, 12, 12}, dtype)};
        EXPECT_EQ(compare(pool({.stride = 2, .padding = 1}), x), both);
        EXPECT_EQ(compare(pool({.stride = 2, .ceil_mode = true}), x), both);
        EXPECT_EQ(compare(pool({.stride = 2, .padding = 1, .ceil_mode = true, .count_include_pad = false}), x), both);
        EXPECT_EQ(compare(pool({.stride = 2, .padding = 1, .ceil_mode = true}), x), Names{});
    }
}

TEST_F(CudaCudnn, ThreadsThatShareAPlanKeepTheirOwnBias) {
    const auto count_wrong = [](float value) {
        const BackendScope scope(plugin_name);
        const Tensor x = ones({16, 16});
        const Tensor bias = full({16}, value);
        int wrong = 0;
        for (int run = 0; run < 200; ++run) {
            wrong += linear(x, x, bias).to_vector<float>() != std::vector<float>(256, 16 + value);
        }
        return wrong;
    };
    std::vector<std::future<int>> threads;
    for (const float value : {1.F, 2.F, 3.F, 4.F})
        threads.push_back(std::async(std::launch::async, count_wrong, value));
    for (auto& thread : threads) EXPECT_EQ(thread.get(), 0);
}

}  // namespace
}  // namespace tenon
