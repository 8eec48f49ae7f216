// `embedding_bag` in f32, bound by the latency of the table's rows. A bag's sum stays in registers, and threads share
// the bags so that each has about as many indices.
#include <vector>

#include "pooling/blend.hpp"
#include "runtime/kernels.hpp"
#include "runtime/threads.hpp"

namespace tenon::onednn {
namespace {

enum { table_in, indices_in, offsets_in, factors_in };

class BagPlan : public Plan {
public:
    explicit BagPlan(const Problem& problem)
        : table_(problem.input(table_in)),
          count_(problem.input(indices_in).shape[0]),
          bags_(problem.integer("bags")),
          has_end_(problem.input(offsets_in).shape[0] > bags_),
          has_factors_(problem.has_input(factors_in)),
          padding_(problem.integer("padding_idx")),
          is_mean_(problem.integer("mean") != 0),
          threads_(threads_for(4.0 * static_cast<double>((count_ + bags_) * (table_.shape[1] + 8)),
                               problem.thread_count())) {
        for (int at = indices_in; at <= factors_in && problem.has_input(at); ++at)
            steps_[at] = problem.input(at).strides[0];
    }

    void run(const Launch& launch) const override {
        std::vector<std::int64_t> starts(bags_ + 1, count_);
        for (std::int64_t bag = 0; bag < bags_ + (has_end_ ? 1 : 0); ++bag)
            starts[bag] = launch.input<std::int64_t>(offsets_in)[bag * steps_[offsets_in]];
        if (starts[0] != 0 || !std::ranges::is_sorted(starts) || starts.back() > count_)
            throw std::out_of_range("offsets must ascend from 0 to at most " + std::to_string(count_));
        for (std::int64_t at = starts.back(); at < count_; ++at) row_at(launch, at);

        const auto first_bag = [&](int part) -> std::int64_t {
            return part == threads_
                       ? bags_
                       : std::ranges::lower_bound(starts, starts.back() * part / threads_) - starts.begin();
        };
        parallel(threads_, [&](int part) { sum_bags(launch, starts.data(), {first_bag(part), first_bag(part + 1)}); });
    }

private:
    std::int64_t row_at(const Launch& launch, std::int64_t at) const {
        return checked_index(launch.input<std::int64_t>(indices_in)[at * steps_[indices_in]], table_.shape[0]);
    }

    void sum_bags(const Launch& launch, const std::int64_t* starts, Range bags) const {
        static constexpr float one = 1;
        const float *const table = launch.input<float>(table_in), *const factors = has_factors_
                                                                                       ? launch.input<float>(factors_in)
                                                                                       : &one;
        const std::int64_t width = table_.shape[1], stride = table_.strides[0];
        const Blend blend = blend_function();
        std::vector<Tap> taps;
        for (std::int64_t bag = bags.begin; bag < bags.end; ++bag) {
            taps.resize(std::max(std::ssize(taps), starts[bag + 1] - starts[bag]));
            std::int64_t size = 0;
            for (std::int64_t at = starts[bag]; at < starts[bag + 1]; ++at) {
                const std::int64_t row = row_at(launch, at);
                __builtin_prefetch(table + row * stride);
                taps[size] = {row * stride, factors[at * steps_[factors_in]]};
                size += row != padding_ ? 1 : 0;
            }
            const std::int64_t ends[] = {0, size};
            float* const sums = launch.output<float>(0) + bag * width;
            blend(table, taps.data(), ends, 1, width, sums);
            if (!is_mean_ || size < 2) continue;
#pragma omp simd
            for (std::int64_t at = 0; at < width; ++at) sums[at] /= static_cast<float>(size);
        }
    }

    TensorInfo table_;
    std::int64_t count_;
    std::int64_t bags_;
    bool has_end_;
    bool has_factors_;
    std::int64_t padding_;
    bool is_mean_;
    int threads_;
    std::int64_t steps_[factors_in + 1] = {};
};

}  // namespace

std::unique_ptr<Plan> prepare_bags(const Problem& problem) {
    const TensorInfo table = problem.input(table_in);
    const bool has_dense_rows = table.shape[1] == 1 || table.strides[1] == 1;
    return has_dense_rows && problem.output(0).is_contiguous() ? prepare_as<BagPlan>(problem) : nullptr;
}

}  // namespace tenon::onednn
