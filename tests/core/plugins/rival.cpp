// Rivals of the built-in matmul, for products in which all rows of `a` and all columns of `b` are the same, so
// that one dot product does. The inner size, modulo 3, says which of them accepts.
#include <tenon/plugin/plugin.hpp>

#include <chrono>
#include <thread>

namespace {

using namespace tenon::plugin;

/// The last takes one inner size only, which `wrong` takes too.
enum Rival { quick, slow, wrong, sound = 2051 };

template <Rival Kind>
class OneDotProduct : public Plan {
public:
    explicit OneDotProduct(const Problem& problem)
        : inner_(problem.input(0).shape[1]), shape_(problem.output(0).shape) {}

    static std::unique_ptr<Plan> prepare(const Problem& problem) {
        const bool fits = problem.input(0).strides == Dims{0, 1} && problem.input(1).strides == Dims{1, 0} &&
                          problem.output(0).is_contiguous() &&
                          (problem.input(0).shape[1] % 3 == Kind || problem.input(0).shape[1] == Kind);
        return fits ? std::make_unique<OneDotProduct>(problem) : nullptr;
    }

    void run(const Launch& launch) const override {
        if (Kind == slow) std::this_thread::sleep_for(std::chrono::milliseconds(100));
        double sum = Kind == wrong ? 1 : 0;
        for (std::int64_t at = 0; at < inner_; ++at) sum += launch.input<float>(0)[at] * launch.input<float>(1)[at];
        auto* product = launch.output<float>(0);
        std::fill_n(product, shape_[1], static_cast<float>(sum));
        for (std::int64_t row = 1; row < shape_[0]; ++row)
            std::memcpy(product + row * shape_[1], product, shape_[1] * sizeof(float));
    }

private:
    std::int64_t inner_;
    Dims shape_;
};

template <Rival Kind>
Kernel rival(const char* variant, int priority) {
    return {.op = "matmul",
            .variant = variant,
            .dtypes = dtype_mask({tenon::DType::f32}),
            .priority = priority,
            .prepare = OneDotProduct<Kind>::prepare};
}

}  // namespace

TENON_PLUGIN("rival", "1", plugin) {
    // By priority alone, each would get what it does not deserve.
    plugin.add(rival<quick>("quick", 1));
    plugin.add(rival<slow>("slow", 2000));
    plugin.add(rival<wrong>("wrong", 2000));
    plugin.add(rival<sound>("sound", 1));
}
