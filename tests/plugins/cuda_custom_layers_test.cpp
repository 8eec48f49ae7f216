// cuda_custom's convolutions, norms, resizing and recurrences against cpu_reference, at sizes that reach each tiling.
#include <tenon/core/observer.hpp>
#include <tenon/core/settings.hpp>
#include <tenon/ops/interpolate.hpp>
#include <tenon/ops/recurrent.hpp>

#include <set>

#include "cuda_custom/on_gpu.hpp"

namespace tenon {
namespace {

class CudaCustomLayers : public OnCudaCustom, Observer {
protected:
    using Layer = std::function<Tensor(const Tensors&)>;

    /// Compares `layer` and its gradients with the reference, and expects the GPU to have taken each of `ops` whole.
    void expect_layer(const std::vector<std::string>& ops, Tensors inputs, const Layer& layer, double tolerance) {
        inputs.push_back(whole(layer(inputs).shape(), inputs[0].dtype(), 1));
        const Computation with_gradients = [&](const Tensors& in) {
            Tensors leaves;
            for (std::size_t at = 0; at + 1 < in.size(); ++at) leaves.push_back(in[at].detach().requires_grad_());
            Tensors results{layer(leaves)};
            results[0].backward(in.back());
            for (const Tensor& leaf : leaves) results.push_back(leaf.grad());
            return results;
        };
        taken_.clear();
        const ObserverScope watching(this);
        expect_matches(inputs, with_gradients, tolerance);
        for (const std::string& op : ops) EXPECT_TRUE(has_taken(op)) << op << " of " << inputs[0].shape();
    }

    /// Whether the latest `expect_layer` ran `op` on the GPU.
    bool has_taken(const std::string& op) const { return taken_.contains(op); }

    ~CudaCustomLayers() override { set_tf32_allowed(false); }

private:
    void run(const Op&, const Call&, const KernelInfo& kernel, const std::function<void()>& launch) override {
        if (kernel.plugin == "cuda_custom") taken_.insert(kernel.op);
        launch();
    }

