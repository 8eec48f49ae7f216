#include <tenon/models/gpt2.hpp>
#include <tenon/models/resnet.hpp>
#include <tenon/nn/activations.hpp>
#include <tenon/nn/attention.hpp>
#include <tenon/nn/init.hpp>
#include <tenon/nn/moving_average.hpp>
#include <tenon/nn/recurrent.hpp>
#include <tenon/nn/sequential.hpp>

#include "testing.hpp"

namespace tenon::test {
namespace {

TENON_SUITE_ON_EACH_BACKEND(Nesting);

/// It has no default constructor, and settings that are not listed.
struct Scaled : nn::Module {
    nn::Linear linear{2, 2, {.bias = false}};
    double factor;
    const std::string label = "too long to be stored in the string itself";
    TENON_MEMBERS(linear)

    explicit Scaled(double factor) : factor(factor) {}
    Tensor operator()(const Tensor& x) const { return linear(x) * factor; }
};

struct Tree : nn::Module {
    std::vector<Scaled> blocks;
    std::map<std::string, std::vector<nn::Parameter>> gains;
    std::optional<nn::BatchNorm2d> norm{2};
    std::optional<nn::Linear> absent;
    std::array<nn::Buffer, 2> tables{nn::Buffer(arange(2)), nn::Buffer(ones(2), {.persistent = false})};
    nn::Sequential head{nn::Dropout(0.5), Scaled(3), nn::Sequential(nn::LeakyReLU(0.25), nn::Linear(2, 1))};
    TENON_MEMBERS(blocks, gains, norm, absent, tables, head)

    Tree() {
        for (const double factor : {2, 5}) blocks.emplace_back(factor);
        gains["a"].emplace_back(randn(2));
        head.at<Scaled>(1).linear.weight = blocks[0].linear.weight;
    }

