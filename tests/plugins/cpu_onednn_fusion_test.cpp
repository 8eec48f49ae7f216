// cpu_onednn's fused kernels, reached through compile(), against the same functions run eagerly.
#include "cpu_onednn_fixture.hpp"

namespace tenon {
namespace {

class CpuOnednnFusion : public OnCpuOnednn {
protected:
    using Function = std::function<Tensors(const Tensors&)>;

    /// `function`'s first result, and its gradients for the weights that come last among the inputs.
    static Function with_gradients(const Function& function) {
        return [function](const Tensors& inputs) {
            Tensors leaves;
            for (std::size_t at = 0; at + 1 < inputs.size(); ++at)
                leaves.push_back(inputs[at].detach().requires_grad_());
            Tensors results = function(leaves);
            results[0].backward(inputs.back());
            results[0] = results[0].detach();
            for (const Tensor& leaf : leaves) results.push_back(leaf.grad());
            return results;
        };
    }

    /// Expects the eager results within `tolerance` of their largest magnitude, with `kernel` in place of all `parts`.
    void expect_fused(Tensors inputs, const Function& function, const std::string& kernel,
                      std::initializer_list<std::string> parts, double tolerance = 0) {
        // The same views of memory to which the test has no pointer, since an op on that would run at once.
        for (Tensor& input : inputs) {
            const Storage& storage = *input.array().storage();
            const auto copy = std::make_shared<Storage>(storage.device(), storage.bytes());
            copy->write(0, storage.buffer(), storage.bytes());
            input = Tensor(Array(copy, input.array().layout_ptr(), input.array().offset()));
        }
        const auto compiled = compile(function);
        manual_seed(1);
        const Tensors expected = function(inputs);
        compiled(inputs);  // leaves its values in the pool
        manual_seed(1);
        Tensors actual;
        const auto kernels = kernels_of([&] { actual = compiled(inputs); });
        SCOPED_TRACE(compiled.plan());
        EXPECT_TRUE(kernels.contains(kernel)) << kernel << " did not run";
        for (const std::string& part : parts) EXPECT_FALSE(has_op(kernels, part)) << part << " was not fused";
        expect_all_close(actual, expected, tolerance);
    }

