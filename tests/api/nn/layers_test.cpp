#include <tenon/ops/channel_dropout.hpp>

#include "testing.hpp"

namespace tenon::test {
namespace {

TENON_SUITE_ON_EACH_BACKEND(Layers);

/// An image of height 1 that requires a gradient.
Tensor strip(const NestedList& values) {
    return floats(values).reshape({1, 1, 1, -1}).requires_grad_();
}

TEST_P(Layers, MaxPoolNeverPicksPaddingAndPrefersTheFirstMaximum) {
    EXPECT_CLOSE(max_pool2d(strip({-1, -2, -3, -4, -5}), {1, 2}, {.padding = {0, 1}, .ceil_mode = true}).flatten(),
                 {-1, -2, -4});

    const Tensor tied = strip({1, 7, 7, 2, 0});
    const Tensor y = max_pool2d(tied, {1, 3}, {.stride = 1});
    EXPECT_CLOSE(y.flatten(), {7, 7, 7});
    EXPECT_CLOSE(grad(y.sum(), tied).flatten(), {0, 2, 1, 0, 0});

    const Tensor lowest = strip({-INFINITY, -INFINITY, -INFINITY, -INFINITY});
    const Tensor z = nn::MaxPool2d({1, 2})(lowest);
    EXPECT_CLOSE(z.flatten(), {-INFINITY, -INFINITY});
    EXPECT_CLOSE(grad(z.sum(), lowest).flatten(), {1, 0, 1, 0});
}

TEST_P(Layers, AveragePoolCountsPaddingButNotOverhang) {
    const Tensor x = strip({1, 2, 3, 4});
    const Tensor y = avg_pool2d(x, {1, 3}, {.stride = {1, 2}, .padding = {0, 1}, .ceil_mode = true});
    EXPECT_CLOSE(y.flatten(), {1, 3, 2});
    EXPECT_CLOSE(grad(y.sum(), x).flatten(), {0.3333333, 0.6666667, 0.3333333, 0.8333333});
    EXPECT_CLOSE(
        avg_pool1d(x[0], 3, {.stride = 2, .padding = 1, .ceil_mode = true, .count_include_pad = false}).flatten(),
        {1.5, 3, 4});
}

TEST_P(Layers, BatchNormTracksUnbiasedStatistics) {
    nn::BatchNorm2d norm(1);
    EXPECT_CLOSE(norm(floats({1, 2, 6}).reshape({3, 1, 1, 1})).flatten(), {-0.9258191, -0.4629096, 1.388729});
    const Tensor single = strip({4});
    EXPECT_ERROR(norm(single), "batch_norm", "[1, 1, 1, 1]");
    EXPECT_CLOSE(norm.running_mean, {0.3});
    EXPECT_CLOSE(norm.running_var, {1.6});
    EXPECT_CLOSE(norm.num_batches_tracked, 1);
    norm.eval();
    EXPECT_CLOSE(norm(single).flatten(), {2.925098});
    EXPECT_CLOSE(grad(norm(single), single).flatten(), {0.7905669});
}

TEST_P(Layers, ConvolutionTakesGroupsDilationAndStridedInputs) {
    const Tensor x = arange(1.0, 11.0).reshape({5, 2}).t().requires_grad_();
    const Tensor filters = leaf({{{1, 2}}, {{3, -1}}});
    const Tensor y = conv1d(x, filters, {}, {.dilation = 2, .groups = 2});
    EXPECT_CLOSE(y, {{11, 17, 23}, {0, 4, 8}});
    y.sum().backward();
    EXPECT_CLOSE(filters.grad().squeeze(), {{9, 21}, {12, 24}});
    EXPECT_CLOSE(x.grad(), {{1, 1, 3, 2, 2}, {3, 3, 2, -1, -1}});
}

TEST_P(Layers, ConvolutionGivesUnusedRowsNoGradient) {
    const Tensor x = arange(1.0, 13.0).reshape({1, 1, 3, 4}).requires_grad_();
    const Tensor filter = leaf({{{{1, 2}, {3, 4}}}});
    const Tensor y = conv2d(x, filter, {}, {.stride = 2});
    EXPECT_CLOSE(y.flatten(), {44, 64});
    y.sum().backward();
    EXPECT_CLOSE(x.grad().squeeze(), {{1, 2, 1, 2}, {3, 4, 3, 4}, {0, 0, 0, 0}});
    EXPECT_CLOSE(filter.grad().squeeze(), {{4, 6}, {12, 14}});
}

TEST_P(Layers, TransposedConvolutionLengthensByItsOutputPadding) {
    const Tensor x = strip({1, 2, 3});
    const Tensor filter = strip({1, 10, 100});
    const Tensor y = conv_transpose2d(x, filter, {}, {.stride = {1, 2}, .padding = {0, 1}, .output_padding = {0, 1}});
    EXPECT_CLOSE(y.flatten(), {10, 102, 20, 203, 30, 300});
    EXPECT_CLOSE(grad(y.sum(), x).flatten(), {110, 111, 111});
    EXPECT_ERROR(conv_transpose1d(x[0], filter[0], {}, {.stride = 2, .padding = 1, .output_padding = 2}),
                 "conv_transpose1d", "output_padding [2]");
}

TEST_P(Layers, LocalShareReadsAcrossRegionsAndWithOneIsOrdinary) {
    const Tensor filters = floats({{1, 1, 1}, {1, 0, -1}}).reshape({1, 2, 1, 1, 3, 1});
    EXPECT_CLOSE(local_share_conv2d(strip({1, 2, 4, 8}), filters, {}, {.padding = {0, 1}}).flatten(), {3, 7, -6, 4});

    const nn::LocalShareConv2d layer(3, 5, {2, 3}, 1, {.stride = 2, .padding = 1});
    const Tensor x = randn({2, 3, 5, 6});
    EXPECT_CLOSE(layer(x),
                 conv2d(x, layer.weight[{0, 0}].permute({3, 0, 1, 2}), layer.bias, {.stride = 2, .padding = 1}));
}

TEST_P(Layers, BilinearResizeAlignsCentresOrCorners) {
    const auto resized = [](const NestedList& values, std::int64_t width, bool align_corners) {
        const nn::Upsample layer(
            {.size = {1, width}, .mode = InterpolationMode::bilinear, .align_corners = align_corners});
        return layer(strip(values)).flatten();
    };
    EXPECT_CLOSE(resized({0, 10, 40}, 5, false), {0, 4, 10, 28, 40});
    EXPECT_CLOSE(resized({0, 10, 40}, 2, false), {2.5, 32.5});
    EXPECT_CLOSE(resized({0, 10, 40}, 1, false), {10});
    EXPECT_CLOSE(resized({0, 10, 40}, 5, true), {0, 5, 10, 25, 40});
    EXPECT_CLOSE(resized({0, 10, 40}, 2, true), {0, 40});
    EXPECT_CLOSE(resized({0, 10, 40}, 1, true), {0});
    for (const bool align_corners : {false, true}) EXPECT_CLOSE(resized({7}, 3, align_corners), {7, 7, 7});
}

TEST_P(Layers, NormsKeepTheirAccuracyUnderALargeMean) {
    const Tensor x = floats({{{30000, 30001, 30002, 30003}}});
    for (const Tensor& y : {nn::LayerNorm(4)(x), nn::GroupNorm(1, 1)(x), nn::InstanceNorm1d(1)(x)})
        EXPECT_CLOSE(y.flatten(), {-1.341635, -0.4472118, 0.4472118, 1.341635}, {.absolute = 5e-3});
}

TEST_P(Layers, InstanceNormTracksTheAverageOfItsSamples) {
    nn::InstanceNorm1d norm(1, {.momentum = 0.5, .track_running_stats = true});
    const Tensor x = leaf({{{1, 3}}, {{2, 8}}});
    checkpoint([&](const Tensor& input) { return norm(input); }, x).sum().backward();
    EXPECT_CLOSE(norm.running_mean, {1.75});
    EXPECT_CLOSE(norm.running_var, {5.5});
    norm.eval();
    EXPECT_CLOSE(norm(floats({{4}})), {{2.25 / std::sqrt(5.5)}});
}

TEST_P(Layers, EmbeddingLeavesItsPaddingRowAtZero) {
    const nn::Embedding layer(3, 2, {.padding_idx = -2});
    const Tensor y = layer(tensor({{2, 1}, {2, 0}}));
    EXPECT_CLOSE(y[{0, 1}], {0, 0});
    EXPECT_CLOSE(y[{1, 0}], layer.weight[2]);
    EXPECT_CLOSE(grad(y.sum(), layer.weight), {{1, 1}, {0, 0}, {2, 2}});
    EXPECT_ERROR(layer(tensor({0, 3})), "index 3", "size 3");
    EXPECT_NEAR(stddev(nn::Embedding(100, 100).weight).item(), 1, 0.03);
}

TEST_P(Layers, ChannelDropoutTakesSequences) {
    const Tensor x = ones({20, 10, 3}), y = nn::Dropout1d(0.5)(ones(600).view_as(x));
    EXPECT_CLOSE(amin(y, 2), amax(y, 2));
    EXPECT_CLOSE(stack({amin(y), amax(y)}), {0, 2});
}

TEST_P(Layers, ChannelDropoutZeroesWholeChannels) {
    nn::Dropout2d layer(0.2);
    const Tensor x = ones({50, 40, 2, 3}, {.requires_grad = true});
    const Tensor y = layer(x);
    const Tensor factors = amax(y, {2, 3});
    EXPECT_CLOSE(amin(y, {2, 3}), factors);
    EXPECT_TRUE(all((factors == 0) | (factors == 1.25)).item<bool>());
    EXPECT_NEAR(sum(factors == 0).item(), 400, 90);
    EXPECT_FALSE(equal(factors[0], factors[1]));
    EXPECT_CLOSE(grad(y.sum(), x), y);
    layer.eval();
    EXPECT_TRUE(layer(x).is_same(x));

    const Tensor unbatched = dropout1d(ones({100, 3}));
    EXPECT_CLOSE(amin(unbatched, 1), amax(unbatched, 1));
}

/// The names and shapes of the tensors of a layer's clone, and the shape that it makes of an input.
template <class Layer>
std::string outline(Layer original, const Shape& input) {
    const Layer layer = nn::clone(original);
    std::string text;
    for (const auto& [name, each] : layer.named_parameters()) text += text_of(name, each.shape(), " ");
    for (const auto& [name, each] : layer.named_buffers()) text += text_of(name, each.shape(), " ");
    return text_of(text, "-> ", layer(ones(input)).shape());
}

TEST_P(Layers, HavePyTorchsTensorsAndResults) {
    using namespace nn;
    const std::string statistics = "running_mean[2] running_var[2] num_batches_tracked[] ";
    const std::pair<std::string, std::string> outlines[] = {
        {outline(Conv1d(2, 3, 4, {.padding = "same", .dilation = 3}), {2, 7}), "weight[3, 2, 4] bias[3] -> [3, 7]"},
        {outline(Conv3d(2, 4, 2, {.padding = "valid", .groups = 2, .bias = false}), {1, 2, 3, 4, 5}),
         "weight[4, 1, 2, 2, 2] -> [1, 4, 2, 3, 4]"},
        {outline(ConvTranspose1d(2, 3, 2, {.dilation = 2}), {2, 4}), "weight[2, 3, 2] bias[3] -> [3, 6]"},
        {outline(ConvTranspose2d(4, 6, 3, {.stride = 2, .padding = 1, .output_padding = 1, .groups = 2}), {1, 4, 2, 3}),
         "weight[4, 3, 3, 3] bias[6] -> [1, 6, 4, 6]"},
        {outline(ConvTranspose3d(1, 2, 2, {.bias = false}), {1, 1, 2, 3}), "weight[1, 2, 2, 2, 2] -> [2, 2, 3, 4]"},
        {outline(LocalShareConv2d(4, 6, 3, {2, 1}, {.groups = 2}), {1, 4, 6, 5}),
         "weight[2, 2, 1, 2, 3, 3, 3] bias[6] -> [1, 6, 4, 3]"},
        {outline(Unfold(2, {.stride = 2}), {1, 3, 4, 6}), "-> [1, 12, 6]"},
        {outline(Fold({4, 6}, 2, {.stride = 2}), {1, 12, 6}), "-> [1, 3, 4, 6]"},
        {outline(MaxPool1d(2, {.ceil_mode = true}), {2, 5}), "-> [2, 3]"},
        {outline(MaxPool3d(2), {1, 2, 4, 6}), "-> [1, 1, 2, 3]"},
        {outline(AvgPool1d(3, {.stride = 1}), {2, 5}), "-> [2, 3]"},
        {outline(AvgPool2d(2), {1, 4, 6}), "-> [1, 2, 3]"},
        {outline(AvgPool3d(2), {1, 2, 4, 6}), "-> [1, 1, 2, 3]"},
        {outline(AdaptiveAvgPool1d(3), {2, 5}), "-> [2, 3]"},
        {outline(AdaptiveAvgPool2d(1), {2, 3, 4, 5}), "-> [2, 3, 1, 1]"},
        {outline(AdaptiveAvgPool3d({1, 2, 3}), {1, 2, 4, 6}), "-> [1, 1, 2, 3]"},
        {outline(Upsample({.scale_factor = {2, 1.5}}), {1, 1, 2, 3}), "-> [1, 1, 4, 4]"},
        {outline(BatchNorm1d(2), {3, 2}), "weight[2] bias[2] " + statistics + "-> [3, 2]"},
        {outline(BatchNorm1d(2, {.affine = false}), {1, 2, 3}), statistics + "-> [1, 2, 3]"},
        {outline(BatchNorm3d(2, {.track_running_stats = false}), {2, 2, 1, 1, 1}),
         "weight[2] bias[2] -> [2, 2, 1, 1, 1]"},
        {outline(InstanceNorm2d(2), {2, 3, 4}), "-> [2, 3, 4]"},
        {outline(InstanceNorm3d(2, {.affine = true, .track_running_stats = true}), {2, 1, 1, 3}),
         "weight[2] bias[2] " + statistics + "-> [2, 1, 1, 3]"},
        {outline(GroupNorm(2, 4), {1, 4, 3}), "weight[4] bias[4] -> [1, 4, 3]"},
        {outline(LayerNorm({2, 3}), {1, 2, 3}), "weight[2, 3] bias[2, 3] -> [1, 2, 3]"},
        {outline(LayerNorm(3, {.bias = false}), 3), "weight[3] -> [3]"},
        {outline(LayerNorm(3, {.elementwise_affine = false}), 3), "-> [3]"},
        {outline(RMSNorm(3), {2, 3}), "weight[3] -> [2, 3]"},
    };
    for (const auto& [actual, expected] : outlines) EXPECT_EQ(actual, expected);
}

TEST_P(Layers, FollowAutocast) {
    const Tensor x = randn({2, 4, 4, 4});
    const Tensor narrow = x.to(DType::bf16);
    const Autocast mixed(DType::bf16);
    for (const Tensor& y : {nn::ConvTranspose2d(4, 2, 2)(x), nn::LocalShareConv2d(4, 2, 1, 2)(x),
                            nn::InstanceNorm2d(4, {.affine = true})(narrow), adaptive_avg_pool2d(narrow, 1),
                            adaptive_avg_pool2d(narrow, 3), dropout2d(narrow)})
        EXPECT_EQ(y.dtype(), DType::bf16);
    for (const Tensor& y : {nn::LayerNorm(4)(narrow), nn::RMSNorm(4)(narrow), nn::GroupNorm(2, 4)(narrow),
                            layer_norm(narrow, 4, {.weight = narrow[{0, 0, 0}]}), interpolate(narrow, {.size = 3})})
        EXPECT_EQ(y.dtype(), DType::f32);
}

TEST_P(Layers, GiveTheSameResultsWhenCompiled) {
    const nn::Embedding table(5, 4, {.padding_idx = 1});
    const nn::LayerNorm rows(4);
    const nn::RMSNorm scaled(4);
    const nn::ConvTranspose2d up(2, 4, 2, {.stride = 2});
    const nn::GroupNorm groups(2, 4);
    const nn::LocalShareConv2d local(4, 2, 3, 2, {.padding = 1});
    const auto step = [&](const Tensor& tokens) {
        const Tensor image = local(groups(up(scaled(rows(table(tokens))))));
        const Tensor resized = interpolate(image, {.scale_factor = 1.5, .mode = InterpolationMode::bilinear});
        const Tensor y = fold(unfold(adaptive_avg_pool2d(resized, {4, 5}), 2), {4, 5}, 2);
        Tensors parts;
        for (const Tensor& each :
             grad({sum(y * y)}, {table.weight, rows.bias, scaled.weight, groups.weight, local.weight}))
            parts.push_back(each.flatten());
        return cat(parts);
    };
    auto compiled = compile(step);
    for (int call = 0; call < 3; ++call) {
        const Tensor tokens = randint(0, 5, {2, 2, 3});
        const Tensor expected = step(tokens);
        EXPECT_CLOSE(compiled(tokens), expected, {.absolute = 1e-5 * max(abs(expected)).item()});
    }
}

TEST(LayerErrors, NameTheValues) {
    const Tensor x = ones({2, 3, 4, 4});
    EXPECT_ERROR(conv2d(x, ones({1, 3, 3, 3}), {}, {.stride = 2, .padding = "same"}), "conv2d", "same", "[2, 2]");
    EXPECT_ERROR(nn::Conv2d(3, 3, 3, {.padding = "full"}), "\"full\"");
    EXPECT_ERROR(nn::Conv1d(3, 3, 0), "Conv1d", "kernel_size", "[0]");
    EXPECT_ERROR(nn::ConvTranspose2d(4, 2, 3)(x), "conv_transpose2d", "3 channels", "[4, 2, 3, 3] needs 4");
    EXPECT_ERROR(conv_transpose2d(x, ones({3, 2, 1, 1}), ones(3)), "bias", "f32[2]", "f32[3]");
    EXPECT_ERROR(conv_transpose2d(x, ones({3, 2, 1, 1}), {}, {.padding = 2}), "padding [2, 2]", "no output");
    EXPECT_ERROR(nn::LocalShareConv2d(3, 2, 2, 2)(x), "local_share_conv2d", "size [3, 3]", "grid of [2, 2]");
    EXPECT_ERROR(nn::LocalShareConv2d(4, 2, 1, 2)(x), "3 channels", "needs 4");
    EXPECT_ERROR(local_share_conv2d(x, ones({2, 3, 1, 1})), "[2, 3, 1, 1]");
    EXPECT_ERROR(fold(ones({4, 5}), {3, 4}, 2), "fold", "5 columns", "6 windows");
    EXPECT_ERROR(adaptive_avg_pool2d(x, {2, 0}), "adaptive_avg_pool2d", "output_size", "[2, 0]");
    EXPECT_ERROR(interpolate(x, {}), "interpolate", "size", "scale_factor");
    EXPECT_ERROR(interpolate(x, {.scale_factor = 0.1}), "scale_factor 0.1", "size of 4");
    EXPECT_ERROR(interpolate(x, {.size = 2, .mode = InterpolationMode::linear}), "linear", "[2, 3, 4, 4]");
    EXPECT_ERROR(nn::LayerNorm(3)(x), "layer_norm", "[2, 3, 4, 4]", "[3]");
    EXPECT_ERROR(nn::RMSNorm(4)(x.to(DType::f64)), "rms_norm", "f64", "f32");
    EXPECT_ERROR(layer_norm(x, 4, {.eps = -1}), "eps is -1");
    EXPECT_ERROR(group_norm(x, 2), "group_norm", "3 channels", "2 groups");
    EXPECT_ERROR(nn::GroupNorm(1, 4, {.affine = false})(x), "GroupNorm", "3 channels", "for 4");
    EXPECT_ERROR(nn::InstanceNorm2d(3)(ones({2, 3, 1, 1})), "InstanceNorm2d", "[2, 3, 1, 1]");
    EXPECT_ERROR(nn::BatchNorm1d(3)(x), "BatchNorm1d", "[2, 3, 4, 4]");
    EXPECT_ERROR(nn::Embedding(3, 2, {.padding_idx = 3}), "Embedding", "padding_idx 3");
    EXPECT_ERROR(nn::Embedding(3, 2)(x), "embedding", "i64", "f32[2, 3, 4, 4]");
    EXPECT_ERROR(nn::Dropout3d(1.5), "Dropout3d", "1.5");
    EXPECT_ERROR(dropout1d(x), "dropout1d", "[2, 3, 4, 4]");
}

TEST_P(Layers, NameTheSizesThatDoNotFit) {
    EXPECT_ERROR(conv2d(ones({8, 3, 32, 32}), ones({16, 4, 3, 3})),
                 "conv2d: input [8, 3, 32, 32] has 3 channels, but weight [16, 4, 3, 3] with groups=1 needs 4");
    EXPECT_ERROR(conv2d(ones({1, 1, 2, 2}), ones({1, 1, 3, 3})), "conv2d", "[3, 3]", "[1, 1, 2, 2]");
    EXPECT_ERROR(conv2d(ones({1, 1, 4, 4}), ones({1, 1, 3, 3}), {}, {.stride = 0}), "stride", "[0, 0]");
    EXPECT_ERROR(max_pool2d(ones({1, 1, 4, 4}), 2, {.padding = 2}), "max_pool2d", "padding [2, 2]");
    EXPECT_ERROR(nn::Linear(4, 2)(ones({3, 5})), "linear", "[3, 5]", "[2, 4]");
    EXPECT_ERROR(nn::Linear(4, 2)(ones({3, 4}, {.dtype = DType::f64})), "linear", "f64", "f32");
    EXPECT_ERROR(nn::BatchNorm2d(4)(ones({2, 3, 2, 2})), "BatchNorm2d", "3 channels", "for 4");
    EXPECT_ERROR(nn::Conv2d(3, 4, 3, {.groups = 2}), "Conv2d", "groups=2");
}

TEST_P(Layers, StartUniformWithinTheirFanIn) {
    const nn::Conv2d layer(4, 100, {5, 5});
    EXPECT_EQ(layer.weight.shape(), Shape(100, 4, 5, 5));
    EXPECT_LE(max(abs(layer.weight)).item(), 0.1F);
    EXPECT_NEAR(stddev(layer.weight).item(), 0.1 / std::sqrt(3), 0.002);
    EXPECT_NEAR(max(abs(nn::ConvTranspose1d(400, 5, 5).weight)).item(), 0.199, 0.0011);
    EXPECT_NEAR(max(abs(nn::LocalShareConv2d(1, 100, 5, 2).weight)).item(), 0.199, 0.0011);
    EXPECT_NEAR(max(abs(nn::Linear(25, 1000).bias)).item(), 0.199, 0.0011);
}

struct Block : nn::Module {
    nn::Conv2d conv{1, 2, 3, {.bias = false}};
    nn::BatchNorm2d norm{2};
    TENON_MEMBERS(conv, norm)
};

struct Network : nn::Module {
    Block block;
    nn::Parameter gain{ones(1)};
    nn::Linear first{2, 2};
    nn::Linear tied{2, 2};
    TENON_MEMBERS(block, gain, first, tied)

