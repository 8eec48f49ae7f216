// Gives the excerpts about tensors, layers and training their variables, and checks what the manual says of them.
#include <gtest/gtest.h>
#include <tenon/tenon.hpp>

#include <cmath>
#include <filesystem>

using namespace tenon;

namespace {

#include "adding-an-op/a-gradient-of-your-own.inc"
// clang-format off
#include "adding-an-op/an-op-that-plugins-can-take.inc"
#include "adding-an-op/an-op-that-plugins-can-take-2.inc"
#include "adding-an-op/an-op-that-plugins-can-take-3.inc"
// clang-format on
#include "layers/layers.inc"
#include "training/modules.inc"

struct Mlp : nn::Module {
    nn::Linear body{8, 16}, head{16, 3};
    TENON_MEMBERS(body, head)
    Tensor operator()(const Tensor& x) const { return head(relu(body(x))); }
};

/// What most excerpts take for granted. Those that make their own hide these.
class Manual : public testing::Test {
protected:
    Manual() { manual_seed(0); }

    double current_loss() const { return cross_entropy(model(x), labels).item(); }

    void step(const Tensor& inputs, const Tensor& targets) {
        optimizer.zero_grad();
        cross_entropy(model(inputs), targets).backward();
        optimizer.step();
    }

    Mlp model;
    optim::AdamW optimizer{model.parameters(), {.lr = 1e-3}};
    const Tensor x = linspace(-1, 1, 64).reshape({8, 8});
    const Tensor labels = remainder(arange(8), 3);
    const data::TensorDataset<2> dataset{x, labels};
    data::Loader<data::TensorDataset<2>> loader{dataset, {.batch_size = 8}};
    const double first_loss = current_loss();
};

TEST_F(Manual, MakesTensors) {
    const std::int64_t height = 2, width = 3;
    std::vector<float> pixels(height * width);
#include "tensors/tensors.inc"
    pixels[4] = 7;
    EXPECT_EQ(c.get({1, 1}), 7);
    EXPECT_EQ(a.dtype(), DType::f32);
    EXPECT_NEAR(y.sum().item(), 2, 1e-6);
}

TEST_F(Manual, TakesGradients) {
#include "tensors/gradients.inc"
    EXPECT_TRUE(allclose(x, tensor({0.8, 1.6})));
    EXPECT_NEAR(curvature.get(0), -2 * std::tanh(1) / std::pow(std::cosh(1), 2), 1e-6);
}

TEST_F(Manual, DrawsFromDistributions) {
    const Mlp& actor = model;
    const Tensor state = x, advantage = ones(8), centre = ones(4).requires_grad_(), log_spread = zeros(4);
#include "tensors/distributions.inc"
    EXPECT_TRUE(loss.requires_grad() && code.requires_grad());
    EXPECT_NEAR(penalty.item(), 2, 1e-6);
}

TEST_F(Manual, ComputesWhispersFeatures) {
    const Tensor audio = randn(30 * 16000);
#include "linear-algebra/spectrograms.inc"
    EXPECT_EQ(features.shape(), (Shape{80, 3000}));
}

TEST_F(Manual, AddsOps) {
    const Tensor a = randn({3, 2}, {.dtype = DType::f64}).requires_grad_();
    const Tensor b = randn({4, 2}, {.dtype = DType::f64}).requires_grad_();
    EXPECT_TRUE(allclose(squared_distances(a, b), pow(cdist(a, b), 2)));
    gradcheck([](const Tensors& in) { return squared_distances(in[0], in[1]); }, {a, b});
    EXPECT_EQ(grad(sum(9 * clip_gradient(a, 0.5)), a).max().item(), 0.5);
}

TEST_F(Manual, ChoosesABackend) {
#include "backends/in-c.inc"
    const auto doubled = trace([](const Tensor& input) { return 2 * input; }, x);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "cpu_reference", doubled.plan());
}

TEST_F(Manual, DefinesModules) {
    EXPECT_EQ(Decoder()(randn({1, 64, 3, 3})).shape(), (Shape{1, 32, 6, 6}));
    const Network network(2);
    EXPECT_EQ(network(x).shape(), (Shape{8, 64}));
    EXPECT_TRUE(network.state_dict().contains("stem.0.weight") && network.state_dict().contains("blocks.0.weight"));
    EXPECT_FALSE(network.state_dict().contains("offsets"));
}

TEST_F(Manual, RunsRecurrentLayers) {
    const std::int64_t features = 2, hidden = 5;
    const Tensor x = randn({7, 3, features}), more = randn({1, 3, features});
#include "layers/recurrent-layers.inc"
    EXPECT_EQ(state.c.shape(), (Shape{4, 3, hidden}));
    EXPECT_EQ(count_nonzero(padded.output[{Slice(3), 1}]).item(), 0);
}

