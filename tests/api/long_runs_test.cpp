// What a program that trains or serves for days relies on.
#include <malloc.h>

#include <tenon/nn/activations.hpp>
#include <tenon/nn/sequential.hpp>

#include <future>

#include "testing.hpp"

namespace tenon::test {
namespace {

TENON_SUITE_ON_EACH_BACKEND(LongRuns);

std::size_t heap_bytes() {
    const auto heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

TEST_P(LongRuns, KeepMemoryFlatOverVaryingBatchShapes) {
    nn::Sequential model{nn::Linear(4, 8), nn::ReLU(), nn::Linear(8, 3)};
    optim::AdamW optimizer(model.parameters());
    const auto train = [&](int first, int last) {
        for (int step = first; step < last; ++step) {
            const int batch = 1 + step * step % 101;
            optimizer.zero_grad();
            cross_entropy(model(randn({batch, 4})), randint(0, 3, batch)).backward();
            optimizer.step();
        }
        synchronize();
    };
    train(0, 500);
    const MemoryStats early = memory_stats();
    const std::size_t early_heap = heap_bytes();
    train(500, 10000);
    EXPECT_EQ(memory_stats().in_use, early.in_use);
    EXPECT_LE(memory_stats().reserved, early.reserved);
    // The smallest leak, one allocation a step, would be 300 kB.
    EXPECT_LT(heap_bytes(), early_heap + 100'000);
}

TEST_P(LongRuns, GiveEightThreadsTheResultsOfOne) {
    nn::Sequential model{nn::Conv2d(2, 4, 3), nn::BatchNorm2d(4), nn::ReLU(),       nn::MaxPool2d(2),
                         nn::Flatten(),       nn::Dropout(0.5),   nn::Linear(16, 3)};
    model(randn({4, 2, 6, 6}));
    model.eval();
    const auto compiled = compile([&](const Tensor& x) { return model(x); });
    const auto infer = [&](const Tensor& x) {
        const BackendScope scope(GetParam());
        const NoGrad no_grad;
        Tensors results;
        for (int round = 0; round < 6; ++round) results.push_back(round % 2 == 0 ? model(x) : compiled(x));
        return stack(results);
    };
    set_deterministic(true);  // or the bits would depend on which call of a size is the first
    Tensors inputs;
    for (int thread = 0; thread < 8; ++thread) inputs.push_back(randn({1 + thread % 3, 2, 6, 6}));
    std::vector<std::future<Tensor>> threads;
    for (const Tensor& x : inputs) threads.push_back(std::async(std::launch::async, infer, x));
    for (const auto& thread : threads) thread.wait();
    for (int thread = 0; thread < 8; ++thread) EXPECT_CLOSE(threads[thread].get(), infer(inputs[thread]), {0, 0});
    set_deterministic(false);
}

}  // namespace
}  // namespace tenon::test
