// cuda_custom's matrix products against cuBLAS, on every shape of the `gpt` workload in bf16.
#include <tenon/tenon.hpp>

#include <cstdio>

#include "timing.hpp"

using namespace tenon;

namespace {

constexpr std::int64_t tokens = std::int64_t{16} * 1024;

struct Layer {
    const char* name;
    std::int64_t inputs;
    std::int64_t outputs;
    bool has_bias;
};

constexpr Layer layers[] = {
    {"qkv", 768, 2304, true},  {"out", 768, 768, true},           {"up", 768, 3072, true},
    {"down", 3072, 768, true}, {"vocabulary", 768, 50304, false},
};

double seconds_on(const char* backend, int calls, const std::function<void()>& body) {
    const BackendScope scope(backend);
    return median_seconds(calls, body, [] { synchronize(); });
}

void compare(const Layer& layer, const char* pass, const std::function<void()>& body) {
    const auto teraflop = 2e-12 * static_cast<double>(tokens * layer.inputs * layer.outputs);
    const int calls = static_cast<int>(1 / teraflop) + 1;
    // In turns, and only the last counts, so that both meet a GPU that its power limit has slowed down.
    double library = 0;
    double own = 0;
    for (int turn = 0; turn < 3; ++turn) {
        library = seconds_on("cuda_cudnn", calls, body);
        own = seconds_on("cuda_custom", calls, body);
    }
    std::printf("%-10s %-15s %8.1f %7.0f %8.1f %7.0f %6.0f%%\n", layer.name, pass, 1e6 * library, teraflop / library,
                1e6 * own, teraflop / own, 100 * library / own);
}

void compare_passes(const Layer& layer) {
    const auto random = [](const Shape& shape) { return randn(shape).to(DType::bf16); };
    const Tensor x = random({tokens, layer.inputs});
    const Tensor weight = random({layer.outputs, layer.inputs});
    const Tensor bias = layer.has_bias ? random({layer.outputs}) : Tensor();
    const Tensor incoming = random({tokens, layer.outputs});
    compare(layer, "forward", [&] { linear(x, weight, bias); });
    compare(layer, "backward data", [&] { matmul(incoming, weight); });
    compare(layer, "backward weight", [&] { matmul(incoming.transpose(0, 1), x); });
}

}  // namespace

int main() try {
    const BackendScope scope("cuda");
    std::printf("%-26s %16s %16s\n", "", "cuBLAS", "cuda_custom");
    std::printf("%-26s %8s %7s %8s %7s %7s\n", "", "us", "TFLOP/s", "us", "TFLOP/s", "speed");
    for (const Layer& layer : layers) compare_passes(layer);
} catch (const std::exception& error) {
    std::fprintf(stderr, "matmul: %s\n", error.what());
    return 1;
}
