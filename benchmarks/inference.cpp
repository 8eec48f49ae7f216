// Traced inference with random weights. scripts/compare_inference.py has the same in PyTorch and ONNX Runtime.
//
//     inference resnet18|distilgpt2 [BATCH]
//
// It prints the milliseconds of a forward pass on 224 x 224 images, or of one generated token.
#include <tenon/models/gpt2.hpp>
#include <tenon/models/resnet.hpp>
#include <tenon/tenon.hpp>

#include <cstdio>

#include "timing.hpp"

using namespace tenon;

namespace {

double resnet18_seconds(std::int64_t batch) {
    models::ResNet model = models::resnet18();
    model.eval();
    const Tensor images = randn({batch, 3, 224, 224});
    const auto classify = trace([&](const Tensor& x) { return model(x); }, images);
    return median_seconds(batch < 4 ? 8 : 1, [&] { classify(images); }, [] { synchronize(); });
}

/// Greedy generation, which reads each token on the host. The prompt itself is not timed.
double distilgpt2_seconds(std::int64_t batch) {
    constexpr std::int64_t prompt_length = 128, tokens_per_round = 8, rounds = 15;
    models::GPT2 model({.n_layer = 6});
    model.eval();
    const models::KeyValueCache cache = model.make_cache(batch, prompt_length + rounds * tokens_per_round + 1);
    const auto next = [&](const Tensor& tokens) { return argmax(model(tokens, cache).select(1, -1), -1, true); };
    Tensor tokens = next(randint(0, model.config().vocab_size, {batch, prompt_length}));
    const auto step = trace(next, tokens);
    const auto generate = [&] {
        tokens = step(tokens);
        tokens.to_vector<std::int64_t>();
    };
    return median_seconds(tokens_per_round, generate, [] {});
}

}  // namespace

int main(int argc, char** argv) try {
    const std::string workload = argc > 1 ? argv[1] : "";
    const std::int64_t batch = argc > 2 ? std::atoll(argv[2]) : 1;
    if ((workload != "resnet18" && workload != "distilgpt2") || batch < 1)
        fail("usage: inference resnet18|distilgpt2 [BATCH]");
    const NoGrad no_grad;
    std::printf("%.3f\n", 1e3 * (workload == "resnet18" ? resnet18_seconds(batch) : distilgpt2_seconds(batch)));
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "inference: %s\n", error.what());
    return 1;
}
