// The expected logits are PyTorch's, in f64, for the same weights.
#include <tenon/models/gpt2.hpp>
#include <tenon/models/resnet.hpp>

#include "testing.hpp"

namespace tenon::test {
namespace {

using models::GPT2;

TENON_SUITE_ON_EACH_BACKEND(Models);

/// In evaluation mode, with the parameters filled from sin(0), sin(1), sin(4), sin(9)... in their order, at scales
/// that let the input reach the output.
template <class Model>
Model with_known_weights(Model model) {
    const NoGrad guard;
    std::int64_t next = 0;
    for (const auto& [name, parameter] : model.named_parameters()) {
        const Tensor numbers = arange(next, next + parameter.numel(), {.dtype = DType::f64}).reshape(parameter.shape());
        const Tensor sines = sin(numbers * numbers);
        const bool is_scale = name.ends_with("weight");
        parameter.copy_(parameter.dim() == 1 ? sines / 8 + (is_scale ? 1 : 0)
                                             : sines * 1.5 / std::sqrt(parameter[0].numel()));
        next += parameter.numel();
    }
    model.eval();
    return model;
}

GPT2 tiny_gpt() {
    return with_known_weights(GPT2({.vocab_size = 5, .n_positions = 6, .n_embd = 4, .n_layer = 2, .n_head = 2}));
}

TEST_P(Models, ResNetsComputeAsTorchvisionsDo) {
    const Tensor image = sin(arange(3 * 20 * 20)).reshape({1, 3, 20, 20});
    const auto small =
        with_known_weights(models::resnet18({.num_classes = 2, .stem = models::Stem::cifar, .width = 2}));
    const auto large = with_known_weights(models::resnet50({.num_classes = 2, .width = 2}));
    EXPECT_CLOSE(small(image), {{0.6431770, 0.1469388}}, {.absolute = 1e-4});
    EXPECT_CLOSE(large(image), {{0.6675297, 0.0750546}}, {.absolute = 1e-4});

    const StateDict state = large.state_dict();
    EXPECT_EQ(small.state_dict().size(), 122);
    EXPECT_EQ(state.size(), 320);
    EXPECT_EQ(state.at("conv1.weight").shape(), Shape(2, 3, 7, 7));
    EXPECT_EQ(state.at("layer1.0.downsample.0.weight").shape(), Shape(8, 2, 1, 1));
    EXPECT_EQ(state.at("layer3.5.bn3.running_var").shape(), Shape(32));
    EXPECT_ERROR(small(zeros({1, 1, 8, 8})), "ResNet", "[N, 3, H, W]", "[1, 1, 8, 8]");
}

TEST_P(Models, GptComputesAsPublished) {
    const Tensor logits = tiny_gpt()(tensor({{1, 4, 0, 2}}))[0];
    EXPECT_CLOSE(logits[0], {1.2680305, 1.0582689, -1.5660251, -0.5433211, 0.0561452}, {.absolute = 1e-5});
    EXPECT_CLOSE(logits[3], {1.5128404, 1.1372458, -0.8671365, -1.1146065, 0.0299886}, {.absolute = 1e-5});
}

TEST_P(Models, GptLoadsPublishedNames) {
    const GPT2 original = tiny_gpt();
    StateDict published{{"transformer.h.0.attn.bias", ones({1, 1, 6, 6})}, {"h.1.attn.masked_bias", ones({})}};
    for (const auto& [name, value] : original.state_dict()) published["transformer." + name] = value.contiguous();
    EXPECT_EQ(published.at("transformer.h.1.attn.c_attn.weight").shape(), Shape(4, 12));

    GPT2 model(original.config());
    model.load_state_dict(published, {.rename = GPT2::from_published_name});
    const Tensor tokens = tensor({{3, 1}});
    EXPECT_FALSE(allclose(model(tokens), original(tokens))) << "it should drop out in training";
    model.eval();
    EXPECT_CLOSE(model(tokens), original(tokens));
}

TEST_P(Models, GptGeneratesFromOneTrace) {
    const GPT2 model = tiny_gpt();
    const Tensor tokens = tensor({{1, 4, 0, 2, 3}, {0, 0, 3, 1, 4}});
    const Tensor expected = model(tokens);
    const models::KeyValueCache cache = model.make_cache(2, 5);
    const NoGrad no_grad;
    const auto step = trace([&](const Tensor& next) { return model(next, cache); }, narrow(tokens, 1, 0, 1));
    for (int round = 0; round < 2; ++round) {
        cache.clear();
        EXPECT_CLOSE(model(tokens.slice(1, 0, 2), cache), expected.slice(1, 0, 2), {.absolute = 1e-5});
        for (std::int64_t at = 2; at < 5; ++at)
            EXPECT_CLOSE(step(narrow(tokens, 1, at, 1)), narrow(expected, 1, at, 1), {.absolute = 1e-5});
    }
    EXPECT_CLOSE(cache.position, 5);
    EXPECT_ERROR(step(narrow(tokens, 1, 0, 1)), "index 5 is out of range");
}

TEST_P(Models, GptNamesWhatIsWrong) {
    const GPT2 model = tiny_gpt();
    EXPECT_ERROR(model(tensor({1, 2})), "GPT2", "[N, T]", "i64[2]");
    EXPECT_ERROR(model(tensor({{1, 5}})), "index 5 is out of range");
    EXPECT_ERROR(model(randint(0, 5, {1, 7})), "[1, 7]", "6 positions");
    EXPECT_ERROR(model(tensor({{1}}), model.make_cache(2)), "[1, 2, 6, 2]", "[2, 2, 6, 2]");
    EXPECT_ERROR(model.make_cache(1, 7), "capacity=7", "6");
    EXPECT_ERROR(GPT2({.n_embd = 10}), "n_embd=10", "n_head=12");
}

}  // namespace
}  // namespace tenon::test
