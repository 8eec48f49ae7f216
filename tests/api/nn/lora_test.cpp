#include <tenon/nn/lora.hpp>

#include "testing.hpp"

namespace tenon::test {
namespace {

struct Network : nn::Module {
    nn::Linear hidden{32, 6};
    nn::Linear lm_head{6, 3};
    TENON_MEMBERS(hidden, lm_head)

    Tensor operator()(const Tensor& x) const { return lm_head(hidden(x)); }
};

Network seeded_network() {
    manual_seed(0);
    return {};
}

void randomize(const Tensors& parameters) {
    const NoGrad no_grad;
    for (const Tensor& parameter : parameters) parameter.copy_(randn(parameter.shape()));
}

TENON_SUITE_ON_EACH_BACKEND(Lora);

TEST_P(Lora, StartsAtZeroTrainsOnlyItsUpdatesAndMerges) {
    for (const bool is_quantized : {false, true}) {
        Network network = seeded_network();
        if (is_quantized) nn::quantize(network, Quantization::int4);
        const Tensor x = randn({5, 32}), before = network.hidden(x);
        const Tensors updates = nn::add_lora(network, {.rank = 2, .alpha = 3});
        ASSERT_EQ(updates.size(), 2);
        EXPECT_CLOSE(network.hidden(x), before);

        randomize(updates);
        const Tensor change = 1.5 * matmul(updates[1], updates[0]);
        EXPECT_CLOSE(network.hidden(x), before + linear(x, change), {1e-4, 1e-4});
        sum(network(x)).backward();
        const Tensors expected = grad({sum(linear(linear(x, change), network.lm_head.plain_weight()))}, updates);
        for (std::size_t index : {0, 1}) EXPECT_CLOSE(updates[index].grad(), expected[index], {1e-4, 1e-4});
        EXPECT_FALSE(network.hidden.bias.requires_grad());

        const Tensor merged = network.hidden.plain_weight() + change;
        nn::merge_lora(network);
        EXPECT_TRUE(nn::lora_parameters(network).empty());
        EXPECT_CLOSE(network.hidden.weight, merged, {1e-5, 1e-5});
    }
}

TEST_P(Lora, GoesWithItsModuleAndDropsOutOnlyInTraining) {
    Network network = seeded_network();
    network.to(DType::bf16);
    network.eval();
    randomize(nn::add_lora(network, {.dropout = 0.5, .targets = {"lm_head"}}));
    EXPECT_EQ(network.state_dict().at("lm_head.lora.A").dtype(), DType::f32);
    const Tensor x = randn({5, 32}).to(DType::bf16), y = network(x);
    EXPECT_TRUE(equal(nn::clone(network)(x), y));
    network.train();
    EXPECT_FALSE(equal(network(x), y));
    EXPECT_ERROR(nn::add_lora(network), "already");
    nn::remove_lora(network);
    EXPECT_ERROR(nn::add_lora(network, {.targets = {"head"}}), "\"head\"");
    EXPECT_ERROR(nn::add_lora(network, {.rank = 0}), "rank");
    nn::MultiheadAttention attention(4, 2);
    EXPECT_ERROR(nn::add_lora(attention), "no Linear");
}

TEST_P(Lora, HasPeftsFilesAndRefusesWhatDoesNotFit) {
    const TemporaryFolder folder;
    Network network = seeded_network();
    randomize(nn::add_lora(network, {.rank = 4, .alpha = 8}));
    nn::save_lora(network, folder.path());
    const std::string weights = folder.path() + "/adapter_model.safetensors";
    StateDict stored = load_tensors(weights).tensors;
    EXPECT_EQ(stored.at("base_model.model.hidden.lora_B.weight").shape(), Shape(6, 4));
    const Tensor x = randn({5, 32});
    const auto loaded = [&] {
        Network other = seeded_network();
        nn::load_lora(other, folder.path());
        return other(x);
    };
    EXPECT_CLOSE(loaded(), network(x));
    folder.write("adapter_config.json", R"({"r": 4, "lora_alpha": 4, "use_rslora": true, "rank_pattern": {}})");
    EXPECT_CLOSE(loaded(), network(x));

    stored["base_model.model.absent.lora_A.weight"] = ones({4, 6});
    save(stored, weights);
    EXPECT_ERROR(loaded(), "no place for", "absent");
    const char* cases[][2] = {{R"("r": 2)", "needs [2, 32]"},
                              {R"("r": 4, "use_dora": true)", "use_dora"},
                              {R"("r": 4, "init_lora_weights": "pissa")", "pissa"},
                              {R"("r": 4, "alpha_pattern": {"hidden": 1})", "alpha_pattern"}};
    for (const auto& [settings, message] : cases) {
        folder.write("adapter_config.json", text_of(R"({"lora_alpha": 8, )", settings, "}"));
        EXPECT_ERROR(loaded(), message);
    }
}

}  // namespace
}  // namespace tenon::test
