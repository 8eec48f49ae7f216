// Modules against PyTorch's, from the files of scripts/samples/make_module_fixtures.py: names, results and gradients.
#include "testing.hpp"

namespace tenon::test {
namespace {

TENON_SUITE_ON_EACH_BACKEND(PytorchModules);

void expect_as_in_pytorch(const char* name, nn::Module& module, const std::function<Tensor(const StateDict&)>& call) {
    SCOPED_TRACE(name);
    StateDict file = load_tensors(text_of(TENON_SAMPLES "/modules/", name, ".safetensors")).tensors, state;
    for (auto& [key, tensor] : file) {
        tensor = tensor.to(current_device());
        if (key.starts_with("state.")) state[key.substr(key.find('.') + 1)] = tensor;
    }
    module.to(DType::f64);
    module.load_state_dict(state);
    call(file);
    const Tensor output = call(file);
    output.sin().sum().backward();
    const Tolerance tight{1e-9, 1e-11};
    EXPECT_CLOSE(output, file.at("output"), tight);
    for (const auto& [key, parameter] : module.named_parameters())
        EXPECT_CLOSE(parameter.grad(), file.at("grad." + key), tight) << key;
    for (const auto& [key, tensor] : module.state_dict()) {
        if (file.contains("after." + key)) {
            EXPECT_CLOSE(tensor, file.at("after." + key), tight) << key;
        }
    }
}

TEST_P(PytorchModules, Transformers) {
    nn::Transformer whole({4, 2, 1, 2, 3, 0});
    for (const bool has_mask : {true, false}) {
        whole.zero_grad();
        expect_as_in_pytorch("transformer", whole, [&](const StateDict& file) {
            return whole(file.at("input.0"), file.at("input.1"),
                         {.tgt_mask = has_mask ? nn::Transformer::generate_square_subsequent_mask(2) : Tensor(),
                          .src_key_padding_mask = file.at("src_key_padding_mask"),
                          .memory_key_padding_mask = file.at("memory_key_padding_mask"),
                          .tgt_is_causal = !has_mask});
        });
    }
    nn::TransformerEncoderLayer layer(4, 1, {5, 0, nn::Activation::gelu, 1e-3, true, true, false});
    expect_as_in_pytorch("encoder_layer", layer, [&](const StateDict& file) {
        return layer(file.at("input.0"), {.src_key_padding_mask = file.at("src_key_padding_mask")});
    });
}

TEST_P(PytorchModules, WeightNorms) {
    auto normed = nn::weight_norm(nn::Conv1d(2, 3, 2));
    expect_as_in_pytorch("weight_norm", normed, [&](const StateDict& file) { return normed(file.at("input.0")); });
    auto original = nn::spectral_norm(nn::ConvTranspose2d(2, 3, 2));
    auto spectral = nn::clone(original);
    auto compiled = compile([&](const Tensor& x) { return spectral(x); });
    expect_as_in_pytorch("spectral_norm", spectral,
                         [&](const StateDict& file) { return compiled(file.at("input.0")); });
}

TEST_P(PytorchModules, RarerOptions) {
    const auto expect = [](const char* name, auto layer) {
        expect_as_in_pytorch(name, layer, [&](const StateDict& file) { return layer(file.at("input.0")); });
    };
    expect("max_norm", nn::Embedding(4, 3, {.max_norm = 0.9, .norm_type = 1}));
    expect("circular", nn::Conv2d(1, 1, {2, 3}, {.padding = "same", .padding_mode = PadMode::circular}));
    expect("reflect", nn::Conv1d(1, 2, 3, {.stride = 2, .padding = 2, .padding_mode = PadMode::reflect}));
    expect("cumulative", nn::BatchNorm1d(2, {.momentum = std::nullopt}));
    nn::EmbeddingBag bags(5, 2, {.padding_idx = 1});
    expect_as_in_pytorch("embedding_bag", bags,
                         [&](const StateDict& file) { return bags(file.at("input.0"), file.at("input.1")); });
    nn::LSTM lstm(2, 3, {.num_layers = 2, .bidirectional = true, .proj_size = 1});
    expect_as_in_pytorch("projected", lstm, [&](const StateDict& file) { return lstm(file.at("input.0")).output; });
    nn::MultiheadAttention attention(4, 2, {.add_bias_kv = true, .add_zero_attn = true});
    expect_as_in_pytorch("open_keys", attention, [&](const StateDict& file) {
        return attention(file.at("input.0"), file.at("input.1"), file.at("input.2"),
                         {.need_weights = false, .is_causal = true})
            .output;
    });
}

TEST_P(PytorchModules, AProjectedLstmSkipsPadding) {
    const nn::LSTM lstm(2, 3, {.bidirectional = true, .proj_size = 2});
    const Tensor x = randn({4, 2, 2});
    x[{Slice(2), 1}] = NAN;
    const auto [output, state] = lstm(x, {}, tensor({4, 2}));
    const auto [alone, its_state] = lstm(x[{Slice(0, 2), 1}]);
    EXPECT_CLOSE(output.select(1, 1), cat({alone, zeros({2, 4})}));
    EXPECT_CLOSE(state.c.select(1, 1), its_state.c);
}

TEST_P(PytorchModules, SizesMayBeAskedForOrKept) {
    const nn::ConvTranspose2d layer(1, 1, 3, {.stride = 2});
    const Tensor x = randn({1, 1, 2, 3});
    EXPECT_CLOSE(layer(x, {6, 7}),
                 conv_transpose2d(x, layer.weight, layer.bias, {.stride = 2, .output_padding = {1, 0}}));
    EXPECT_ERROR(layer(x, {1, 1, 7, 7}), "5 to 6");
    EXPECT_CLOSE(adaptive_avg_pool2d(x, {-1, 1}), x.mean(3, true));
}

TEST_P(PytorchModules, WeightNormStartsAsItsLayer) {
    nn::Linear layer(3, 2);
    const Tensor x = randn({2, 3}), expected = layer(x);
    const nn::Sequential net{nn::weight_norm(std::move(layer), std::nullopt)};
    EXPECT_CLOSE(net(x), expected);
    EXPECT_EQ(net.state_dict().at("0.weight_g").dim(), 0);
}

}  // namespace
}  // namespace tenon::test
