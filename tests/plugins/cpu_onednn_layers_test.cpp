// cpu_onednn's composites, forward and backward, against their decompositions on cpu_reference in f64.
#include "testing/memory_guard.hpp"

#include <thread>

#include "cpu_onednn_fixture.hpp"

namespace tenon {
namespace {

class CpuOnednnLayers : public OnCpuOnednn {
protected:
    using Layer = std::function<Tensor(const Tensors&)>;

    /// Expects the result and the gradients to be within `tolerance` of their largest magnitude, and the layer to have
    /// run as whole kernels of `ops`. Returns the kernels that ran.
    std::set<std::string> expect_matches(const Tensors& inputs, const Layer& layer,
                                         std::initializer_list<std::string> ops, double tolerance = 0) {
        SCOPED_TRACE(to_string(inputs[0].shape()));
        const Tensor weights = whole(layer(inputs).shape());
        Tensors actual;
        const auto kernels = kernels_of([&] { actual = with_gradients(inputs, layer, weights, DType::f32); });
        for (const std::string& op : ops) EXPECT_TRUE(has_op(kernels, op)) << op << " was decomposed";
        const BackendScope reference("cpu_reference");
        expect_all_close(actual, with_gradients(inputs, layer, weights, DType::f64), tolerance);
        return kernels;
    }

private:
    static Tensors with_gradients(const Tensors& inputs, const Layer& layer, const Tensor& weights, DType dtype) {
        Tensors leaves;
        for (const Tensor& input : inputs) leaves.push_back(input.detach().to(dtype).requires_grad_());
        Tensors results{layer(leaves)};
        results[0].backward(weights.to(dtype));
        for (const Tensor& leaf : leaves) results.push_back(leaf.grad());
        return results;
    }
};

TEST_F(CpuOnednnLayers, Linear) {
    // Threads share the depth of the last.
    for (const Shape& sizes :
         {Shape{70, 90, 130}, Shape{64, 512, 10}, Shape{130, 512, 10}, Shape{1, 300, 900}, Shape{9, 9000, 21}}) {
        expect_matches({whole({sizes[0], sizes[1]}), whole({sizes[2], sizes[1]}), whole(sizes[2])},
                       [](const Tensors& in) { return linear(in[0], in[1], in[2]); }, {"matmul_bias"});
    }
}

TEST_F(CpuOnednnLayers, Convolution) {
    struct Sample {
        Shape image;
        Shape weight;
        ConvFuncOptions options;
    };
    const Sample samples[] = {
        {{4, 1, 20, 19}, {32, 1, 3, 3}, {.padding = 1}},
        {{2, 3, 23, 18}, {16, 3, 7, 5}, {.stride = 2, .padding = {3, 1}}},
        {{3, 10, 9, 8}, {28, 10, 3, 3}, {.padding = 2, .dilation = {2, 1}}},
        {{2, 24, 11, 10}, {40, 24, 1, 1}, {.stride = 2}},
        {{1, 170, 3, 2}, {48, 170, 3, 3}, {.padding = 1}},
        {{2, 16, 9, 9}, {32, 8, 3, 3}, {.padding = 1, .groups = 2}},
        {{2, 16, 12, 12}, {16, 1, 3, 3}, {.padding = 1, .groups = 16}},
        {{5, 4, 301}, {16, 4, 5}, {.stride = 2, .padding = 3, .dilation = 2}},
        {{2, 2, 5, 7, 6}, {14, 2, 2, 3, 3}, {.stride = {1, 2, 1}, .padding = 1}},
    };
    for (const Sample& sample : samples) {
        const auto convolve = sample.image.size() == 3 ? conv1d : sample.image.size() == 4 ? conv2d : conv3d;
        expect_matches({whole(sample.image), whole(sample.weight), whole(sample.weight[0])},
                       [&](const Tensors& in) { return convolve(in[0], in[1], in[2], sample.options); },
                       {"convolution", "convolution_backward_data", "convolution_backward_weight"});
    }
}

TEST_F(CpuOnednnLayers, DepthwiseConvolution) {
    struct Sample {
        Shape image;
        Shape window;
        ConvFuncOptions options;
    };
    const Sample samples[] = {
        {{3, 32, 20, 19}, {3, 3}, {.padding = 1}},
        {{2, 21, 23, 18}, {5, 5}, {.stride = 2, .padding = 2}},
        {{2, 19, 9, 30}, {7, 4}, {.stride = {3, 2}, .padding = {7, 1}, .dilation = 2}},
        {{1, 5, 8, 9}, {1, 2}, {.stride = 4}},
        {{2, 40, 700}, {31}, {.padding = 15}},
        {{2, 8, 5, 7, 6}, {2, 3, 3}, {.stride = {1, 2, 1}, .padding = 1}},
    };
    for (Sample sample : samples) {
        const auto convolve = sample.image.size() == 3 ? conv1d : sample.image.size() == 4 ? conv2d : conv3d;
        Shape weight(sample.image[1], 1);
        weight.append(sample.window);
        sample.options.groups = weight[0];
        const auto kernels =
            expect_matches({whole(sample.image), whole(weight), whole(weight[0])},
                           [&](const Tensors& in) { return convolve(in[0], in[1], in[2], sample.options); }, {});
        for (const std::string op : {"convolution", "convolution_backward_data", "convolution_backward_weight"})
            EXPECT_TRUE(kernels.contains(op + "/depthwise")) << op;
    }
}

// The next five depend on variables that the plugin reads when it loads, and with which ctest runs them again.

TEST_F(CpuOnednnLayers, PreferredGemm) {
    const std::string variant = variable("TENON_PREFER");
    if (!names_a_gemm(variant)) GTEST_SKIP() << "TENON_PREFER names no GEMM";
    for (const Shape& sizes : {Shape{70, 90, 130}, Shape{803, 53, 17}, Shape{7, 2100, 37}, Shape{1, 300, 900},
                               Shape{31, 67, 6}, Shape{2, 4111, 5}}) {
        const auto kernels = expect_matches({whole({sizes[0], sizes[1]}), whole({sizes[2], sizes[1]}), whole(sizes[2])},
                                            [](const Tensors& in) { return linear(in[0], in[1], in[2]); }, {});
        EXPECT_TRUE(kernels.contains("matmul_bias/" + variant) && kernels.contains("matmul/" + variant));
    }
}

TEST_F(CpuOnednnLayers, PreferredConvolutionByPanels) {
    if (variable("TENON_PREFER") != "panels") GTEST_SKIP() << "TENON_PREFER is not panels";
    struct Sample {
        Shape image;
        Shape weight;
        ConvFuncOptions options;
    };
    // Threads share the pixels of the first, and the channels of the second.
    const Sample samples[] = {{{3, 20, 17, 16}, {35, 20, 1, 1}, {}},
                              {{2, 270, 5, 4}, {70, 270, 1, 1}, {.stride = 2}},
                              {{2, 37, 9, 8}, {40, 37, 3, 3}, {.stride = 2, .padding = 1}},
                              {{2, 5, 9, 8}, {7, 5, 2, 3}, {.padding = {0, 2}, .dilation = 2}}};
    for (const Sample& sample : samples) {
        const auto kernels =
            expect_matches({whole(sample.image), whole(sample.weight), whole(sample.weight[0])},
                           [&](const Tensors& in) { return conv2d(in[0], in[1], in[2], sample.options); }, {});
        EXPECT_TRUE(kernels.contains("convolution/panels") && kernels.contains("convolution_backward_weight/panels"));
        EXPECT_EQ(kernels.contains("convolution_backward_data/panels"), sample.weight[2] == 1);
    }
}

TEST_F(CpuOnednnLayers, PreferredWinograd) {
    const std::string variant = variable("TENON_PREFER");
    if (!variant.starts_with("winograd")) GTEST_SKIP() << "TENON_PREFER names no Winograd kernel";
    const double tolerance = variant == "winograd2" ? 0 : 5e-6;  // small tiles need only halves and quarters
    struct Sample {
        Shape image;
        std::int64_t outputs;
        Axes padding;
    };
    // The last leaves a thread without tiles.
    const Sample samples[] = {{{5, 32, 11, 14}, 32, {1, 1}},
                              {{2, 160, 3, 5}, 160, {1, 2}},
                              {{1, 32, 19, 11}, 64, {0, 1}},
                              {{1, 32, 12, 16}, 32, {1, 1}}};
    for (const Sample& sample : samples) {
        const Layer layer = [&](const Tensors& in) { return conv2d(in[0], in[1], in[2], {.padding = sample.padding}); };
        Tensors inputs{whole(sample.image), whole({sample.outputs, sample.image[1], 3, 3}), whole(sample.outputs)};
        const auto kernels = expect_matches(inputs, layer, {}, tolerance);
        for (const char* op : {"convolution/", "convolution_backward_data/", "convolution_backward_weight/"}) {
            EXPECT_TRUE(kernels.contains(op + variant)) << op;
        }
        if (sample.image[0] == 5) continue;
        inputs[0].select(0, 0).select(0, 3).select(0, 1).select(0, 2).fill_(sample.image[0] == 1 ? NAN : INFINITY);
        expect_matches(inputs, layer, {}, tolerance);
    }
}

TEST_F(CpuOnednnLayers, PreferredWinogradKeepsAnOutlierInItsWindows) {
    if (!variable("TENON_PREFER").starts_with("winograd")) GTEST_SKIP() << "TENON_PREFER names no Winograd kernel";
    manual_seed(0);
    // One outlier spoils few of the first image's tiles, and too many of the second's.
    for (const Shape& shape : {Shape{8, 32, 18, 17}, Shape{1, 64, 8, 7}}) {
        const Tensor x = randn(shape).channels_last().requires_grad_(), slope = randn_like(x);
        // No weight is nearly 0, since the windows that do hold the outlier are exact only beside their largest term.
        const Tensor draws = randn({shape[1], shape[1], 3, 3});
        const Tensor weight = ((draws + 0.1 * sign(draws)) / 16).channels_last().requires_grad_();
        const Tensor bias = randn(shape[1]);
        const auto run = [&] {
            const Tensor y = conv2d(x, weight, bias, {.padding = 1});
            Tensors results = grad({y}, {x, weight}, {.grad_outputs = {slope}});
            results.push_back(y.detach());
            return results;
        };
        const auto expect_as_reference = [&](std::size_t result) {
            const Tensor actual = run()[result];
            const BackendScope reference("cpu_reference");
            EXPECT_CLOSE(actual, run()[result], {.relative = 1e-3, .absolute = 2e-3}) << shape << ", result " << result;
        };
        // As under a mask, no gradient meets the image's outlier.
        x.detach().set({0, 3, 5, 5}, 1e9);
        slope[{0, Slice(), Slice(4, 7), Slice(4, 7)}] = 0;
        expect_as_reference(2);
        expect_as_reference(1);
        slope.set({0, 3, 2, 1}, -1e9);
        expect_as_reference(0);
    }
}

TEST_F(CpuOnednnLayers, TheChildOfAForkComputes) {
    const Tensor x = ones({256, 256});
    const auto total = [&] { return sum(exp(matmul(x, x) * 0)).item(); };
    EXPECT_EQ(total(), 256 * 256);
    EXPECT_EXIT((alarm(60), _exit(total() == 256 * 256 ? 0 : 1)), testing::ExitedWithCode(0), "");
    EXPECT_EQ(total(), 256 * 256);
}

#ifdef __x86_64__
TEST_F(CpuOnednnLayers, RunsTheBestInstructionSetThatIsAllowed) {
    const std::string cap = variable("TENON_MAX_SIMD");
    const bool has_avx512 = __builtin_cpu_supports("avx512vl") && cap != "avx2";
    const bool has_avx2 = __builtin_cpu_supports("avx2") && cap != "baseline";
    const std::int64_t lanes = !has_avx2 ? 0 : has_avx512 ? 16 : 8;
    // This kernel needs two vectors of outputs.
    for (const std::int64_t outputs : {16, 32}) {
        const auto kernels = expect_matches({whole({2, 3, 5, 5}), whole({outputs, 3, 3, 3})},
                                            [](const Tensors& in) { return conv2d(in[0], in[1]); }, {});
        EXPECT_EQ(kernels.contains("convolution_backward_weight/outer"), lanes > 0 && outputs >= 2 * lanes);
    }
}

TEST_F(CpuOnednnLayers, AutocastUsesNativeBf16WhereThereIsAny) {
    const bool is_native = __builtin_cpu_supports("avx512bf16") && variable("ONEDNN_MAX_CPU_ISA").empty();
    const Layer product = [](const Tensors& in) {
        const Autocast autocast(in[0].dtype() == DType::f32 ? std::optional(DType::bf16) : std::nullopt);
        return (in[0].dim() == 2 ? linear(in[0], in[1], in[2]) : conv2d(in[0], in[1], in[2])).to(in[0].dtype());
    };
    constexpr double one_rounding = 0x1p-8;
    const auto kernels = expect_matches({whole({70, 300}), whole({45, 300}), whole(45)}, product, {}, one_rounding);
    EXPECT_EQ(kernels.contains("matmul_bias/bf16"), is_native);
    EXPECT_EQ(kernels.contains("matmul/bf16"), is_native);
    expect_matches({whole({3, 24, 9, 8}), whole({40, 24, 3, 3}), whole(40)}, product, {"convolution"},
                   2 * one_rounding);

    const Tensor x = whole({3, 24, 9, 8}).to(DType::bf16), weight = whole({40, 24, 3, 3}).to(DType::bf16);
    EXPECT_EQ(has_op(kernels_of([&] { conv2d(x, weight); }), "map"), !is_native) << "a map widens the operands";
}
#endif

TEST_F(CpuOnednnLayers, ConvolutionAvoidsTheShapesThatOnednnGetsWrong) {
    expect_matches({whole({2, 1, 4, 4}), whole({17, 1, 2, 3})},
                   [](const Tensors& in) { return conv2d(in[0], in[1], {}, {.stride = {1, 2}}); }, {});

    const Layer padded = [](const Tensors& in) {
        return conv2d(in[0], in[1], {}, {.stride = 2, .padding = 1, .dilation = {3, 2}});
    };
    expect_matches({whole({1, 8, 24, 1}), whole({40, 8, 2, 1})}, padded, {});

    for (const auto& [image, filter] :
         {std::pair{Shape{2, 64, 28, 3}, Shape{24, 64, 4, 2}}, {{1, 32, 67, 7}, {48, 32, 1, 2}}}) {
        const Tensor pixels = whole(image), weights = whole(filter);
        EXPECT_CLOSE(conv2d(pixels.to(DType::bf16), weights.to(DType::bf16), {}, {.stride = 3}),
                     conv2d(pixels, weights, {}, {.stride = 3}).to(DType::bf16), {0, 0});
    }

    const Tensor x = whole({5, 2, 24, 20}), weight = whole({8, 2, 1, 1}).requires_grad_();
    differential::MemoryGuard guard;
    const ObserverScope scope(&guard);
    conv2d(x, weight, {}, {.stride = 2}).sum().backward();
    EXPECT_CLOSE(weight.grad()[0], x.slice(2, 0, {}, 2).slice(3, 0, {}, 2).sum({0, 2, 3}).reshape({2, 1, 1}));
}

TEST_F(CpuOnednnLayers, ConvolutionRunsInsideTheProgramsParallelRegion) {
    const auto caller = std::this_thread::get_id();
    std::function<void()> body = [&] {
        if (std::this_thread::get_id() != caller) return;
        // Few outputs, or groups, leave the weight gradient to oneDNN.
        for (const std::int64_t groups : {1, 2}) {
            expect_matches({whole({8, 32, 14, 14}), whole({groups == 1 ? 8 : 32, 32 / groups, 1, 1})},
                           [&](const Tensors& in) { return conv2d(in[0], in[1], {}, {.groups = groups}); },
                           {"convolution_backward_weight"});
        }
    };
    const auto parallel = openmp<void(void (*)(void*), void*, unsigned, unsigned)>("GOMP_parallel");
    parallel([](void* each) { (*static_cast<std::function<void()>*>(each))(); }, &body, 2, 0);
}

TEST_F(CpuOnednnLayers, BatchNorm) {
    for (const Shape& shape :
         {Shape{9, 32, 13, 11}, Shape{7, 3, 41, 40}, Shape{150, 301}, Shape{2, 5, 3}, Shape{900, 1030}}) {
        const Layer layer = [](const Tensors& in) {
            return batch_norm(in[0], {}, {}, {.weight = in[1], .bias = in[2], .training = true});
        };
        expect_matches({whole(shape, 50), whole(shape[1]), whole(shape[1])}, layer,
                       {"batch_norm", "batch_norm_backward"}, 2e-6);
    }
}

TEST_F(CpuOnednnLayers, BatchNormInBf16RoundsOnlyWhatItStores) {
    const Layer layer = [](const Tensors& in) {
        const Tensor x = in[0].dtype() == DType::f32 ? in[0].to(DType::bf16) : in[0];
        return batch_norm(x, {}, {}, {.weight = in[1], .bias = in[2], .training = true}).to(in[0].dtype());
    };
    expect_matches({whole({7, 21, 19, 20}, 50), whole(21), whole(21)}, layer, {"batch_norm", "batch_norm_backward"},
                   0x1p-8);
}

TEST_F(CpuOnednnLayers, BatchNormKeepsItsAccuracyUnderALargeMean) {
    const Tensor x = whole({8, 16, 19, 17});
    const auto normalized = [](const Tensor& input) { return batch_norm(input, {}, {}, {.training = true}); };
    EXPECT_CLOSE(normalized(x + 4e6), normalized(x), {.relative = 0, .absolute = 1e-6});
}

TEST_F(CpuOnednnLayers, LayerNormAndRmsNorm) {
    for (const Shape& shape : {Shape{301, 10}, Shape{13, 2131}, Shape{210, 64}}) {
        const Shape width = shape[1];
        expect_matches(
            {whole(shape, 50), whole(width), whole(width)},
            [&](const Tensors& in) { return layer_norm(in[0], width, {in[1], in[2]}); },
            {"layer_norm", "layer_norm_backward"}, 2e-6);
        expect_matches(
            {whole(shape, 50)}, [&](const Tensors& in) { return rms_norm(in[0], width); },
            {"layer_norm", "layer_norm_backward"}, 2e-6);
    }
}

TEST_F(CpuOnednnLayers, GroupNorm) {
    // Threads share the pixels of the first, and the samples of the second.
    for (const Shape& shape : {Shape{2, 12, 53, 52}, Shape{13, 300, 3, 3}, Shape{2, 6}}) {
        expect_matches(
            {whole(shape, 50), whole(shape[1]), whole(shape[1])},
            [](const Tensors& in) { return group_norm(in[0], 2, {in[1], in[2]}); },
            {"group_norm", "group_norm_backward"}, 2e-6);
    }
}

TEST_F(CpuOnednnLayers, LayerNormAndGroupNormKeepTheirAccuracyUnderALargeMean) {
    const Tensor x = whole({2, 16, 19, 41});
    EXPECT_CLOSE(layer_norm(x + 4e6, {19, 41}), layer_norm(x, {19, 41}), {.relative = 0, .absolute = 2e-6});
    EXPECT_CLOSE(group_norm(x + 4e6, 4), group_norm(x, 4), {.relative = 0, .absolute = 1e-6});
}

TEST_F(CpuOnednnLayers, Interpolate) {
    using enum InterpolationMode;
    const std::pair<Shape, InterpolateOptions> samples[] = {
        {{2, 75, 9, 7}, {.scale_factor = 2, .mode = bilinear}},
        {{1, 3, 31, 40}, {.size = {7, 50}, .mode = bilinear, .align_corners = true}},
        {{2, 20, 5, 6}, {.scale_factor = {2.6, 0.5}}},
        {{1, 9, 3, 4, 5}, {.size = {5, 4, 3}, .mode = trilinear}}};
    for (const auto& sample : samples) {
        expect_matches(
            {whole(sample.first)}, [&](const Tensors& in) { return interpolate(in[0], sample.second); },
            {"interpolate", "interpolate_backward"}, 1e-6);
    }
}

TEST_F(CpuOnednnLayers, AdaptivePooling) {
    expect_matches(
        {whole({3, 43, 16, 13})}, [](const Tensors& in) { return adaptive_avg_pool2d(in[0], {6, 17}); },
        {"adaptive_avg_pool", "adaptive_avg_pool_backward"}, 1e-6);
}

TEST_F(CpuOnednnLayers, Pooling) {
    struct Sample {
        Shape image;
        std::int64_t window, stride, padding;
        bool ceil_mode;
    };
    const Sample samples[] = {
        {{5, 75, 14, 12}, 2, 2, 0, false}, {{4, 32, 21, 21}, 2, 2, 0, false}, {{4, 64, 15, 13}, 2, 2, 1, true},
        {{5, 43, 13, 12}, 3, 2, 1, true},  {{2, 3, 9, 10}, 2, 3, 0, false},   {{2, 9, 5, 6, 4}, 3, 1, 1, false},
        {{2, 3, 4, 801}, 3, 2, 1, true},   {{1, 1, 5, 1100}, 5, 1, 2, false}, {{2, 7, 2, 3, 40}, 2, 4, 0, true}};
    for (const auto& [shape, window, stride, padding, ceil_mode] : samples) {
        const Tensor x = whole(shape);
        const AvgPoolOptions averaging{
            .stride = stride, .padding = padding, .ceil_mode = ceil_mode, .count_include_pad = window == 3};
        const auto average = shape.size() == 4 ? avg_pool2d : avg_pool3d;
        const Axes windows = window;
        expect_matches(
            {x}, [&](const Tensors& in) { return average(in[0], windows, averaging); },
            {"avg_pool", "avg_pool_backward"}, 1e-6);

        const MaxPoolOptions maximising{.stride = stride, .padding = padding, .ceil_mode = ceil_mode};
        const auto maximum = shape.size() == 4 ? max_pool2d : max_pool3d;
        const Tensor special = where(whole(shape, 9) == 0, NAN, where(x < 1, -INFINITY, x)).channels_last();
        const auto with_indices = shape.size() == 4 ? max_pool2d_with_indices : max_pool3d_with_indices;
        const auto [values, indices] = with_indices(special, windows, maximising);
        const auto [wanted_values, wanted_indices] = [&] {
            const BackendScope reference("cpu_reference");
            return with_indices(special, windows, maximising);
        }();
        expect_all_close({values, indices}, {wanted_values, wanted_indices}, 0);
        expect_matches({special}, [&](const Tensors& in) { return maximum(in[0], windows, maximising); },
                       {"max_pool", "max_pool_backward"});
    }
}

TEST_F(CpuOnednnLayers, SoftmaxAlongAShortAxisThatIsNotDense) {
    for (const Shape& shape : {Shape{3, 5, 7, 9}, Shape{2, 32, 1030}}) {
        for (const auto function : {softmax, log_softmax}) {
            expect_matches(
                {(whole(shape, 40) / 8).contiguous()}, [&](const Tensors& in) { return function(in[0], 1); },
                {"softmax", "softmax_backward"}, 2e-6);
        }
    }
}

TEST_F(CpuOnednnLayers, SoftmaxAndCrossEntropy) {
    for (const Shape& shape : {Shape{301, 10}, Shape{19, 32}, Shape{13, 1031}, Shape{5, 3}}) {
        const Tensor x = whole(shape, 40) / 8;
        const Tensor target(random_array(DType::i64, shape[0], false, 0, shape[1] - 1));
        expect_matches({x}, [](const Tensors& in) { return softmax(in[0], 1); }, {"softmax", "softmax_backward"}, 2e-6);
        expect_matches(
            {x}, [](const Tensors& in) { return log_softmax(in[0], 1); }, {"softmax", "softmax_backward"}, 2e-6);
        for (const Reduction reduction : {Reduction::none, Reduction::sum}) {
            const Layer layer = [&](const Tensors& in) {
                return cross_entropy(in[0], target, {.ignore_index = 2, .reduction = reduction});
            };
            expect_matches({x}, layer, {"cross_entropy", "cross_entropy_backward"}, 2e-6);
        }
    }
}

}  // namespace
}  // namespace tenon
