// cuda_custom's tensor cores at sizes that the reference has no time for. On small whole numbers every sum is exact, so
// they must give the very bits of the plain f32 kernels, which other tests compare with the reference.
#include <tenon/core/settings.hpp>

#include "cuda_custom/on_gpu.hpp"

namespace tenon {
namespace {

class CudaCustomTensorCores : public OnCudaCustom {
protected:
    /// Without timing, a kernel that takes a region is sure to get it.
    CudaCustomTensorCores() { set_tuning_enabled(false); }

    ~CudaCustomTensorCores() override {
        set_tuning_enabled(true);
        set_tf32_allowed(false);
    }

    /// `inputs` are f32, and `computation` gets them in `dtype`, where f32 stands for TF32.
    static void expect_exact(DType dtype, Tensors inputs, const Computation& computation) {
        SCOPED_TRACE(testing::Message() << dtype << inputs[0].shape() << inputs[1].shape());
        set_tf32_allowed(false);
        const Tensors expected = computation(inputs);
        for (Tensor& input : inputs) input = input.to(dtype);
        set_tf32_allowed(true);
        expect_equal(computation(inputs), expected);
    }

    static void expect_equal(const Tensors& results, const Tensors& expected) {
        for (std::size_t at = 0; at < results.size(); ++at)
            EXPECT_EQ(sum(results[at] != expected[at].to(results[at].dtype())).item<std::int64_t>(), 0) << at;
    }
};

INSTANTIATE_TEST_SUITE_P(On, CudaCustomTensorCores, testing::Values("cuda_custom"),
                         [](const auto& info) { return info.param; });

TEST_P(CudaCustomTensorCores, MultiplyALayersThreeProducts) {
    // Rows, inputs and outputs: many tiles with edges, several bands, and factors that must be copied first.
    const std::pair<DType, Shape> cases[] = {{DType::bf16, {9001, 776, 1160}},
                                             {DType::f16, {2500, 1024, 4600}},
                                             {DType::bf16, {1001, 333, 515}},
                                             {DType::f32, {3000, 520, 900}}};
    for (const auto& [dtype, size] : cases) {
        expect_exact(dtype,
                     {whole({size[0], size[1]}), whole({size[2], size[1]}), whole(size[2]), whole({size[0], size[2]})},
                     [](const Tensors& in) {
                         return Tensors{linear(in[0], in[1], in[2]), matmul(in[3], in[1]), matmul(in[3].t(), in[0])};
                     });
    }
}

TEST_P(CudaCustomTensorCores, MultiplyBroadcastAndInterleavedBatches) {
    expect_exact(DType::bf16, {whole({7, 200, 30, 72}), whole({7, 1, 72, 136}), whole({30, 200, 40})},
                 [](const Tensors& in) {
                     const Tensor heads = in[0].transpose(1, 2);
                     return Tensors{matmul(heads, in[1]), matmul(heads.transpose(2, 3), in[2])};
                 });
}

TEST_P(CudaCustomTensorCores, RunMapsAndSumColumnsBehindAProduct) {
    const Computation layer = [](const Tensors& in) {
        const Tensor hidden = linear(in[0], in[1], in[2]);
        const Tensor slope = where(in[3] <= 0, 0, matmul(in[0], in[1].t()));
        return Tensors{hidden, relu(hidden) + in[3], slope, sum(slope, 0), matmul(in[3].t(), in[0]).to(DType::f32) * 2};
    };
    const Tensors inputs{whole({5003, 200}, DType::bf16, 1), whole({1160, 200}, DType::bf16, 1),
                         whole(1160, DType::bf16), whole({5003, 1160}, DType::bf16, 1)};
    const auto compiled = compile(layer);
    expect_equal(compiled(inputs), layer(inputs));
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "region[matmul_bias,map", compiled.plan());
}

TEST_P(CudaCustomTensorCores, ConvolveInAllThreeDirections) {
    struct Case {
        DType dtype;
        Shape image;
        Shape weight;
        ConvFuncOptions options;
    };
    const Case cases[] = {
        {DType::bf16, {40, 64, 28, 30}, {136, 64, 3, 3}, {.padding = 1}},
        {DType::bf16, {70, 128, 15, 14}, {264, 128, 3, 3}, {.stride = 2, .padding = 1}},
        {DType::f16, {33, 64, 13, 16}, {72, 64, 1, 1}, {.stride = 2}},
        {DType::bf16, {2, 192, 300}, {40, 192, 5}, {.stride = 3, .padding = 4, .dilation = 2}},
        {DType::f32, {9, 40, 20, 21}, {72, 40, 2, 3}, {.padding = 2, .dilation = 2}},
        {DType::bf16, {30, 72, 14, 14}, {200, 72, 1, 1}, {}},
    };
    for (const auto& [dtype, image, weight, options] : cases) {
        const auto convolve = [&options = options](const Tensor& x, const Tensor& filters, const Tensor& bias) {
            return (x.shape().size() == 3 ? conv1d : conv2d)(x, filters, bias, options);
        };
        Tensors inputs{whole(image, DType::f32, 2), whole(weight, DType::f32, 2), whole(weight[0])};
        inputs.push_back(whole(convolve(inputs[0], inputs[1], inputs[2]).shape(), DType::f32, 2));
        expect_exact(dtype, inputs, [&](const Tensors& in) {
            const Tensors leaves{in[0].detach().requires_grad_(), in[1].detach().requires_grad_()};
            const Tensor y = convolve(leaves[0], leaves[1], in[2]);
            y.backward(in[3]);
            return Tensors{y.detach(), leaves[0].grad(), leaves[1].grad()};
        });
    }
}

}  // namespace
}  // namespace tenon
