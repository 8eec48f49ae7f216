// More samples, heads and groups than the 65,535 that a grid's second and third axes hold.
#include "testing.hpp"

namespace tenon::test {
namespace {

constexpr std::int64_t many = 70'001;

class CudaLongAxes : public OnBackend {
protected:
    using Layer = std::function<Tensor(const Tensors&)>;

    static Tensor signs(const Shape& shape, DType dtype) { return randint(-1, 2, shape).to(dtype); }

    /// `layer` treats the places along `axis` of its result and of its first `sliced` inputs apart. So a few at the
    /// start, at the grid's limit and at the end, done alone, must give the same results and gradients. Those of the
    /// other inputs are sums over all places, to which only these few are made to add.
    static void expect_as_its_parts(const Layer& layer, const Tensors& inputs, std::int64_t axis, double tolerance,
                                    std::size_t sliced = 1) {
        SCOPED_TRACE(text_of(inputs[0].dtype(), inputs[0].shape()));
        const Tensor places = tensor(std::vector<std::int64_t>{0, 35'000, 35'001, 65'535, 65'536, many - 1});
        Tensors few = inputs;
        for (std::size_t at = 0; at < sliced; ++at) few[at] = index_select(inputs[at], axis, places);
        const auto both_ways = [&](Tensors leaves, bool picks) {
            for (Tensor& leaf : leaves) leaf = leaf.detach().requires_grad_();
            const Tensor y = picks ? index_select(layer(leaves), axis, places) : layer(leaves);
            manual_seed(1);
            Tensors results = grad({y}, leaves, {.grad_outputs = {signs(y.shape(), y.dtype())}});
            for (std::size_t at = 0; picks && at < sliced; ++at) results[at] = index_select(results[at], axis, places);
            results.push_back(y.detach());
            return results;
        };
        const Tensors expected = both_ways(few, false);
        const Tensors results = both_ways(inputs, true);
        for (std::size_t at = 0; at < results.size(); ++at) {
            const double largest = max(abs(expected[at])).item();
            EXPECT_CLOSE(results[at], expected[at], {.relative = 0, .absolute = tolerance * largest}) << at;
        }
    }
};

INSTANTIATE_TEST_SUITE_P(On, CudaLongAxes, testing::Values("cuda_custom", "cuda_cudnn"),
                         [](const auto& info) { return info.param; });

TEST_P(CudaLongAxes, Attention) {
    const Layer attend = [](const Tensors& in) { return scaled_dot_product_attention(in[0], in[1], in[2]); };
    const auto heads = [](const Shape& shape) {
        return Tensors{signs(shape, DType::bf16), signs(shape, DType::bf16), signs(shape, DType::bf16)};
    };
    // Two kernels in bf16, each within 2^-6 of the truth.
    expect_as_its_parts(attend, heads({many, 1, 16, 64}), 0, 0x1p-5, 3);
    expect_as_its_parts(attend, heads({1, many, 16, 64}), 1, 0x1p-5, 3);
    // Neither axis is long, but together they are.
    const Layer in_two_axes = [&](const Tensors& in) {
        if (in[0].size(0) < many) return attend(in);
        const Shape shape{280, 256, 16, 64};
        return attend({in[0].view(shape), in[1].view(shape), in[2].view(shape)}).reshape(in[0].shape());
    };
    expect_as_its_parts(in_two_axes, heads({280 * 256, 1, 16, 64}), 0, 0x1p-5, 3);
}

TEST_P(CudaLongAxes, Matmul) {
    const Layer product = [](const Tensors& in) { return matmul(in[0], in[1]); };
    for (const DType dtype : {DType::f32, DType::f64, DType::bf16}) {
        expect_as_its_parts(product, {signs({many, 24, 32}, dtype), signs({many, 32, 24}, dtype)}, 0, 0, 2);
        expect_as_its_parts(product, {signs({many, 9, 4}, dtype), signs({many, 4, 1}, dtype)}, 0, 0, 2);
    }
}

TEST_P(CudaLongAxes, Convolution) {
    const Layer layer = [](const Tensors& in) { return conv2d(in[0], in[1], {}, {.padding = 1}); };
    const Layer depthwise = [](const Tensors& in) {
        return conv1d(in[0].transpose(0, 1), in[1], {}, {.groups = in[1].size(0)}).transpose(0, 1);
    };
    for (const DType dtype : {DType::f32, DType::f16}) {
        expect_as_its_parts(layer, {signs({many, 8, 4, 4}, dtype), signs({24, 8, 3, 3}, dtype)}, 0, 0);
        expect_as_its_parts(depthwise, {signs({many, 2, 6}, dtype), signs({many, 1, 3}, dtype)}, 0, 0, 2);
    }
}

TEST_P(CudaLongAxes, PoolingAndResizing) {
    const Layer layers[] = {[](const Tensors& in) { return avg_pool2d(in[0].channels_last(), 2); },
                            [](const Tensors& in) { return max_pool2d(in[0].channels_last(), 2); },
                            [](const Tensors& in) { return interpolate(in[0], {.scale_factor = 2.0}); }};
    for (const Layer& layer : layers) {
        expect_as_its_parts(layer, {signs({many, 3, 4, 4}, DType::f32)}, 0, 0);
        expect_as_its_parts(layer, {signs({3, many, 4, 4}, DType::f32)}, 1, 0);
    }
}

TEST_P(CudaLongAxes, Norms) {
    const Layer over_batch = [](const Tensors& in) { return batch_norm(in[0], {}, {}, {.training = true}); };
    expect_as_its_parts(over_batch, {randn({5, many, 2, 2})}, 1, 1e-5);
    expect_as_its_parts([](const Tensors& in) { return instance_norm(in[0]); }, {randn({2, many, 20})}, 1, 1e-5);
    expect_as_its_parts([](const Tensors& in) { return group_norm(in[0], 2); }, {randn({many, 4, 10})}, 0, 1e-5);
    expect_as_its_parts([](const Tensors& in) { return layer_norm(in[0], 20); }, {randn({many, 20})}, 0, 1e-5);

    const Tensor x = randn({many, 4});
    const Tensor centred = x - mean(x, 0, true);
    EXPECT_CLOSE(over_batch({x}), centred * rsqrt(mean(centred * centred, 0, true) + 1e-5));
}

TEST_P(CudaLongAxes, RecurrentLayers) {
    const Layer layer = [](const Tensors& in) { return lstm(in[0], {}, {in[1], in[2]}, {.has_biases = false}).output; };
    // cuDNN may take the few, and then each side is within 4e-5 of the truth.
    expect_as_its_parts(layer, {randn({3, many, 8}), randn({64, 8}) / 3, randn({64, 16}) / 4}, 1, 8e-5);
}

}  // namespace
}  // namespace tenon::test