    std::set<std::string> taken_;
};

INSTANTIATE_TEST_SUITE_P(On, CudaCustomLayers, testing::Values("cuda_custom"),
                         [](const auto& info) { return info.param; });

struct Precision {
    DType dtype;
    bool allows_tf32;
    /// Products of small whole numbers are exact until they are stored.
    double tolerance;
};

constexpr Precision plain{DType::f32, false, 0};
constexpr Precision tf32{DType::f32, true, 0};
constexpr Precision doubles{DType::f64, false, 0};
constexpr Precision bfloats{DType::bf16, false, 4e-3};
constexpr Precision halves{DType::f16, false, 5e-4};

struct ConvolutionCase {
    Precision precision;
    Shape image;
    Shape weight;
    std::int64_t stride = 1;
    std::int64_t padding = 1;
    std::int64_t dilation = 1;
};

TEST_P(CudaCustomLayers, ConvolutionIsExactOnWholeNumbers) {
    const ConvolutionCase cases[] = {
        {plain, {5, 16, 40, 41}, {24, 16, 3, 3}},
        {tf32, {2, 40, 13, 9}, {72, 40, 3, 3}, 2},
        {bfloats, {3, 64, 9, 10}, {48, 32, 3, 2}, 3, 2, 2},
        {halves, {2, 11, 70}, {5, 11, 9}, 4, 3, 2},
        {doubles, {1, 6, 5, 6, 7}, {9, 2, 3, 3, 3}, 2},
        {tf32, {2, 12, 15, 15}, {12, 1, 7, 7}, 1, 3},
        // Depthwise.
        {bfloats, {9, 144, 13, 11}, {144, 1, 3, 3}},
        {halves, {3, 40, 21, 18}, {40, 1, 3, 3}, 2},
        {plain, {2, 7, 19, 23}, {7, 1, 5, 2}, 3, 4, 2},
        {doubles, {2, 6, 9, 30}, {6, 1, 1, 4}, 2, 0},
        {bfloats, {4, 64, 301}, {64, 1, 31}, 1, 15},
    };
    for (const ConvolutionCase& each : cases) {
        const DType dtype = each.precision.dtype;
        set_tf32_allowed(each.precision.allows_tf32);
        const ConvFuncOptions options{each.stride, each.padding, each.dilation, each.image[1] / each.weight[1]};
        const auto convolve = each.image.size() == 3 ? conv1d : each.image.size() == 4 ? conv2d : conv3d;
        expect_layer(
            {"convolution", "convolution_backward_data", "convolution_backward_weight"},
            {whole(each.image, dtype), whole(each.weight, dtype), whole(each.weight[0], dtype)},
            [&](const Tensors& in) { return convolve(in[0], in[1], in[2], options); }, each.precision.tolerance);
    }
}

struct AttentionCase {
    Precision precision;
    /// Sequences, heads, queries, keys, and the sizes of a key and a value.
    Shape sizes;
    bool is_causal = false;
    double dropout = 0;
    /// A floating one gets a gradient.
    std::optional<DType> mask;
};

TEST_P(CudaCustomLayers, AttentionTakesMasksAndDropoutAtAnyLength) {
    const AttentionCase cases[] = {
        {bfloats, {17, 8, 101, 113, 8, 16}, false, 0.25, DType::boolean},  // enough heads for the tall tiles
        {halves, {1, 2, 197, 197, 64, 64}, true, 0.1},
        {halves, {2, 1, 70, 150, 40, 24}, true, 0, DType::f32},
        {bfloats, {2, 2, 4, 701, 128, 128}, false, 0, DType::boolean},  // split over the keys
        {halves, {2, 3, 5, 701, 64, 64}, false, 0, DType::f32},         // too few queries to pack their biases
        {halves, {1, 1, 90, 33, 256, 256}, false, 0.5},
    };
    for (const AttentionCase& each : cases) {
        const Shape& n = each.sizes;
        const DType dtype = each.precision.dtype;
        Tensors inputs{randn({n[0], n[1], n[2], n[4]}).to(dtype), randn({n[0], n[1], n[3], n[4]}).to(dtype),
                       randn({n[0], n[1], n[3], n[5]}).to(dtype)};
        if (each.mask == DType::f32) inputs.push_back(randn({n[1], n[2], n[3]}));
        const Tensor allowed = rand({n[0], 1, n[2], n[3]}) > 0.3;
        allowed.select(2, 1).zero_();
        const auto attend = [&](const Tensors& in) {
            manual_seed(5);
            const Tensor mask = in.size() > 3 ? in[3] : each.mask ? allowed.to(in[0].device()) : Tensor();
            return scaled_dot_product_attention(
                in[0], in[1], in[2], {.attn_mask = mask, .dropout_p = each.dropout, .is_causal = each.is_causal});
        };
        expect_layer({"attention", "attention_backward"}, inputs, attend, 4 * each.precision.tolerance);
    }
}

TEST_P(CudaCustomLayers, AttentionTakesMasksWhoseTilesAreHiddenPlainOrMixed) {
    constexpr std::int64_t sequences = 2, heads = 2, queries = 197, keys = 203;
    const Tensor distances = abs(arange(keys) - arange(queries).unsqueeze(1));
    const Tensor is_padding = arange(keys) >= 70 * arange(1, sequences + 1).view({-1, 1, 1, 1});
    const Tensor biases = randn({heads, queries, keys}).to(DType::bf16);
    const Tensor masks[] = {
        distances < 65,
        (distances < 65) & !is_padding,
        (remainder(arange(queries), 100) < 70).unsqueeze(1),  // shared by the keys
        biases,                                               // shared by the sequences, with no lower halves
        where(distances < 65, 0.0, where(distances < 129, biases * 1.001 + randn({1}), -INFINITY)),
        where(is_padding, -3.0e38, 0.0),  // shared by the queries
    };
    for (const std::int64_t size : {16, 136}) {
        const Tensors inputs{randn({sequences, heads, queries, size}).to(DType::f16),
                             randn({sequences, heads, keys, size}).to(DType::f16),
                             randn({sequences, heads, keys, size}).to(DType::f16)};
        for (const Tensor& mask : masks) {
            const auto attend = [&](const Tensors& in) {
                return scaled_dot_product_attention(in[0], in[1], in[2],
                                                    {.attn_mask = mask.to(in[0].device()), .is_causal = size > 16});
            };
            expect_layer({"attention", "attention_backward"}, inputs, attend, 4 * halves.tolerance);
        }
    }
}

TEST_P(CudaCustomLayers, AttentionDrawsItsDropoutOnceWhereTheBitsAreFew) {
    const auto attend = [](const Tensors& in) {
        manual_seed(5);
        return scaled_dot_product_attention(in[0], in[1], in[2], {.dropout_p = 0.3});
    };
    for (const std::int64_t keys : {250, 270}) {
        const Tensors inputs{randn({2, 3, 70, 8}).to(DType::f16), randn({2, 3, keys, 8}).to(DType::f16),
                             randn({2, 3, keys, 8}).to(DType::f16)};
        expect_layer({"attention", "attention_backward"}, inputs, attend, 4 * halves.tolerance);
        EXPECT_EQ(has_taken("attention_dropout"), keys == 250);
    }
}

TEST_P(CudaCustomLayers, LocalShareIsExactOnWholeNumbers) {
    const ConvolutionCase cases[] = {
        {plain, {9, 16, 12, 12}, {1, 3, 2, 16, 3, 3, 20}},
        {tf32, {9, 16, 12, 12}, {1, 3, 2, 16, 3, 3, 20}},
        {bfloats, {3, 16, 12, 8}, {2, 2, 2, 8, 5, 5, 16}, 2, 2},
        {plain, {2, 3, 4, 6}, {1, 4, 3, 3, 5, 5, 7}, 1, 2},  // windows wider than regions
    };
    for (const ConvolutionCase& each : cases) {
        const DType dtype = each.precision.dtype;
        set_tf32_allowed(each.precision.allows_tf32);
        expect_layer(
            {"local_share", "local_share_backward_data", "local_share_backward_weight"},
            {whole(each.image, dtype), whole(each.weight, dtype), whole(each.weight[0] * each.weight[6], dtype)},
            [&](const Tensors& in) { return local_share_conv2d(in[0], in[1], in[2], {each.stride, each.padding}); },
            each.precision.tolerance);
    }
}

/// The largest tiles need more pixels than the reference has time for, so they are compared with the smallest.
TEST_P(CudaCustomLayers, LargeBatchesAgreeWithTheirSamples) {
    constexpr std::int64_t copies = 64;
    for (const auto& [precision, channels] : {std::pair{plain, 64}, {tf32, 64}, {tf32, 16}, {bfloats, 128}}) {
        set_tf32_allowed(precision.allows_tf32);
        const Tensor x = whole({1, channels, 32, 32}, precision.dtype, 1);
        const Tensor weight = whole({4, 4, channels, 3, 3, channels}, precision.dtype, 1).requires_grad_();
        const auto results_for = [&](std::int64_t batch) {
            const Tensor images = x.repeat({batch, 1, 1, 1}).detach().requires_grad_();
            const Tensor y = local_share_conv2d(images, weight, {}, {.padding = 1});
            const Tensors grads = grad({y}, {images, weight}, {.grad_outputs = {images.detach()}});
            return Tensors{y.detach(), grads[0], grads[1]};
        };
        const Tensors one = results_for(1);
        const Tensors all = results_for(copies);
        for (std::size_t at = 0; at < one.size(); ++at) {
            const Tensor expected = at == 2 ? one[at] * copies : one[at];
            EXPECT_EQ(sum(all[at] != expected).item<std::int64_t>(), 0) << "result " << at << ", " << channels;
        }
    }
}

double tolerance_of(DType dtype) {
    return dtype == DType::f64 ? 1e-11 : dtype == DType::f32 ? 2e-5 : 1e-2;
}

TEST_P(CudaCustomLayers, NormalisesShortAndLongRows) {
    const std::pair<DType, Shape> cases[] = {
        {DType::f32, {1101, 768}}, {DType::bf16, {37, 768}}, {DType::f32, {3, 5001}}, {DType::f64, {3000, 6}}};
    for (const auto& [dtype, shape] : cases) {
        const std::int64_t length = shape[1];
        const std::vector<std::string> ops{"layer_norm", "layer_norm_backward"};
        const Tensors inputs{(randn(shape) + 10).to(dtype), whole(length, dtype), whole(length, dtype)};
        expect_layer(
            ops, inputs, [&](const Tensors& in) { return layer_norm(in[0], length, {in[1], in[2]}); },
            tolerance_of(dtype));
        expect_layer(
            ops, {inputs[0]}, [&](const Tensors& in) { return rms_norm(in[0], length, {.eps = 1e-6}); },
            tolerance_of(dtype));
    }
}

TEST_P(CudaCustomLayers, NormalisesGroups) {
    const std::pair<DType, Shape> cases[] = {
        {DType::f32, {2, 24, 90, 101}}, {DType::bf16, {5, 48, 7, 7}}, {DType::f64, {3, 9, 50}}};
    for (const auto& [dtype, shape] : cases) {
        expect_layer(
            {"group_norm", "group_norm_backward"},
            {(randn(shape) + 10).to(dtype), whole(shape[1], dtype), whole(shape[1], dtype)},
            [](const Tensors& in) { return group_norm(in[0], 3, {in[1], in[2]}); }, tolerance_of(dtype));
    }
}

TEST_P(CudaCustomLayers, ResizesUpAndDown) {
    using enum InterpolationMode;
    const std::tuple<DType, Shape, InterpolateOptions> cases[] = {
        {DType::f32, {2, 8, 13, 17}, {.scale_factor = 2.0, .mode = bilinear}},
        {DType::f32, {2, 8, 1, 2}, {.size = {30, 200}, .mode = bilinear}},
        {DType::bf16, {2, 3, 40, 9}, {.size = {7, 9}, .mode = bilinear, .align_corners = true}},
        {DType::f64, {1, 2, 5, 6, 7}, {.size = {11, 4, 9}, .mode = trilinear}},
        {DType::f32, {3, 4, 300}, {.scale_factor = 1.7}},
    };
    for (const auto& [dtype, shape, options] : cases) {
        expect_layer(
            {"interpolate", "interpolate_backward"}, {whole(shape, dtype)},
            [&options = options](const Tensors& in) { return interpolate(in[0], options); }, tolerance_of(dtype));
    }
}

/// Too many steps for the bounds of `tenon check`, which grow with each one.
TEST_P(CudaCustomLayers, RecurrencesRunManyStepsInOneLaunch) {
    struct Sample {
        std::int64_t gates, steps, batch, hidden;
        DType dtype;
        bool is_plain;
    };
    const bool is_hopper = std::ranges::any_of(inventory().devices, [](const DeviceInfo& device) {
        return device.name == to_string(current_device()) && device.description.find("sm_90") != std::string::npos;
    });
    // The largest cluster with two groups; clusters in several waves; and sizes that fill nothing.
    for (const Sample& sample : {Sample{4, 9, 53, 512, DType::bf16, true},
                                 {4, 40, 5, 75, DType::f16, false},
                                 {3, 12, 7, 330, DType::bf16, false},
                                 {1, 7, 1001, 24, DType::f16, false}}) {
        const auto& [gates, steps, batch, hidden, dtype, is_plain] = sample;
        const auto random = [&](const Shape& shape, double bound) {
            return uniform(-bound, bound, shape).to(sample.dtype);
        };
        const Shape state(is_plain ? 1 : 2, batch, hidden);
        Tensors inputs{random({steps, batch, 8}, 1), random(state, 1)};
        for (std::int64_t direction = 0; direction < state[0]; ++direction) {
            inputs.insert(inputs.end(),
                          {random({gates * hidden, 8}, 0.5), random({gates * hidden, hidden}, 1 / std::sqrt(hidden)),
                           random(gates * hidden, 0.5), random(gates * hidden, 0.5)});
        }
        const Tensor lengths = is_plain ? Tensor() : randint(0, steps + 1, batch).to(Device::cpu());
        const Layer layer = [&](const Tensors& in) {
            const Tensors parameters(in.begin() + 2, in.end());
            const RecurrentFuncOptions options{.bidirectional = !sample.is_plain, .lengths = lengths};
            if (sample.gates == 4) {
                const auto [output, last] = lstm(in[0], {in[1], -in[1]}, parameters, options);
                return cat({output.flatten(), last.h.flatten(), last.c.flatten()});
            }
            const auto [output, last] = (sample.gates == 3 ? gru : rnn_tanh)(in[0], in[1], parameters, options);
            return cat({output.flatten(), last.flatten()});
        };
        const std::vector<std::string> ops{"recurrence", "recurrence_backward"};
        expect_layer(is_hopper ? ops : std::vector<std::string>(), inputs, layer, dtype == DType::bf16 ? 2e-2 : 3e-3);
    }
}

}  // namespace
}  // namespace tenon
