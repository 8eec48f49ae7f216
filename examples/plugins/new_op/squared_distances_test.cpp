// Tests of the new op. The argument, `kernel` or `decomposition`, says which of them must compute it.
#include <tenon/core/observer.hpp>
#include <tenon/tenon.hpp>

#include <cstdio>

#include "squared_distances.hpp"

using namespace tenon;

namespace {

void expect(bool holds, const char* claim) {
    if (!holds) fail("it is not true that ", claim);
}

class KernelCounter : public Observer {
public:
    void run(const Op&, const Call&, const KernelInfo& kernel, const std::function<void()>& launch) override {
        if (kernel.plugin == "distances") ++count;
        launch();
    }

    int count = 0;
};

void test_values_and_what_computes_them(bool uses_kernel) {
    const Tensor a = tensor({{0.0, 0.0}, {1.0, 2.0}});
    const Tensor b = tensor({{3.0, 1.0, 0.0}, {4.0, 2.0, -1.0}}).t();
    const std::vector<float> expected{25, 5, 1, 8, 0, 10};
    auto compiled = compile([](const Tensor& left, const Tensor& right) { return squared_distances(left, right); });

    KernelCounter counter;
    const ObserverScope scope(&counter);
    expect(squared_distances(a, b).to_vector<float>() == expected, "the eager result is right");
    expect(counter.count == (uses_kernel ? 1 : 0), "the eager call ran as expected");
    for (int call = 0; call < 2; ++call) expect(compiled(a, b).to_vector<float>() == expected, "a replay is right");
    expect(counter.count == (uses_kernel ? 3 : 0), "the replays ran as expected");
}

void test_what_the_kernel_never_sees() {
    const Tensor halves = ones({1, 2}, {.dtype = DType::f16});
    expect(squared_distances(halves, halves * 3).item() == 8, "f16 works");
    expect(squared_distances(ones({1, 0}), ones({1, 0})).item() == 0, "empty rows are at distance 0");
    std::string message;
    try {
        squared_distances(ones({2, 3}), ones({2, 4}));
    } catch (const Error& error) {
        message = error.what();
    }
    expect(message.starts_with("example.squared_distances: f32[2, 3] and f32[2, 4]"), "an error names op and shapes");
}

/// `gradcheck` throws where a gradient differs from finite differences.
void test_gradients() {
    const Tensors inputs{randn({4, 3}, {.dtype = DType::f64}).requires_grad_(),
                         randn({5, 3}, {.dtype = DType::f64}).requires_grad_()};
    const auto distances = [](const Tensors& both) { return squared_distances(both[0], both[1]); };
    gradcheck(distances, inputs);
    gradcheck([&](const Tensors& both) { return grad(sum(sin(distances(both))), both[0], {.create_graph = true}); },
              inputs);
}

}  // namespace

int main(int count, char** arguments) {
    try {
        manual_seed(0);
        test_values_and_what_computes_them(count > 1 && arguments[1] == std::string_view("kernel"));
        test_what_the_kernel_never_sees();
        test_gradients();
    } catch (const Error& error) {
        std::fprintf(stderr, "%s\n", error.what());
        return 1;
    }
}
