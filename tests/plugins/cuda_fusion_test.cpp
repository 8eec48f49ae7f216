// The CUDA plugins' fused and special-purpose kernels against cpu_reference, at sizes that reach each of their paths.
#include <tenon/core/settings.hpp>

#include "cuda_custom/on_gpu.hpp"

namespace tenon {
namespace {

constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

class CudaFusion : public OnCudaCustom {
protected:
    /// Without timing, a kernel that takes a region is sure to get it.
    CudaFusion() { set_tuning_enabled(false); }

    ~CudaFusion() override {
        set_tuning_enabled(true);
        set_tf32_allowed(false);
    }

    /// As `expect_matches`, with `computation` compiled and replayed as a graph. Returns its plan.
    static std::string expect_compiled_matches(const Tensors& inputs, const Computation& computation,
                                               double tolerance = 0) {
        const auto compiled = compile(computation);
        const auto on_either = [&](const Tensors& in) {
            manual_seed(3);
            if (in[0].device().is_cpu()) return computation(in);
            compiled(in);
            manual_seed(3);
            return compiled(in);
        };
        expect_matches(inputs, on_either, tolerance);
        return compiled.plan();
    }
};

#define EXPECT_IN_PLAN(fragment, ...) EXPECT_PRED_FORMAT2(testing::IsSubstring, fragment, __VA_ARGS__)

class CudaCustomFusion : public CudaFusion {};
INSTANTIATE_TEST_SUITE_P(On, CudaCustomFusion, testing::Values("cuda_custom"),
                         [](const auto& info) { return info.param; });

TEST_P(CudaCustomFusion, ReducesResidentLongAndSplitLinesBothWays) {
    struct Case {
        Shape shape;
        std::int64_t axis;
        DType dtype;
    };
    const Case cases[] = {{{70, 768}, 1, DType::bf16},
                          {{3, 20'000}, 1, DType::f32},
                          {{2, 70'001}, 1, DType::f64},
                          {{300, 96}, 0, DType::f32},
                          {{20'000, 8}, 0, DType::f32}};
    for (const Case& each : cases) {
        const auto centre = [&](const Tensors& in) {
            const Tensor shifted = in[0] - amax(in[0], each.axis, true);
            const Tensor total = sum(shifted * in[1], each.axis, true);
            return Tensors{shifted + total, total};
        };
        const Tensor x = whole(each.shape, each.dtype, 2);
        x.set({1, 1}, not_a_number);
        EXPECT_IN_PLAN("1 kernels from", expect_compiled_matches({x, whole(each.shape[1], each.dtype, 1)}, centre));
    }
}

TEST_P(CudaCustomFusion, ASoftmaxJoinsItsMapsAndStoresNoWideProbabilities) {
    const auto attend = [](const Tensors& in) {
        const Tensor scores = in[0].detach().requires_grad_();
        const Tensor weights =
            softmax(masked_fill(scores.to(DType::f32) * 0.25, in[1] > 1, -INFINITY), -1).to(scores.dtype());
        const Tensor mixed = matmul(weights, in[2]);
        return Tensors{mixed.detach(), grad({mixed}, {scores}, {.grad_outputs = {mixed.detach()}})[0]};
    };
    const std::string plan = expect_compiled_matches(
        {whole({3, 700, 197}, DType::bf16, 8), whole({700, 197}, DType::f32, 2), whole({3, 197, 8}, DType::bf16, 2)},
        attend, 0.02);
    EXPECT_PRED_FORMAT2(testing::IsNotSubstring, "softmax", plan);
    EXPECT_PRED_FORMAT2(testing::IsNotSubstring, "f32[3, 700, 197]", plan);
}

using Layer = std::function<Tensor(const Tensor&)>;

Tensor train_norm(const Tensor& x, const Tensor& weight) {
    return batch_norm(x, {}, {}, {.weight = weight, .training = true});
}

/// The result of `after(relu(norm(x, weight) + residual))` and its gradients.
Tensors residual_stage(const Tensors& in, const std::function<Tensor(const Tensor&, const Tensor&)>& norm,
                       const Layer& after) {
    const Tensors leaves{in[0].detach().requires_grad_(), in[1].detach().requires_grad_(),
                         in[2].detach().requires_grad_()};
    const Tensor y = after(relu(norm(leaves[0], leaves[2]) + leaves[1]));
    Tensors results = grad({y}, leaves, {.grad_outputs = {in[3]}});
    results.push_back(y.detach());
    return results;
}

TEST_P(CudaCustomFusion, NormsAndPoolsImagesWithEdgesTiesAndAResidual) {
    struct Case {
        Shape shape;
        std::int64_t window;
        MaxPoolOptions options;
    };
    const Case cases[] = {{{40, 16, 15, 13}, 2, {}},
                          {{3, 6, 15, 13}, 2, {.ceil_mode = true}},
                          {{9, 96, 14, 13}, 3, {.stride = 2, .padding = 1}},
                          {{5, 32, 12, 11}, 3, {.stride = 2}}};
    for (const Case& each : cases) {
        const Layer pool = [&](const Tensor& x) { return max_pool2d(x, each.window, each.options); };
        const Tensor x = whole(each.shape).channels_last();
        const std::string plan = expect_compiled_matches(
            {x, whole(each.shape).channels_last(), linspace(1, 2, each.shape[1]),
             whole(pool(x).shape()).channels_last()},
            [&](const Tensors& in) { return residual_stage(in, train_norm, pool); }, 2e-5);
        EXPECT_IN_PLAN("region[batch_norm,map,max_pool,max_pool_winners", plan);
        EXPECT_IN_PLAN(each.shape[1] % 32 == 0 ? "region[unpack_bits,max_unpool,map,batch_norm_backward]("
                                               : "region[max_unpool,map,batch_norm_backward](",
                       plan);
    }
}

// These take several rounds, and leave rows outside shared memory. The reference would need minutes for them.
TEST_P(CudaCustomFusion, NormsImagesThatDoNotFitOnTheChip) {
    const auto by_formula = [](const Tensor& x, const Tensor& weight) {
        const Tensor centred = x - mean(x, {0, 2, 3}, true);
        return centred * rsqrt(mean(centred * centred, {0, 2, 3}, true) + 1e-5) * weight.reshape({-1, 1, 1});
    };
    const Layer layers[] = {[](const Tensor& x) { return x; },
                            [](const Tensor& x) { return max_pool2d(x, 3, {.stride = 2, .padding = 1}); }};
    for (const Layer& after : layers) {
        const Tensor x = whole({101, 96, 55, 57}).channels_last();
        const Tensors in{x, whole(x.shape()).channels_last() + 0.5, full(96, 0.25),
                         whole(after(x).shape()).channels_last()};
        const auto stage = [&](const Tensors& given) { return residual_stage(given, train_norm, after); };
        const Tensors expected = residual_stage(in, by_formula, after);
        for (const Tensors& results : {stage(in), compile(stage)(in)}) {
            for (std::size_t at = 0; at < expected.size(); ++at)
                EXPECT_LT((amax(abs(results[at] - expected[at])) / amax(abs(expected[at]))).item<double>(), 1e-4) << at;
        }
    }
}

TEST_P(CudaCustomFusion, WritesCrossEntropyAndItsGradientAtOnce) {
    const auto loss_and_gradient = [](const Tensors& in) {
        const Tensor logits = in[0].detach().requires_grad_();
        const Tensor loss = cross_entropy(logits, in[1], {.ignore_index = 2});
        return Tensors{grad(loss, logits), loss.detach()};
    };
    for (const Shape& shape : {Shape{100, 10}, Shape{1000, 10}, Shape{2100, 12}, Shape{140, 30'000}}) {
        EXPECT_IN_PLAN(
            "region[cross_entropy,cross_entropy_backward](",
            expect_compiled_matches({randn(shape), randint(0, shape[1], shape[0])}, loss_and_gradient, 2e-5));
    }
}

TEST_P(CudaCustomFusion, NormsRowsWithTheirResidualCastsAndBiasGradient) {
    const auto block = [](const Tensors& in) {
        const Tensors leaves{in[0].detach().requires_grad_(), in[1].detach().requires_grad_(),
                             in[2].detach().requires_grad_()};
        const Tensor stream = leaves[0] + leaves[1];
        const Tensor y = layer_norm(stream, stream.size(-1), {.weight = leaves[2]}).to(DType::f64);
        Tensors results = grad({y, stream}, leaves, {.grad_outputs = {in[3], in[0]}});
        results.insert(results.end(), {y.detach(), sum(results[0].flatten(0, 1), 0)});
        return results;
    };
    for (const Shape& shape : {Shape{3, 5, 7}, Shape{7, 301, 768}, Shape{2, 9, 5000}}) {
        const Tensors inputs{whole(shape), whole(shape), linspace(1, 2, shape[2]), whole(shape, DType::f64)};
        const std::string plan = expect_compiled_matches(inputs, block, 2e-5);
        EXPECT_IN_PLAN("region[map,layer_norm,map](", plan);
        // A large stream is added up again.
        EXPECT_IN_PLAN(text_of("region[map,", shape[1] > 100 ? "map," : "", "layer_norm_backward,map,reduce]("), plan);
    }
}

/// A layer's three products, each with a map behind it.
Tensors layer_products(const Tensors& in) {
    const Tensor &x = in[0], &weight = in[1], &bias = in[2], &upstream = in[3];
    return {dropout(relu(linear(x, weight, bias)), 0.5), where(x <= 0, 0, matmul(upstream, weight)),
            weight - matmul(upstream.t(), x)};
}

TEST_P(CudaCustomFusion, MultipliesThinAndOnTensorCoresWithMapsBehind) {
    set_tf32_allowed(true);
    // Rows, inputs and outputs: thin with and without a split, and tiles with edges, with a split and in clusters.
    for (const Shape& size : {Shape{300, 132, 10}, Shape{4500, 12, 7}, Shape{132, 600, 68}, Shape{600, 600, 600}}) {
        const Tensors inputs{whole({size[0], size[1]}), whole({size[2], size[1]}), whole(size[2]),
                             whole({size[0], size[2]})};
        inputs[0].set({1, 2}, not_a_number);
        const std::string plan = expect_compiled_matches(inputs, layer_products);
        EXPECT_IN_PLAN("region[matmul_bias,map](", plan);
        EXPECT_IN_PLAN("region[matmul,map](", plan);
    }
}

TEST_P(CudaCustomFusion, RunsAMapBehindAQuantisedProduct) {
    for (const Quantization format : {Quantization::int8, Quantization::int4}) {
        const QuantizedMatrix weight = quantize(randn({67, 2080}) / 45, format);
        const auto gated = [](const Tensors& in) {
            return Tensors{silu(quantized_linear(in[0], {in[1], in[2]})) * in[3]};
        };
        const Tensors inputs{randn({3, 2080}), weight.codes, weight.scales, randn({3, 67})};
        EXPECT_IN_PLAN("region[quantized_linear,map](", expect_compiled_matches(inputs, gated, 1e-4));
    }
}

TEST_P(CudaCustomFusion, StoresNoResultOfANormThatItsGradientCanCompute) {
    using Norm = Tensor (*)(const Tensor&, const Tensor&, const Tensor&);
    const Norm norms[] = {[](const Tensor& x, const Tensor& weight, const Tensor& bias) {
                              return group_norm(x, 3, {.weight = weight, .bias = bias});
                          },
                          [](const Tensor& x, const Tensor&, const Tensor&) { return group_norm(x, 8); },
                          [](const Tensor& x, const Tensor& weight, const Tensor& bias) {
                              return batch_norm(x, {}, {}, {.weight = weight, .bias = bias, .training = true});
                          }};
    for (const Norm norm : norms) {
        const auto both_ways = [&](const Tensors& in) {
            const Tensor x = in[0].detach().requires_grad_(), y = silu(norm(x, in[1], in[2]));
            return Tensors{y.detach(), grad(y, x, {.grad_outputs = {cumsum(y.detach(), 0)}})};
        };
        const Tensor x = (randn({5, 24, 47, 49}) + randn({5, 24, 1, 1})).channels_last();
        const std::string plan = expect_compiled_matches({x, randn(24), randn(24)}, both_ways, 1e-4);
        EXPECT_IN_PLAN("region[map,map,", plan);
    }
}

TEST_P(CudaCustomFusion, ComputesALayerNormsResultAgainForTheNextResidual) {
    for (const bool is_centred : {true, false}) {
        const auto two_layers = [&](const Tensors& in) {
            const auto norm = [&](const Tensor& x) {
                return is_centred ? layer_norm(x, 264, {.weight = in[1], .bias = in[2]})
                                  : rms_norm(x, 264, {.weight = in[1]});
            };
            const Tensor x = in[0].detach().requires_grad_(), first = norm(x);
            const Tensor y = norm(first + flip(tanh(first), {0}));
            return Tensors{y.detach(), grad(y, x, {.grad_outputs = {in[0]}})};
        };
        const std::string plan =
            expect_compiled_matches({randn({1031, 264}) + 1, randn(264), randn(264)}, two_layers, 1e-4);
        EXPECT_IN_PLAN("region[map,map,layer_norm]", plan);
    }
}

TEST_P(CudaCustomFusion, ConvolvesFewInputChannelsDirectly) {
    const std::pair<Shape, ConvFuncOptions> cases[] = {{{32, 1, 3, 3}, {.padding = 1}},
                                                       {{6, 3, 3, 3}, {.stride = 2, .padding = 2, .dilation = 2}}};
    for (const auto& [filters, options] : cases) {
        const auto layer = [&options = options](const Tensors& in) {
            const Tensor weight = in[1].detach().requires_grad_();
            const Tensor y = relu(conv2d(in[0], weight, in[2], options));
            return Tensors{y.detach(), grad(y, weight, {.grad_outputs = {y.detach()}})};
        };
        const Tensors inputs{whole({9, filters[1], 20, 19}).channels_last(), whole(filters).channels_last(),
                             whole(filters[0])};
        const std::string plan = expect_compiled_matches(inputs, layer);
        EXPECT_IN_PLAN("region[convolution,map](", plan);
        EXPECT_IN_PLAN("convolution_backward_weight(", plan);
    }
}

TEST_P(CudaCustomFusion, ConvolvesAStemOnTensorCores) {
    struct Case {
        Shape image;
        Shape filters;
        ConvFuncOptions options;
    };
    // Several tiles to an image, and several to a block.
    const Case cases[] = {{{2, 3, 37, 40}, {64, 3, 7, 7}, {.stride = 2, .padding = 3}},
                          {{300, 2, 2, 3}, {96, 2, 3, 3}, {.padding = 1}}};
    for (const Case& each : cases) {
        const auto layer = [&](const Tensors& in) {
            const Tensor weight = in[1].detach().requires_grad_();
            const Tensor y = conv2d(in[0], weight, in[2], each.options);
            return Tensors{y.detach(), grad(y, weight, {.grad_outputs = {sign(y.detach())}})};
        };
        expect_matches({whole(each.image, DType::bf16, 2).channels_last(),
                        whole(each.filters, DType::bf16, 2).channels_last(), whole(each.filters[0], DType::bf16)},
                       layer);
    }
}

class CudaCudnnFusion : public CudaFusion {};
INSTANTIATE_TEST_SUITE_P(On, CudaCudnnFusion, testing::Values("cuda_cudnn"),
                         [](const auto& info) { return info.param; });

TEST_P(CudaCudnnFusion, AddsToAProduct) {
    const auto residual = [](const Tensors& in) { return Tensors{linear(in[0], in[1], in[2]) + in[3]}; };
    EXPECT_IN_PLAN("region[matmul_bias,map](",
                   expect_compiled_matches({whole({96, 640}), whole({72, 640}), whole(72), whole({96, 72})}, residual));
}

TEST_P(CudaCudnnFusion, WidensAProductAndAccumulatesIt) {
    const auto gradients = [](const Tensors& in) {
        return Tensors{matmul(in[0].t(), in[1]).to(DType::f32), in[2] + matmul(in[1].t(), in[1]).to(DType::f32)};
    };
    const std::string plan = expect_compiled_matches(
        {whole({200, 72}, DType::bf16, 1), whole({200, 96}, DType::bf16, 1), whole({96, 96})}, gradients);
    EXPECT_IN_PLAN("2 kernels from", plan);
}

// Whether a library's relu is used depends on its version, but the results must not.
TEST_P(CudaCudnnFusion, KeepsNanThroughAProductsRelu) {
    set_tf32_allowed(true);
    const Tensors inputs{whole({128, 640}), whole({64, 640}), whole(64)};
    inputs[0].set({5, 7}, not_a_number);
    expect_compiled_matches(inputs, [](const Tensors& in) { return Tensors{relu(linear(in[0], in[1], in[2]))}; });
}

TEST_P(CudaCudnnFusion, KeepsNanThroughAConvolutionsRelu) {
    set_tf32_allowed(true);
    const Tensors inputs{whole({2, 32, 12, 12}).channels_last(), whole({64, 32, 3, 3}).channels_last(), whole(64)};
    inputs[0].set({1, 4, 5, 6}, not_a_number);
    expect_compiled_matches(
        inputs, [](const Tensors& in) { return Tensors{relu(conv2d(in[0], in[1], in[2], {.padding = 1}))}; });
}

}  // namespace
}  // namespace tenon