    Network() { tied.weight = first.weight; }
};

static_assert(std::is_move_constructible_v<Network> && !std::is_copy_constructible_v<Network>);

std::string names(const nn::NamedTensors& tensors) {
    std::string text;
    for (const auto& [name, tensor] : tensors) text += name + " ";
    return text;
}

TEST(Modules, NameTheirMembersAsPyTorchDoes) {
    Network network;
    EXPECT_EQ(names(network.named_parameters()),
              "block.conv.weight block.norm.weight block.norm.bias gain first.weight first.bias tied.bias ");
    EXPECT_EQ(names(network.named_buffers()),
              "block.norm.running_mean block.norm.running_var block.norm.num_batches_tracked ");
    network.eval();
    EXPECT_FALSE(network.block.norm.is_training());
}

TEST_P(Layers, ConversionKeepsOptimizersValid) {
    Network network;
    optim::SGD optimizer(network.parameters(), {.lr = 0.5, .momentum = 1});
    for (const DType dtype : {DType::f32, DType::f64}) {
        network.to(dtype);
        network.to(dtype == DType::f64 ? Device::cpu() : current_device());
        network.zero_grad();
        network.gain.sum().backward();
        optimizer.step();
    }
    EXPECT_EQ(network.gain.grad().dtype(), DType::f64);
    EXPECT_EQ(network.block.norm.num_batches_tracked.dtype(), DType::i64);
    EXPECT_CLOSE(network.gain, {1 - 0.5 - 1});
}

TEST_P(Layers, BatchNormOfNoSamplesChangesNothing) {
    const nn::BatchNorm2d norm(3);
    const Tensor y = norm(zeros({0, 3, 4, 4}));
    EXPECT_EQ(y.shape(), Shape(0, 3, 4, 4));
    y.sum().backward();
    EXPECT_CLOSE(norm.weight.grad(), {0, 0, 0});
    EXPECT_CLOSE(norm.running_var, {1, 1, 1});
}

}  // namespace
}  // namespace tenon::test
