// A dot product, bound by memory: its products are never stored. As in `reduce`, a partial sum takes about a hundred
// terms before it is added to its f64 total.
#include "product_sum.hpp"

#include <numeric>

#include "runtime/threads.hpp"
#include "simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reduce/product_sum.cpp"
#include <hwy/foreach_target.h>

#include "simd/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::onednn::HWY_NAMESPACE {
namespace {

HWY_FLATTEN double sum_products(const float* a, const float* b, std::int64_t count) {
    constexpr std::int64_t stride = 4 * float_lanes;
    double total = 0;
    std::int64_t at = 0;
    while (at + stride <= count) {
        Floats sums[] = {splat(0), splat(0), splat(0), splat(0)};
        for (const std::int64_t end = std::min(at + 128 * stride, count); at + stride <= end; at += stride) {
#pragma GCC unroll 4
            for (int each = 0; each < 4; ++each) {
                const std::int64_t place = at + each * float_lanes;
                sums[each] = hn::MulAdd(load(a + place), load(b + place), sums[each]);
            }
        }
        total += hn::GetLane(hn::SumOfLanes(FloatTag(), (sums[0] + sums[1]) + (sums[2] + sums[3])));
    }
    for (; at < count; ++at) total += a[at] * b[at];
    return total;
}

}  // namespace
}  // namespace tenon::onednn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::onednn {

HWY_EXPORT(sum_products);

namespace {

using namespace plugin;

class ProductSumPlan : public Plan {
public:
    /// `a` and `b` are the numbers of the inputs.
    ProductSumPlan(int a, int b, std::int64_t count, int available_threads)
        : a_(a), b_(b), count_(count), threads_(threads_for(8.0 * static_cast<double>(count), available_threads)) {}

    std::size_t workspace_size() const override { return threads_ > 1 ? threads_ * sizeof(double) : 0; }

    void run(const Launch& launch) const override {
        double only = 0;
        double* const totals = threads_ > 1 ? launch.workspace<double>() : &only;
        parallel(threads_, [&](int part) {
            const Range mine = share(count_, part, threads_, 64);
            totals[part] = HWY_DYNAMIC_DISPATCH(sum_products)(launch.input<float>(a_) + mine.begin,
                                                              launch.input<float>(b_) + mine.begin, mine.size());
        });
        *launch.output<float>(0) = static_cast<float>(std::accumulate(totals, totals + threads_, 0.0));
    }

private:
    int a_;
    int b_;
    std::int64_t count_;
    int threads_;
};

}  // namespace

std::unique_ptr<Plan> prepare_product_sum(const Problem& problem, const MapReduce& whole) {
    if (problem.output_count() != 1 || problem.output(0).numel() != 1 || problem.output(0).dtype != DType::f32)
        return nullptr;
    const std::vector<Instruction>& steps = whole.program.instructions;
    const Instruction& sum = steps[whole.program.results[0]];
    if (sum.opcode != TENON_OP_REDUCE_SUM || sum.dtype != DType::f32 || steps[sum.a].opcode != TENON_OP_MUL)
        return nullptr;
    const Instruction &a = steps[steps[sum.a].a], &b = steps[steps[sum.a].b];
    for (const Instruction& factor : {a, b}) {
        if (factor.opcode != TENON_OP_INPUT) return nullptr;
        const TensorInfo input = problem.input(static_cast<int>(factor.a));
        if (input.dtype != DType::f32 || input.shape != whole.shape || !input.is_contiguous()) return nullptr;
    }
    return std::make_unique<ProductSumPlan>(a.a, b.a, problem.input(static_cast<int>(a.a)).numel(),
                                            problem.thread_count());
}

}  // namespace tenon::onednn
#endif
