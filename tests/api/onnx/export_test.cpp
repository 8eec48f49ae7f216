// Functions that are exported at one size and loaded again, against themselves at other sizes.
#include <filesystem>

#include "testing.hpp"

namespace tenon::test {
namespace {

using Function = std::function<Tensors(const Tensor&)>;

class OnnxExport : public testing::Test {
protected:
    /// All axes in which the shapes differ are dynamic.
    void save(const Function& function, const Shape& example, const Shape& other) {
        OnnxExportOptions options{.input_names = {"x"}};
        for (std::int64_t axis = 0; axis < std::ssize(example); ++axis) {
            if (example[axis] != other[axis]) options.dynamic_axes.push_back({"x", axis, text_of("axis", axis)});
        }
        save_onnx([&](const Tensors& inputs) { return function(inputs[0]); }, {zeros(example)}, path_, options);
    }

    void expect_round_trip(const Function& function, const Shape& example, const Shape& other) {
        for (const Shape& shape : {example, other}) {
            save(function, example, shape);
            const Tensor x = randn(shape);
            const Tensors expected = function(x), actual = load_onnx(path_)({x});
            ASSERT_EQ(actual.size(), expected.size());
            for (std::size_t at = 0; at < actual.size(); ++at) {
                EXPECT_EQ(actual[at].dtype(), expected[at].dtype()) << "output " << at;
                EXPECT_CLOSE(actual[at], expected[at], {1e-4, 2e-5}) << "output " << at << " for " << shape;
            }
        }
    }

