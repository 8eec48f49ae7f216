// One eager epoch of the `lstm` workload in which each of 100 batches has another length, so that no plan is used
// twice. Run it with an empty TENON_CACHE_DIR to include compiling. scripts/torch_lstm_lengths.py does the same in
// PyTorch.
#include <chrono>
#include <cstdio>

#include "../tools/workloads/char_lstm.hpp"

using namespace tenon;

int main() {
    set_tf32_allowed(true);
    const bool on_gpu = !current_device().is_cpu();
    const tools::CharLstm model(on_gpu ? 512 : 256);
    optim::AdamW optimizer(model.parameters(), {.lr = 3e-4});
    const Tensor text = randint(0, tools::byte_values, {129, on_gpu ? 64 : 32});
    synchronize();

    const auto start = std::chrono::steady_clock::now();
    for (int step = 0; step < 100; ++step) {
        const int length = 29 + step * 37 % 100;
        optimizer.zero_grad();
        const Autocast autocast(on_gpu ? std::optional(DType::bf16) : std::nullopt);
        const Tensor logits = model(text.slice(0, 0, length));
        cross_entropy(logits.flatten(0, 1), text.slice(0, 1, length + 1).flatten()).backward();
        optimizer.step();
    }
    synchronize();
    std::printf("%.2f s\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
}