    Tensor operator()(const Tensor& x) const { return head(blocks[1](blocks[0](x)) * gains.at("a")[0] + tables[1]); }
};

static_assert(!std::is_copy_constructible_v<Tree> && !std::is_copy_constructible_v<nn::Sequential>);

template <class Named>
std::string names(const Named& entries) {
    std::string text;
    for (const auto& entry : entries) text += entry.first + " ";
    return text;
}

TEST(Members, AreNamedThroughContainers) {
    Tree tree;
    EXPECT_EQ(names(tree.named_parameters()),
              "blocks.0.linear.weight blocks.1.linear.weight gains.a.0 norm.weight norm.bias head.2.1.weight "
              "head.2.1.bias ");
    EXPECT_EQ(names(tree.named_buffers()),
              "norm.running_mean norm.running_var norm.num_batches_tracked tables.0 tables.1 ");
    EXPECT_EQ(names(tree.head.named_modules()), " 0 1 1.linear 2 2.0 2.1 ");
    EXPECT_TRUE(tree.state_dict().contains("head.1.linear.weight"));
    EXPECT_FALSE(tree.state_dict().contains("tables.1"));
    EXPECT_EQ(tree.weights().size(), 3);
    EXPECT_EQ(tree.biases().size(), 4);

    tree.eval();
    EXPECT_FALSE(tree.head[0].is_training());
    EXPECT_ERROR(tree.head[3], "no layer 3 among 3");
    EXPECT_ERROR(tree.head.at<nn::Linear>(-1), "layer -1", "another type");
}

struct Base : nn::Module {
    nn::Linear first{1, 1, {.bias = false}};
    TENON_MEMBERS(first)
};

struct Derived : Base {
    nn::Dropout dropout{0.5};
    nn::Parameter gain{ones(1)};
    TENON_MEMBERS(dropout, gain)
};

struct Repeating : Derived {
    nn::Parameter shift{ones(1)};
    TENON_MEMBERS(shift, first)
};

struct Shadowing : Base {
    nn::Parameter first{ones(1)};
    TENON_MEMBERS(first)
};

struct GatedCell : nn::GRU {
    GatedCell() : GRU(1, 1, {.bias = false}) {}
    nn::Parameter gate{ones(1)};
    TENON_MEMBERS(gate)
};

struct Counting : Base {
    nn::Parameter gain{ones(1)};
    std::size_t count = parameters().size();
    TENON_MEMBERS(gain)
};

std::string parameter_names(const nn::Module& module) {
    std::string names;
    for (const auto& [name, parameter] : module.named_parameters()) names += name + " ";
    return names;
}

TEST(Members, OfBaseClassesComeFirst) {
    Derived derived;
    EXPECT_EQ(parameter_names(derived), "first.weight gain ");
    EXPECT_EQ(parameter_names(GatedCell()), "weight_ih_l0 weight_hh_l0 gate ");
    EXPECT_EQ(Repeating().named_modules().size(), 3) << "what is listed twice comes once";
    EXPECT_EQ(Counting().count, 2) << "a later member's initialiser sees them all";
    EXPECT_ERROR(Shadowing().parameters(), "TENON_MEMBERS", "first");

    Derived copy = nn::clone(derived);
    EXPECT_EQ(parameter_names(copy), "first.weight gain ");
    EXPECT_CLOSE(copy.first.weight, derived.first.weight);
    EXPECT_NE(copy.first.weight.array().storage(), derived.first.weight.array().storage());

    const Base sliced = std::move(copy);
    EXPECT_EQ(parameter_names(sliced), "first.weight ");
}

TEST(Members, AreSummarised) {
    nn::Sequential model{nn::Linear(100, 100), nn::ReLU(), nn::Linear(100, 100)};
    model.at<nn::Linear>(2).weight = model.at<nn::Linear>(0).weight;
    model.at<nn::Linear>(2).bias.requires_grad_(false);
    EXPECT_EQ(nn::summary(model),
              "(model)  Sequential\n"
              "0        Linear      10,100  weight [100, 100], bias [100]\n"
              "1        ReLU\n"
              "2        Linear         100  weight [100, 100] tied, bias [100] frozen\n"
              "10,200 parameters, 10,100 trainable\n");
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "(model)  Conv2d ", nn::summary(nn::Conv2d(1, 1, 1)));
}

TEST_P(Nesting, SequentialAppliesActivationsInOrder) {
    const Tensor x = randn({2, 3, 2});
    const nn::Sequential model{nn::Identity(),     nn::Flatten(),
                               nn::LeakyReLU(0.5), nn::ELU(2),
                               nn::SiLU(),         nn::GELU({GeluApproximation::tanh}),
                               nn::Tanh(),         nn::Softplus({.beta = 2}),
                               nn::Softmax(0),     nn::ReLU(),
                               nn::Sigmoid(),      nn::LogSoftmax(1)};
    const Tensor half = gelu(silu(elu(leaky_relu(x.flatten(1), 0.5), 2)), {GeluApproximation::tanh});
    EXPECT_CLOSE(model(x), log_softmax(sigmoid(softmax(softplus(tanh(half), {.beta = 2}), 0)), 1), {0, 0});
    EXPECT_CLOSE(nn::Sequential(nn::ReLU())(floats({-1, 2})), {0, 2});
}

TEST_P(Nesting, CloneIsDeepAndKeepsTiesAndSettings) {
    Tree tree;
    tree.eval();
    tree.blocks[1].freeze();
    const Tensors own = tree.parameters();
    const Scaled* first_block = tree.blocks.data();
    const Tensor x = randn({4, 2});
    const Tensor y = tree(x);

    Tree copy = nn::clone(tree);
    EXPECT_CLOSE(copy(x), y, {0, 0});
    EXPECT_EQ(names(copy.state_dict()), names(tree.state_dict()));
    EXPECT_TRUE(copy.head.at<Scaled>(1).linear.weight.is_same(copy.blocks[0].linear.weight));
    EXPECT_TRUE(copy.blocks[0].linear.weight.requires_grad());
    EXPECT_FALSE(copy.blocks[1].linear.weight.requires_grad());
    EXPECT_EQ(copy.blocks[0].label, Scaled(1).label);

    copy.train();
    for (const Tensors& tensors : {copy.parameters(), copy.buffers()}) {
        for (const Tensor& each : tensors) nn::init::constant_(each, 7);
    }
    EXPECT_CLOSE(tree(x), y, {0, 0});
    EXPECT_CLOSE(tree.norm->running_var, {1, 1});
    EXPECT_TRUE(std::ranges::equal(tree.parameters(), own, &Tensor::is_same));
    EXPECT_EQ(tree.blocks.data(), first_block);
    for (const auto& [name, module] : tree.named_modules()) EXPECT_FALSE(module->is_training()) << name;
}

struct BuiltIn : nn::Module {
    models::GPT2 gpt{{.vocab_size = 5, .n_positions = 4, .n_embd = 4, .n_layer = 2, .n_head = 2}};
    models::ResNet resnet{models::BlockKind::bottleneck, {1, 2, 1, 1}, {.num_classes = 2, .width = 1}};
    nn::MultiheadAttention attention{4, 2};
    nn::LSTM lstm{2, 2, {.num_layers = 2}};
    nn::GRUCell cell{2, 2};
    nn::Sequential others{nn::ConvTranspose1d(1, 1, 2),
                          nn::LocalShareConv2d(1, 1, 2, 2),
                          nn::InstanceNorm2d(2),
                          nn::GroupNorm(1, 2),
                          nn::RMSNorm(2),
                          nn::Unfold(2),
                          nn::Fold(4, 2),
                          nn::AvgPool3d(2),
                          nn::AdaptiveAvgPool2d(1),
                          nn::Dropout2d(),
                          nn::Upsample({.size = {2, 2}}),
                          nn::Upsample({.scale_factor = {2}})};
    TENON_MEMBERS(gpt, resnet, attention, lstm, cell, others)
};

TEST(Clone, TakesTheBuiltInLayersAndModels) {
    BuiltIn model;
    const BuiltIn copy = nn::clone(model);
    EXPECT_EQ(nn::summary(copy), nn::summary(model));
    const StateDict copied = copy.state_dict();
    for (const auto& [name, tensor] : model.state_dict()) {
        EXPECT_TRUE(equal(copied.at(name), tensor)) << name;
        EXPECT_NE(copied.at(name).array().storage(), tensor.array().storage()) << name;
    }
}

struct Owning : nn::Module {
    nn::Parameter weight{ones(1)};
    std::vector<int> sizes{1, 2};
    TENON_MEMBERS(weight)