    TemporaryFolder folder_;
    std::string path_ = folder_.path() + "/model.onnx";
};

TEST_F(OnnxExport, PaddingByCopiesAtAnyBatchSize) {
    for (const PadMode mode : {PadMode::reflect, PadMode::replicate, PadMode::circular}) {
        const auto padded = [mode](const Tensor& x) { return Tensors{pad(x, {1, 2, 2, 1}, {mode})}; };
        expect_round_trip(padded, {1, 3, 6, 8}, {9, 3, 6, 8});
        expect_round_trip(padded, {2, 3, 6, 8}, {9, 3, 7, 5});
    }
}

TEST_F(OnnxExport, Views) {
    expect_round_trip(
        [](const Tensor& x) {
            return Tensors{x,
                           x.permute({2, 0, 1}),
                           x.transpose(0, 1).flatten(0, 1),
                           x.slice(1, 1, -1),
                           x.slice(2, 1, {}, 2),
                           x.select(1, -1),
                           x.view({-1, 2, 3}).select(1, 1),
                           x.slice(1, 0, {}, 2),
                           x.select(2, 0).unsqueeze(0).expand({3, -1, -1}),
                           x.flatten().slice(0, 5, 19, 7),
                           flip(x, 1),
                           roll(x, 2, 1)};
        },
        {3, 8, 6}, {1, 41, 6});
}

TEST_F(OnnxExport, WritesInParts) {
    expect_round_trip(
        [](const Tensor& x) {
            const Tensor edited = x.clone(), columns = empty_like(x);
            edited.slice(1, 1, 3).mul_(2);
            edited.select(2, 0).zero_();
            columns.slice(2, 0, {}, 2).copy_(x.slice(2, 0, 2));
            columns.slice(2, 1, {}, 2).copy_(x.slice(2, 2));
            return Tensors{cat({x, x.slice(1, 0, 1), -x}, 1), stack({x, x * 2}, 2), pad(x, {1, 2, 0, 3}, {.value = 7}),
                           edited, columns};
        },
        {2, 7, 4}, {5, 4, 4});
}

TEST_F(OnnxExport, NumbersThatFollowTheSizes) {
    expect_round_trip(
        [](const Tensor& x) {
            const Tensor places = arange(x.size(1));
            return Tensors{mean(x),           var(x, 1), x / std::sqrt(x.size(1)), x * places, tril(matmul(x.t(), x)),
                           places + x.size(0)};
        },
        {3, 5}, {11, 2});
}

TEST_F(OnnxExport, MapsReductionsAndIndexing) {
    const Tensor table = randn({9, 3});
    expect_round_trip(
        [&](const Tensor& x) {
            const Tensor order = argsort(x, 1), small = x * 1e-9, whole = (x * 9).to(DType::i64);
            return Tensors{gelu(x),
                           softplus(x),
                           expm1(small) * 1e9,
                           log1p(small) * 1e9,
                           where(x > 0, x > 1, x != 0),
                           remainder(whole, 4),
                           x.to(DType::f16),
                           argmax(x),
                           amin(x, 0),
                           any(x > 1, 1),
                           log_softmax(x, 0),
                           cumsum(x, 1),
                           topk(x, 2).values,
                           gather(x, 1, order),
                           scatter(x, 1, order, x),
                           embedding(remainder(whole, 9), table),
                           rms_norm(x, x.size(1))};
        },
        {3, 5}, {2, 12});
}

TEST_F(OnnxExport, LayersOfImages) {
    nn::Sequential layers{nn::Conv2d(3, 4, 3, {.stride = 2, .padding = 1}), nn::BatchNorm2d(4), nn::ReLU(),
                          nn::GroupNorm(2, 4), nn::ConvTranspose2d(4, 2, 3, {.stride = 2, .output_padding = 1})};
    layers(randn({2, 3, 8, 8}));
    layers.eval();
    expect_round_trip(
        [&](const Tensor& x) {
            const Tensor y = layers(x);
            return Tensors{
                max_pool2d(y, 3, {.stride = 2, .ceil_mode = true}),
                avg_pool2d(y, 2).flatten(1),
                adaptive_avg_pool2d(y, 1),
                interpolate(y, {.scale_factor = 2}),
                interpolate(y, {.size = x.shape().part(2, 4), .mode = InterpolationMode::bilinear}),
                interpolate(x, {.scale_factor = 3, .mode = InterpolationMode::bilinear, .align_corners = true})};
        },
        {1, 3, 16, 12}, {3, 3, 9, 21});
}

TEST_F(OnnxExport, LayersOfSequences) {
    nn::TransformerEncoderLayer encoder(8, 2, {.dim_feedforward = 6, .batch_first = true});
    const nn::LSTM lstm(8, 3, {.batch_first = true, .bidirectional = true});
    const nn::GRU gru(8, 3, {.num_layers = 2});
    encoder.eval();
    expect_round_trip(
        [&](const Tensor& x) {
            const Tensor heads = rotary_embedding(x.view({x.size(0), -1, 2, 4}).transpose(1, 2)),
                         one = heads.slice(1, 0, 1);
            const Tensor is_seen = (x.select(2, 0) > 0).view({x.size(0), 1, 1, -1});
            const auto [output, state] = lstm(x);
            return Tensors{encoder(x), output, state.c, gru(x).output,
                           scaled_dot_product_attention(heads, one, one,
                                                        {.attn_mask = is_seen, .is_causal = true, .enable_gqa = true})};
        },
        {2, 6, 8}, {3, 17, 8});
}

TEST_F(OnnxExport, TheModelFailsAtSizesWhereItWouldBeWrong) {
    struct Sample {
        Tensor (*function)(const Tensor&);
        std::int64_t least, most;
        const char* message;
    };
    const Sample samples[] = {{[](const Tensor& x) { return mean(x.slice(0, -4)); }, 4, 900, "at least 4"},
                              {[](const Tensor& x) { return x.slice(0, -9); }, 9, 900, "at least 9"},
                              {[](const Tensor& x) { return mean(x.slice(0, 0, 64)); }, 1, 64, "from 1 to 64"},
                              {[](const Tensor& x) { return cat({x, -x}).slice(0, -1000); }, 1, 500, "from 1 to 500"},
                              {[](const Tensor& x) { return roll(x, -5, 0); }, 5, 900, "at least 5"},
                              {[](const Tensor& x) { return x + linspace(-1, 1, x.size(0)); }, 2, 900, "at least 2"},
                              {[](const Tensor& x) { return x.size(0) > 300 ? x : -x; }, 1, 300, "from 1 to 300"}};
    for (const Sample& sample : samples) {
        SCOPED_TRACE(sample.message);
        save([&](const Tensor& x) { return Tensors{sample.function(x)}; }, 16, 0);
        const OnnxModel model = load_onnx(path_);
        for (const Tensor& x : {randn(sample.least), randn(sample.most)})
            EXPECT_CLOSE(model({x})[0], sample.function(x));
        EXPECT_ERROR(model({randn(sample.least > 1 ? sample.least - 1 : sample.most + 1)}),
                     "the axis axis0 of x must be", sample.message);
    }
    EXPECT_ERROR(save([](const Tensor& x) { return Tensors{squeeze(x)}; }, {1, 3}, {2, 3}),
                 "something else where axis0 is 1");
}

TEST_F(OnnxExport, NamesItsAxes) {
    save_onnx([](const Tensors& in) { return Tensors{in[0] + in[1], in[0].flatten()}; }, {ones({1, 2}), ones({1, 2})},
              path_, {{"a", "b"}, {"sum", "flat"}, {{"a", 0, "batch"}, {"b", -2, "batch"}}});
    const OnnxModel model = load_onnx(path_);
    EXPECT_EQ(to_string(model.inputs()[1]), "b f32[batch, 2]");
    EXPECT_EQ(to_string(model.outputs()[0]), "sum f32[batch, 2]");
    EXPECT_EQ(to_string(model.outputs()[1]), "flat f32[?]");
}

TEST_F(OnnxExport, RefusesWhatAGraphCannotHold) {
    const auto attempt = [&](const std::function<Tensor(const Tensor&)>& function) {
        save([&](const Tensor& x) { return Tensors{function(x)}; }, 9, 2);
    };
    const Tensor counter = zeros({});
    EXPECT_ERROR(attempt([](const Tensor& x) { return x.size(0) % 2 == 0 ? x : -x; }), "ops change");
    EXPECT_ERROR(attempt([](const Tensor& x) { return x * std::log(x.size(0)); }), "cannot be told");
    EXPECT_ERROR(attempt([](const Tensor& x) { return x.slice(0, 0, 10); }), "cannot be told");
    EXPECT_ERROR(attempt([](const Tensor& x) { return x * tensor(std::vector<float>(x.size(0), 2)); }), "on the host");
    EXPECT_ERROR(attempt([](const Tensor& x) { return x.view({3, 3}); }), "cannot be dynamic");
    EXPECT_ERROR(attempt([](const Tensor& x) { return x * x[0].item(); }), "reads a tensor's values");
    EXPECT_ERROR(attempt([](const Tensor& x) { return dropout(x); }), "random");
    EXPECT_ERROR(attempt([&](const Tensor& x) { return x + counter.add_(1); }), "writes to");
    EXPECT_ERROR(attempt([](const Tensor& x) { return fft::rfft(x); }), "lacks the export of the op fft");
    EXPECT_FALSE(std::filesystem::exists(path_));
}

}  // namespace
}  // namespace tenon::test
