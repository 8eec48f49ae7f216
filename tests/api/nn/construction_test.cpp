// Making modules: in a dtype, on a device, without drawing, and behind pointers.
#include "testing.hpp"

namespace tenon::test {
namespace {

struct Net : nn::Module {
    Net() { nn::init::orthogonal_(head.weight); }

    nn::Embedding table{5, 4};
    nn::Conv1d conv{4, 4, 3};
    nn::BatchNorm1d norm{4};
    nn::GRU gru{4, 4};
    nn::TransformerEncoderLayer block{4, 2, {.dim_feedforward = 3}};
    nn::Linear head{4, 2, {.dtype = DType::f64}};
    nn::Buffer steps{arange(3.0), {.persistent = false}};
    TENON_MEMBERS(table, conv, norm, gru, block, head, steps)
};

TEST(InitScopes, GiveWhatConvertingAfterwardsWould) {
    manual_seed(1);
    const StateDict plain = Net().state_dict();
    manual_seed(1);
    const nn::InitScope scope({.dtype = DType::bf16});
    const Net net;
    for (const auto& [name, tensor] : net.state_dict()) {
        const DType wanted = name.starts_with("head")    ? DType::f64
                             : name.ends_with("tracked") ? DType::i64
                                                         : DType::bf16;
        EXPECT_EQ(tensor.dtype(), wanted) << name;
        EXPECT_TRUE(equal(tensor, plain.at(name).to(wanted))) << name;
    }
    EXPECT_EQ(net.steps.dtype(), DType::bf16);
    EXPECT_ERROR(nn::Linear(1, 1, {.dtype = DType::i32}), "floating", "i32");
}

TEST(InitScopes, PutLayersOnADevice) {
    add_plugin_folder(program_folder() + "/../lib/frozen");
    const nn::LSTMCell cell(2, 2, {.device = "frozen"});
    const nn::GroupNorm norm(1, 2, {.device = "frozen"});
    for (const Tensor& parameter : {cell.weight_hh, cell.bias_ih, norm.bias})
        EXPECT_EQ(parameter.device().kind(), "frozen");
    EXPECT_EQ(nn::Linear(1, 1).weight.device(), current_device());
}

TEST(InitScopes, SkipEveryDrawAndLeaveNanUntilTheLoad) {
    const Net trained;
    const std::uint64_t draws = default_generator().state().counter;
    Net net = nn::skip_init<Net>();
    const auto gpt = nn::skip_init<models::GPT2>(
        models::GPT2Config{.vocab_size = 4, .n_positions = 2, .n_embd = 2, .n_layer = 1, .n_head = 1});
    EXPECT_EQ(default_generator().state().counter, draws);
    for (const Tensors& weights : {net.weights(), gpt.weights()}) {
        for (const Tensor& weight : weights) EXPECT_TRUE(weight.isnan().all().item<bool>());
    }
    EXPECT_CLOSE(net.steps, {0, 1, 2});
    net.load_state_dict(trained.state_dict());
    EXPECT_CLOSE(net.conv(ones({4, 3})), trained.conv(ones({4, 3})));
}

TEST(InitScopes, NeedNoMoreMemoryThanTheWeightsWhenTheySkip) {
    const nn::InitScope scope({.dtype = DType::bf16, .skip = true});
    reset_peak_memory();
    const std::size_t before = memory_stats().in_use;
    const nn::Linear layer(1024, 1024, {.bias = false});
    EXPECT_EQ(memory_stats().peak_in_use - before, 2 << 20);
}

struct Pointers : nn::Module {
    std::unique_ptr<nn::Linear> own = std::make_unique<nn::Linear>(2, 2);
    std::unique_ptr<nn::Linear> absent;
    std::vector<std::shared_ptr<nn::Linear>> shared{
        2, std::make_shared<nn::Linear>(2, 1, nn::LinearOptions{.bias = false})};
    std::shared_ptr<nn::Module> any;
    TENON_MEMBERS(own, absent, shared, any)
};

TEST(SmartPointers, AreListedAndCloned) {
    Pointers module;
    std::vector<std::string> names;
    for (const auto& [name, tensor] : module.state_dict()) names.push_back(name);
    EXPECT_EQ(names, (std::vector<std::string>{"own.bias", "own.weight", "shared.0.weight", "shared.1.weight"}));
    EXPECT_EQ(module.parameters().size(), 3);

    const Pointers copy = nn::clone(module);
    EXPECT_EQ(copy.shared[0], copy.shared[1]);
    EXPECT_NE(copy.shared[0], module.shared[0]);
    EXPECT_FALSE(copy.own->weight.is_same(module.own->weight));
    EXPECT_CLOSE(copy.own->weight, module.own->weight);

    module.any = std::make_shared<nn::PReLU>();
    EXPECT_EQ(module.parameters().size(), 4);
    EXPECT_ERROR(nn::clone(module), "another type");
    module.any = std::shared_ptr<nn::Module>(&module, [](nn::Module*) {});
    EXPECT_ERROR(module.parameters(), "any", "TENON_UNLISTED");
}

}  // namespace
}  // namespace tenon::test
