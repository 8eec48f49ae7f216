// cpu_onednn's kernels for single functions, on enough work for several threads.
#include <tenon/ops/fft.hpp>
#include <tenon/pointwise.hpp>

#include "cpu_onednn_fixture.hpp"

namespace tenon {
namespace {

class CpuOnednnFunctions : public OnCpuOnednn {
protected:
    /// The result and the gradients, by a kernel of `op`, against the decomposition.
    void expect_matches(const char* op, const Tensors& inputs, const std::function<Tensor(const Tensors&)>& layer) {
        SCOPED_TRACE(op + to_string(inputs[0].shape()));
        const Tensor weights = whole(layer(inputs).shape());
        const auto with_gradients = [&] {
            Tensors leaves;
            for (const Tensor& input : inputs) leaves.push_back(input.detach().requires_grad_());
            const Tensor result = layer(leaves);
            Tensors all = grad({result}, leaves, {.grad_outputs = {weights}});
            all.push_back(result.detach());
            return all;
        };
        Tensors actual;
        EXPECT_TRUE(has_op(kernels_of([&] { actual = with_gradients(); }), op));
        const BackendScope reference("cpu_reference");
        expect_all_close(actual, with_gradients(), 1e-5);
    }
};

// Threads share the first one's channels, and the second one's images.
const Shape images[] = {{1, 35, 5, 9}, {4, 7, 9, 5}};

TEST_F(CpuOnednnFunctions, SampleGridsAndBoxesInEitherOrderOfMemory) {
    for (const Shape& shape : images) {
        for (const Tensor& x : {whole(shape), whole(shape).contiguous()}) {
            const Tensor grid = whole({shape[0], 18, 17, 2}, 40) / 32 + 0.01;
            expect_matches("grid_sample", {x, grid}, [](const Tensors& in) { return grid_sample(in[0], in[1]); });
            const Tensor corners = abs(whole({4, 2}, 8)) / 4;
            const Tensor boxes = cat({remainder(arange(4), shape[0]).unsqueeze(1), corners, corners + 4}, 1);
            const std::int64_t side = shape[0] == 1 ? 8 : 16;
            expect_matches("roi_align", {x}, [&](const Tensors& in) { return roi_align(in[0], boxes, {side, 16}); });
        }
    }
}

TEST_F(CpuOnednnFunctions, FoldPlanesAndSumBags) {
    expect_matches("fold", {whole({2, 45, 400}).contiguous()},
                   [](const Tensors& in) { return fold(in[0], 20, 3, {.padding = 1}); });
    const Tensor words = randint(0, 9, 2500), offsets = tensor({0, 0, 3, 2000, 2000, 2400, 2490});
    expect_matches("embedding_bag", {whole({9, 19})}, [&](const Tensors& in) {
        return embedding_bag(words, in[0], {.offsets = offsets, .include_last_offset = true, .padding_idx = 2});
    });
    for (const Tensor& wrong : {tensor({1, 2}), tensor({0, 3, 2}), tensor({0, 2501})})
        EXPECT_ERROR(embedding_bag(words, ones({9, 2}), {.offsets = wrong}), "offsets must ascend");
}

TEST_F(CpuOnednnFunctions, MultiplyVectorsAndComplexNumbers) {
    expect_matches("map_reduce", {whole(40'003), whole(40'003)}, [](const Tensors& in) { return dot(in[0], in[1]); });
    expect_matches("complex_product", {whole({3, 2501, 2}).contiguous(), whole({2501, 2}).contiguous()},
                   [](const Tensors& in) { return fft::multiply(in[0], in[1]); });
}

TEST_F(CpuOnednnFunctions, TransformLengthsWithLargePrimes) {
    // Two rough factors, the largest radix, the first convolution, one line over the lanes, and many short lines.
    for (const Shape& shape : {Shape(5, 154, 2), Shape(4, 61, 2), Shape(4, 67, 2), Shape(1, 148, 2), Shape(19, 14, 2)})
        expect_matches("fft", {whole(shape).contiguous()}, [](const Tensors& in) { return fft::fft(in[0]); });
}

TEST_F(CpuOnednnFunctions, FindRunsThatCrossTheThreadsStretches) {
    const Tensor lengths = tensor({1, 2, 14'000, 1, 1, 3'000, 7}), values = test::floats({3, 1, 3, 0, 2, 5, 1});
    const Tensor row = repeat_interleave(values, lengths);
    UniqueValues runs;
    EXPECT_TRUE(has_op(
        kernels_of([&] { runs = unique_consecutive(row, {.return_inverse = true, .return_counts = true}); }), "runs"));
    EXPECT_CLOSE(runs.values, values);
    EXPECT_CLOSE(runs.counts, lengths);
    EXPECT_CLOSE(runs.inverse_indices, repeat_interleave(arange(7), lengths));
}

TEST_F(CpuOnednnFunctions, RunFormulasWithMoreValuesThanRegisters) {
    std::vector<Array> inputs;
    for (int at = 0; at < 16; ++at) inputs.push_back(whole(21).array());
    const auto formula = [](List<Value> in) {
        Value total = minimum(maximum(in[0], -2), 2), spread = ceil(sqrt(abs(in[1]))) * rsqrt(4 + 0 * in[1]);
        for (const Value& each : in) total = where(each < total, total - each, maximum(-total, floor(each / 2)));
        for (const Value& each : in)
            spread = where(each == total, round(each * 0.5), spread) + minimum(each, total) * each;
        return Values{total, spread};
    };
    expect_same_as_reference(base::map_op, inputs, expression::trace(formula, inputs.size(), DType::f32).attributes,
                             {empty(21).array(), empty(21).array()});
}

}  // namespace
}  // namespace tenon