    Tensor operator()(const Tensor& x) const { return x * sizes.at(1) * weight; }
};

struct Borrowing : nn::Module {
    Owning& other;
    TENON_MEMBERS(other)

    explicit Borrowing(Owning& other) : other(other) {}
};

TEST(Clone, RefusesWhatItCannotCopyAndLosesNothing) {
    nn::Sequential model{nn::Identity(), Owning()};
    const Tensor weight = model.parameters()[0];
    EXPECT_ERROR(nn::clone(model), "does not list", "const");
    EXPECT_CLOSE(model(ones(1)), {2});
    EXPECT_TRUE(model.parameters()[0].is_same(weight));

    Borrowing borrowing(model.at<Owning>(1));
    EXPECT_ERROR(nn::clone(borrowing), "reference");
    EXPECT_ERROR(nn::clone(model[0]), "base class");
}

TEST_P(Nesting, FrozenModulesAreNotTrainedEvenWhenCompiled) {
    nn::Sequential model{nn::Linear(2, 2), nn::Linear(2, 1)};
    optim::AdamW optimizer(model.parameters());
    const auto step = compile([&](const Tensor& x) {
        optimizer.zero_grad();
        model(x).sum().backward();
        optimizer.step();
    });
    for (const bool is_frozen : {false, true, false}) {
        model[0].requires_grad_(!is_frozen);
        nn::Sequential before = nn::clone(model);
        step(ones({1, 2}));
        EXPECT_EQ(equal(model.weights()[0], before.weights()[0]), is_frozen);
        EXPECT_FALSE(equal(model.weights()[1], before.weights()[1]));
    }
}

TEST_P(Nesting, MovingAverageBlendsParametersAndCopiesBuffers) {
    nn::BatchNorm2d model(1);
    nn::BatchNorm2d average = nn::clone(model);
    average.to(DType::f64);
    model.load_state_dict({{"weight", floats({5})}, {"num_batches_tracked", tensor(3)}}, {.strict = false});
    const auto update = compile([&] { nn::update_moving_average(average, model, 0.75); });
    update();
    update();
    EXPECT_CLOSE(average.weight, {0.75 * 2 + 0.25 * 5});
    EXPECT_CLOSE(average.num_batches_tracked, 3);
    EXPECT_ERROR(nn::update_moving_average(average, nn::BatchNorm2d(2), 0.5), "weight [1]", "weight [2]");
    EXPECT_ERROR(nn::update_moving_average(average, model, 2), "decay", "2");
}

TEST_P(Nesting, InitialisersHavePyTorchsSpread) {
    using namespace nn::init;
    const nn::Parameter weight(empty({40, 10, 5, 5}));
    const auto expect = [&](const Tensor& filled, double deviation, bool is_uniform) {
        EXPECT_NEAR(stddev(filled).item() / deviation, 1, 0.03);
        EXPECT_NEAR(mean(filled).item() / deviation, 0, 0.04);
        EXPECT_EQ(max(abs(filled)).item() / deviation < 1.7321, is_uniform);
    };
    expect(kaiming_uniform_(weight), std::sqrt(2.0 / 250), true);
    expect(kaiming_uniform_(weight, {.a = std::sqrt(5)}), std::sqrt(1.0 / 750), true);
    expect(kaiming_normal_(weight, {.mode = Fan::out, .nonlinearity = Nonlinearity::tanh}), 5 / std::sqrt(9000), false);
    expect(xavier_uniform_(weight), std::sqrt(2.0 / 1250), true);
    expect(xavier_normal_(weight, 3), 3 * std::sqrt(2.0 / 1250), false);
    expect(normal_(weight, 0, 0.02), 0.02, false);
    EXPECT_TRUE(weight.is_leaf() && weight.requires_grad());
    EXPECT_ERROR(xavier_normal_(zeros(3)), "xavier_normal_", "[3]");

    for (const Shape& shape : {Shape{3, 2, 4}, Shape{50, 35}, Shape{40, 40}}) {
        const Tensor matrix = orthogonal_(nn::Parameter(empty(shape, {.dtype = DType::f64})), 2).flatten(1);
        const Tensor wide = matrix.size(0) <= matrix.size(1) ? matrix : matrix.t();
        EXPECT_CLOSE(matmul(wide, wide.t()), 4 * eye(wide.size(0)), {0, 1e-13});
    }
}

TEST(MovingAverage, IsRefusedWhereItWouldStandStill) {
    const nn::Linear model(1, 1);
    nn::Linear average(1, 1);
    average.to(DType::bf16);
    EXPECT_ERROR(nn::update_moving_average(average, model, 0.999), "weight", "bf16", "f32");
    nn::update_moving_average(average, model, 0);
    EXPECT_CLOSE(average.weight, model.weight, {.relative = 4e-3});
}

}  // namespace
}  // namespace tenon::test