TEST_F(Manual, Attends) {
    const Tensor query = randn({2, 4, 8}), key = randn({2, 4, 8}), value = randn({2, 4, 8});
    const Tensor x = randn({2, 4, 512}), is_padding = (arange(4) > 2).expand({2, 4});
#include "layers/attention.inc"
    EXPECT_TRUE(allclose(y.select(1, 0), value.select(1, 0)));
    EXPECT_EQ(z.shape(), x.shape());
}

TEST_F(Manual, AttendsToACache) {
    Tensor query = randn({1, 4, 1, 8});
    const Tensor keys = randn({1, 2, 6, 8}), values = arange(6.0).reshape({6, 1}).expand({1, 2, 6, 8});
    const Tensor positions = tensor({1}), filled = tensor({1});
#include "layers/attention-2.inc"
    EXPECT_GT(y.min().item(), 0);
    EXPECT_LT(y.max().item(), 1);
}

TEST_F(Manual, RunsTransformers) {
    const Tensor source = randn({2, 4, 512}), target = randn({2, 3, 512}), is_padding = (arange(4) > 2).expand({2, 4});
#include "layers/transformers.inc"
    EXPECT_EQ(memory.shape(), source.shape());
    EXPECT_EQ(z.shape(), target.shape());
}

TEST_F(Manual, LoadsWithoutDrawing) {
    Network stored(24);
    stored.to(DType::bf16);
    save(stored, "weights.safetensors");
#include "training/dtype-device-and-first-values.inc"
    EXPECT_EQ(head.weight.dtype(), DType::f64);
    EXPECT_TRUE(equal(model.blocks[23].weight, stored.blocks[23].weight));
}

TEST_F(Manual, HooksALayer) {
    Network model(1);
#include "training/hooks.inc"
    EXPECT_EQ(features.shape(), (Shape{8, 64}));
}

TEST_F(Manual, GroupsParametersAndClips) {
    const nn::Linear &body = model.body, &head = model.head;
    const Tensor loss = cross_entropy(model(x), labels);
#include "training/optimizers.inc"
    EXPECT_GT(norm.item(), 0);
    EXPECT_LT(current_loss(), first_loss);
}

TEST_F(Manual, StepsWithAClosure) {
    const Tensor y = ones({8, 3});
#include "training/optimizers-2.inc"
    EXPECT_LT(mse_loss(model(x), y).item(), 1e-2);
}

TEST_F(Manual, CompilesAStep) {
#include "compile/compile-trace-and-mixed-precision.inc"
    EXPECT_LT(current_loss(), first_loss);
}

TEST_F(Manual, Traces) {
    const nn::Linear model(16, 2);
    float sensors[16] = {};
#include "compile/trace.inc"
    EXPECT_TRUE(allclose(action[0], model.bias));
}

TEST_F(Manual, TrainsInMixedPrecision) {
    Tensor loss;
#include "compile/mixed-precision.inc"
    EXPECT_EQ(model.head.weight.grad().dtype(), DType::f32);

    optimizer.zero_grad();
    loss = cross_entropy(model(x), labels);
#include "compile/mixed-precision-2.inc"
    EXPECT_LT(current_loss(), first_loss);
}

TEST_F(Manual, SavesWeights) {
    const Tensor mean = x.mean();
#include "saving/weights.inc"
    EXPECT_TRUE(equal(tensors.at("labels"), labels));
}

TEST_F(Manual, SavesCheckpointsAndTakesTheirWeights) {
    const std::string path = "checkpoint.safetensors";
    std::filesystem::remove(path);
    const int epochs = 1000;
    optim::StepLR schedule(optimizer, 500);
#include "saving/checkpoints.inc"
    const double last_loss = current_loss();
    model.head.weight.detach().zero_();
#include "saving/checkpoints-2.inc"
    EXPECT_EQ(current_loss(), last_loss);
}

// Without a launcher, this is a world of one.
TEST_F(Manual, TrainsOnRanks) {
    int steps = 0;
    const auto step = [&](const Tensor& /*inputs*/, const Tensor& /*targets*/) { ++steps; };
#include "distributed/distributed-training.inc"
    EXPECT_EQ(steps, 1);

    const int parts = 2;
    const auto loss_of = [&](int part) { return sum(model.head.bias) * (part + 1); };
#include "distributed/what-to-expect.inc"
    EXPECT_EQ(model.head.bias.grad().get(0), 1.5);

    const Tensor loss = tensor(2.0), predictions = labels, should_stop = tensor(true);
#include "distributed/collectives.inc"
    EXPECT_EQ(mean_loss.item(), 2);
    EXPECT_EQ(everyones.shape(), (Shape{1, 8}));
}

}  // namespace
