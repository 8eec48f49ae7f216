// `complex_product` in f32, bound by memory. It takes lines of numbers without gaps, whose parts stay side by side.
#include "complex_product.hpp"

#include "runtime/cursor.hpp"
#include "runtime/threads.hpp"
#include "simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "signal/complex_product.cpp"
#include <hwy/foreach_target.h>

#include "simd/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::onednn::HWY_NAMESPACE {
namespace {

/// `turn` is -1 for the conjugate of b, and else 1.
HWY_FLATTEN void multiply_line(const float* a, const float* b, float turn, float* result, std::int64_t count) {
    std::int64_t at = 0;
#if HWY_TARGET != HWY_SCALAR
    const Floats signs = hn::OddEven(splat(turn), splat(-turn));
    for (; at + float_lanes <= 2 * count; at += float_lanes) {
        const Floats x = load(a + at), y = load(b + at);
        const Floats crossed = hn::Reverse2(FloatTag(), x) * (hn::DupOdd(y) * signs);
        store(result + at, hn::MulAdd(x, hn::DupEven(y), crossed));
    }
#endif
    for (; at < 2 * count; at += 2) {
        const float real = b[at], imag = turn * b[at + 1];
        result[at] = a[at] * real - a[at + 1] * imag;
        result[at + 1] = a[at] * imag + a[at + 1] * real;
    }
}

}  // namespace
}  // namespace tenon::onednn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::onednn {

HWY_EXPORT(multiply_line);

namespace {

using namespace plugin;

class ComplexProductPlan : public Plan {
public:
    /// The innermost axis of `parts` goes through a line's real and imaginary parts.
    ComplexProductPlan(const Problem& problem, Loop parts)
        : stretches_(std::move(parts)),
          length_(stretches_.shape.back()),
          turn_(problem.integer("conjugate") != 0 ? -1 : 1),
          threads_(threads_for(12.0 * static_cast<double>(stretches_.count()), problem.thread_count())) {
        tile_axis(stretches_, stretches_.rank() - 1, stretch);
    }

    void run(const Launch& launch) const override {
        parallel(threads_, [&](int part) {
            const Range mine = share(stretches_.count(), part, threads_);
            Cursor<3> cursor(stretches_, mine.begin);
            for (std::int64_t left = mine.size(); left > 0; --left, cursor.advance()) {
                const std::int64_t count = std::min(stretch, length_ - cursor.inner_coordinate(0) * stretch) / 2;
                HWY_DYNAMIC_DISPATCH(multiply_line)(launch.input<float>(0) + cursor.offset(0),
                                                    launch.input<float>(1) + cursor.offset(1), turn_,
                                                    launch.output<float>(0) + cursor.offset(2), count);
            }
        });
    }

private:
    static constexpr std::int64_t stretch = 4096;

    Loop stretches_;
    std::int64_t length_;
    float turn_;
    int threads_;
};

}  // namespace

std::unique_ptr<Plan> prepare_complex_product(const Problem& problem) {
    const std::vector<TensorInfo> operands = problem.operands();
    const Loop parts = broadcast_loop(operands[2].shape, operands).coalesced();
    const bool is_dense = std::ranges::all_of(parts.strides, [](const Dims& strides) { return strides.back() == 1; });
    if (!is_dense || (parts.shape.back() < 16 && parts.count() > 256)) return nullptr;
    return std::make_unique<ComplexProductPlan>(problem, parts);
}

}  // namespace tenon::onednn
#endif
