// A small network as a simulator calls it: prints the nanoseconds from 16 numbers in a host array, through two hidden
// layers of 64, to one number on the host. Compiled with -DWITH_LIBTORCH, it times the same in LibTorch.
#include <array>
#include <cstdio>
#include <thread>

#include "timing.hpp"

#ifdef WITH_LIBTORCH
#include <ATen/ATen.h>
#include <c10/core/InferenceMode.h>
namespace library = at;
#else
#include <tenon/tenon.hpp>
namespace library = tenon;
#endif

int main() {
#ifdef WITH_LIBTORCH
    const c10::InferenceMode inference;
    const auto trace = [](auto function, const at::Tensor& /*example*/) { return function; };
    const auto activate = [](const at::Tensor& x) { return x.relu_(); };
#else
    tenon::set_default_backend("cpu");
    using tenon::trace;
    const auto activate = tenon::relu;
#endif
    // Until a process has had a second thread, reference counts and locks skip their atomic instructions.
    std::thread([] {}).join();
    using library::randn, library::Tensor;
    const Tensor weights[] = {randn({64, 16}), randn({64, 64}), randn({1, 64})};
    const Tensor biases[] = {randn({64}), randn({64}), randn({1})};
    const auto layers = [&](const Tensor& x) {
        const Tensor hidden = activate(linear(x, weights[0], biases[0]));
        return linear(activate(linear(hidden, weights[1], biases[1])), weights[2], biases[2]);
    };
    const auto network = trace(layers, randn({1, 16}));

    alignas(16) std::array<float, 16> state{};
    const auto step = [&] {
        const Tensor action = network(library::from_blob(state.data(), {1, 16}));
        state[0] = action.item<float>() > 0 ? -1 : 1;
    };
    std::printf("%.1f\n", 1e9 * median_seconds(10'000, step, [] {}));
}