    /// NaN and both infinities in the first channel or column.
    Tensor spoiled(const Tensor& values) {
        const Tensor result = values.clone(), first = result.select(1, 0), chance = whole(first.shape(), 20);
        first.copy_(where(chance == 0, NAN, where(chance == 1, INFINITY, where(chance == 2, -INFINITY, first))));
        return result;
    }
};

Tensor normalized(const Tensors& in) {
    return batch_norm(in[0], {}, {}, {.weight = in[1], .bias = in[2], .training = true});
}

TEST_F(CpuOnednnFusion, NormReluAndPooling) {
    struct Sample {
        Shape image;
        std::int64_t window, stride, padding, dilation;
        bool ceil_mode;
    };
    const Sample samples[] = {{{5, 20, 18, 16}, 2, 2, 0, 1, false},   {{2, 19, 61, 49}, 3, 2, 1, 1, true},
                              {{1, 300, 17, 9}, 3, 1, 1, 2, false},   {{7, 3, 43, 40}, 2, 3, 0, 1, false},
                              {{2, 5, 9, 30, 14}, 3, 2, 1, 1, false}, {{3, 6, 37}, 2, 2, 1, 1, true},
                              {{2, 2, 2, 2}, 2, 2, 0, 1, false}};
    for (const Sample& sample : samples) {
        const auto pool = sample.image.size() == 3 ? max_pool1d : sample.image.size() == 4 ? max_pool2d : max_pool3d;
        const Function stage = [&](const Tensors& in) {
            return Tensors{pool(relu(normalized(in)), sample.window,
                                {.stride = sample.stride,
                                 .padding = sample.padding,
                                 .dilation = sample.dilation,
                                 .ceil_mode = sample.ceil_mode})};
        };
        Tensors inputs{spoiled(whole(sample.image, 9)), whole(sample.image[1]), whole(sample.image[1])};
        expect_fused(inputs, stage, "region/norm", {"batch_norm", "max_pool"});
        inputs.push_back(whole(stage(inputs)[0].shape()));
        expect_fused(inputs, with_gradients(stage), "region/norm",
                     {"batch_norm", "max_pool", "max_pool_backward", "batch_norm_backward"}, 2e-6);
    }
}

TEST_F(CpuOnednnFusion, NormAndReluAsOneLoop) {
    const char* cap = std::getenv("TENON_MAX_SIMD");
    if (cap != nullptr && std::string_view(cap) == "baseline") GTEST_SKIP() << "the kernel needs vectors";
    // As in a network, a layer follows. It keeps the channels apart, and so the NaN in the first.
    const auto layer = [](const Tensor& x, const Tensor& weight) {
        return conv2d(x, weight, {}, {.groups = x.size(1)});
    };
    const Function pooled = [&](const Tensors& in) {
        return Tensors{layer(max_pool2d(relu(normalized(in)), {3, 2}), in[3])};
    };
    const Function block = [&](const Tensors& in) {
        const Tensor y = relu(normalized(in) + in[4]);
        return Tensors{layer(y, in[3]) + layer(y, in[3] + 1)};
    };
    const Function topped = [&](const Tensors& in) { return Tensors{layer(relu6(normalized(in)), in[3])}; };
    // Only the first has channels that fill words of bits.
    for (const Shape& shape : {Shape{5, 64, 12, 14}, Shape{2, 16, 3, 6}}) {
        for (const Function* stage : {&pooled, &block, &topped}) {
            Tensors inputs{spoiled(whole(shape, 9)), whole(shape[1]), whole(shape[1]), whole({shape[1], 1, 1, 1})};
            if (stage == &block) inputs.push_back(whole(shape));
            expect_fused(inputs, *stage, "region/rectified", {"batch_norm", "max_pool"});
            inputs.push_back(whole((*stage)(inputs)[0].shape()));
            expect_fused(inputs, with_gradients(*stage), "region/rectified", {"batch_norm", "batch_norm_backward"},
                         2e-6);
        }
    }
}

TEST_F(CpuOnednnFusion, NormWithAResidualAndAveragePooling) {
    for (const Shape& shape : {Shape{6, 24, 19, 15}, Shape{3, 601, 5, 4}}) {
        const Function block = [](const Tensors& in) {
            return Tensors{avg_pool2d(relu(normalized(in) + in[3]), 3, {.stride = 2, .padding = 1})};
        };
        Tensors inputs{whole(shape, 9), whole(shape[1]), whole(shape[1]), spoiled(whole(shape))};
        inputs.push_back(whole(block(inputs)[0].shape()));
        expect_fused(inputs, with_gradients(block), "region/norm", {"batch_norm", "avg_pool", "batch_norm_backward"},
                     2e-6);
    }
}

TEST_F(CpuOnednnFusion, NormAndActivationInBf16) {
    const Shape shape{3, 32, 9, 7};
    const Function stage = [](const Tensors& in) { return Tensors{silu(normalized(in))}; };
    expect_fused({whole(shape, 9).to(DType::bf16), whole(32), whole(32), whole(shape).to(DType::bf16)},
                 with_gradients(stage), "region/norm", {"batch_norm", "batch_norm_backward"}, 0x1p-8);
}

TEST_F(CpuOnednnFusion, NormWithBroadcastsOtherDtypesAndWritesInPlace) {
    const Shape shape{5, 21, 23, 17};
    const Function function = [](const Tensors& in) {
        const Tensor mean = zeros(21), variance = ones(21), total = in[5].clone();
        const Tensor y = batch_norm(in[0], mean, variance, {.weight = in[1], .bias = in[2], .training = true});
        total += y * in[3] + in[4];
        return Tensors{total, total.to(DType::bf16), total > 0, mean, variance};
    };
    expect_fused({whole(shape, 9), whole(21), whole(21), whole({5, 21, 1, 1}), whole({23, 17}), whole(shape)}, function,
                 "region/norm", {"batch_norm"}, 1e-6);
}

TEST_F(CpuOnednnFusion, MatmulEpilogues) {
    for (const Shape& sizes :
         {Shape{70, 90, 130}, Shape{1, 300, 900}, Shape{3100, 3, 131}, Shape{5, 4, 1}, Shape{9, 9000, 21}}) {
        // Where the processor multiplies bf16 itself, that has no epilogue.
        for (const DType dtype : {DType::f32, DType::f64, DType::f16}) {
            const Tensors inputs{spoiled(whole({sizes[0], sizes[1]})).to(dtype), whole({sizes[2], sizes[1]}).to(dtype),
                                 whole(sizes[2]).to(dtype), whole({sizes[0], 1}).to(dtype)};
            const Function layer = [](const Tensors& in) {
                return Tensors{dropout(relu(linear(in[0], in[1], in[2])), 0.5)};
            };
            expect_fused(inputs, layer, "region/epilogue", {"matmul_bias"});
            const Function kept = [](const Tensors& in) {
                const Tensor product = matmul(in[0], in[1].t());
                return Tensors{product, product * in[3] + in[2], product > 0};
            };
            expect_fused(inputs, kept, "region/epilogue", {"matmul"});
        }
    }
    const Function negated = [](const Tensors& in) { return Tensors{-matmul(in[0], in[1])}; };
    expect_fused({ones({1, 3}), ones({3, 1})}, negated, "region/epilogue", {"matmul"});
    const Function batched = [](const Tensors& in) { return Tensors{(matmul(in[0], in[1]) + in[2]).to(DType::bf16)}; };
    for (const Shape& right : {Shape{4, 5, 20, 37}, Shape{5, 20, 37}, Shape{4, 1, 20, 37}}) {
        expect_fused({whole({4, 5, 45, 20}).contiguous(), whole(right).contiguous(), whole({5, 1, 37}).contiguous()},
                     batched, "region/epilogue", {"matmul"});
    }
}

TEST_F(CpuOnednnFusion, PreferredGemmTakesEpilogues) {
    const std::string variant = variable("TENON_PREFER");
    if (!names_a_gemm(variant)) GTEST_SKIP() << "TENON_PREFER names no GEMM";
    const Function layer = [](const Tensors& in) { return Tensors{relu(linear(in[0], in[1], in[2]))}; };
    for (const Shape& sizes : {Shape{70, 90, 130}, Shape{1, 300, 900}, Shape{3100, 3, 131}}) {
        expect_fused({spoiled(whole({sizes[0], sizes[1]})), whole({sizes[2], sizes[1]}), whole(sizes[2])}, layer,
                     "region/" + variant, {"matmul_bias"});
    }
}

TEST_F(CpuOnednnFusion, ConvolutionEpilogues) {
    for (const Shape& shape : {Shape{6, 5, 44, 41}, Shape{9, 16, 7, 9}, Shape{1, 3, 5, 4}}) {
        const Function layer = [](const Tensors& in) {
            return Tensors{relu(conv2d(in[0], in[1], in[2], {.padding = 1}) + in[3])};
        };
        expect_fused(
            {whole(shape), whole({24, shape[1], 3, 3}), whole(24), spoiled(whole({shape[0], 24, shape[2], shape[3]}))},
            layer, "region/epilogue", {"convolution"});
        const Function shortcut = [](const Tensors& in) { return Tensors{in[2] + conv2d(in[0], in[1])}; };
        expect_fused({whole(shape), whole({24, shape[1], 1, 1}), spoiled(whole({shape[0], 24, shape[2], shape[3]}))},
                     shortcut, "region/post_op", {"convolution"});
    }
}

TEST_F(CpuOnednnFusion, MessagesAreNeverStored) {
    const Tensor senders = randint(0, 700, 4001), receivers = randint(0, 700, 4001), weights = randn({4001, 1});
    for (const bool is_weighted : {false, true}) {
        const Function round = [&](const Tensors& in) {
            const Tensor messages = index_select(in[0], 0, senders);
            return Tensors{index_add(in[0], 0, receivers, is_weighted ? weights * messages : messages)};
        };
        expect_fused({randn({700, 37}), randn({700, 37})}, with_gradients(round), "gather_add/rows",
                     {"gather", "scatter_add"});
    }
}

TEST_F(CpuOnednnFusion, AGatherStaysIfItsTableChangesOrItsResultIsKept) {
    const Tensor senders = randint(0, 50, 300), receivers = randint(0, 50, 300);
    const Function overwriting = [&](const Tensors& in) {
        const Tensor table = in[0] * 2, messages = index_select(table, 0, senders);
        table.add_(1);
        return Tensors{index_add(table, 0, receivers, messages)};
    };
    const Function keeping = [&](const Tensors& in) {
        const Tensor messages = index_select(in[0], 0, senders);
        return Tensors{index_add(in[0], 0, receivers, messages), messages};
    };
    for (const Function& function : {overwriting, keeping})
        expect_fused({randn({50, 16})}, function, "scatter_add/rows", {"gather_add"});
}

TEST_F(CpuOnednnFusion, MapsAroundReductions) {
    struct Sample {
        Shape shape;
        Axes axes;
    };
    const Sample samples[] = {{{301, 70}, {1}},  {{13, 2500}, {1}},      {{2, 40'001}, {1}},  {{1030, 37}, {0}},
                              {{40, 1100}, {0}}, {{9, 21, 150}, {0, 2}}, {{5, 140, 33}, {1}}, {{211, 130}, {0, 1}},
                              {{3, 5}, {1}},     {{700, 3}, {1}}};
    for (const Sample& sample : samples) {
        const Axes& axes = sample.axes;
        const Function softmax = [&](const Tensors& in) {
            const Tensor powers = exp(in[0] * in[1] - amax(in[0] * in[1], axes, true));
            const Tensor total = sum(powers, axes, true);
            return Tensors{powers / total, log(total)};
        };
        const Function norm = [&](const Tensors& in) {
            const Tensor centred = in[0] - mean(in[0], axes, true);
            const Tensor scale = rsqrt(mean(centred * centred, axes, true) + 1e-5);
            return Tensors{centred * scale * in[1], scale};
        };
        const Function gradient = [&](const Tensors& in) {
            const Tensor masked = where(in[0] > 0, in[0] * in[1], 0);
            return Tensors{masked, sum(masked, axes, true), amin(masked, axes, true)};
        };
        const Tensor x = whole(sample.shape, 20).contiguous() / 8, row = whole(sample.shape.back());
        for (const Function& function : {softmax, norm, gradient}) {
            expect_fused({x, row}, function, "map_reduce/simd", {"reduce"}, 2e-6);
            expect_fused({spoiled(x).to(DType::f64), row.to(DType::f64)}, function, "map_reduce/simd", {"reduce"},
                         1e-12);
        }
    }
}

TEST_F(CpuOnednnFusion, ReductionsOfDrawsAndOfHalves) {
    const Function function = [](const Tensors& in) {
        const Tensor dropped = dropout(in[0], 0.5);
        return Tensors{dropped - amax(dropped, 1, true), sum(dropped, 1, true)};
    };
    for (const DType dtype : {DType::f32, DType::bf16}) {
        expect_fused({whole({90, 601}).to(dtype)}, function, "map_reduce/simd", {"reduce"});
    }
}

TEST_F(CpuOnednnFusion, SumsKeepTheirAccuracy) {
    const auto total = compile([](const Tensor& x, std::int64_t axis) { return sum(x * 0.1, axis, true); });
    for (const std::int64_t axis : {0, 1}) {
        const Tensor x = axis == 0 ? ones({1'000'000, 2}) : ones({2, 1'000'000});
        Tensor actual = total(x, axis);
        EXPECT_TRUE(kernels_of([&] { actual = total(x, axis); }).contains("map_reduce/simd"));
        EXPECT_CLOSE(actual.flatten(), {1e5, 1e5}, {.relative = 3e-6});
    }
}

}  // namespace
}  // namespace tenon
