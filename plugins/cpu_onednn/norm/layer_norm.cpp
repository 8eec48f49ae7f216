// Layer norm and RMS norm of f32 rows, in one pass over memory each way. Threads share the rows. Each adds up its part
// of the parameters' gradients in f32 for a few rows at a time, and those sums in f64.
#include "norm_rows.hpp"
#include "runtime/kernels.hpp"
#include "runtime/operands.hpp"
#include "runtime/thread_sums.hpp"

namespace tenon::onednn {
namespace {

class NormPlan : public Plan {
protected:
    /// `x` is the index of that input, which the weight follows.
    NormPlan(const Problem& problem, int x, bool is_centred)
        : row_count_(problem.input(x).shape[0]),
          length_(problem.input(x).shape[1]),
          threads_(row_count_ > 1 ? threads_for(work(), problem.thread_count()) : 1),
          is_centred_(is_centred),
          x_(x),
          weight_(problem, x + 1, length_, 1) {}

    NormRow row_at(const Launch& launch, std::int64_t row) const {
        return {launch.input<float>(x_) + row * length_, weight_.data(launch), length_, is_centred_};
    }

    const NormRows functions_ = norm_rows();
    const std::int64_t row_count_;
    const std::int64_t length_;
    const int threads_;
    const bool is_centred_;

private:
    double work() const {
        constexpr double work_per_element = 12, work_per_row = 1000;
        return static_cast<double>(row_count_) * (static_cast<double>(length_) * work_per_element + work_per_row);
    }

    int x_;
    OptionalVector weight_;
};

class ForwardPlan : public NormPlan {
public:
    explicit ForwardPlan(const Problem& problem)
        : NormPlan(problem, 0, problem.has_output(1)), bias_(problem, 2, length_, 0), eps_(problem.real("eps")) {}

    void run(const Launch& launch) const override {
        parallel(threads_, [&](int part) {
            const Range rows = share(row_count_, part, threads_);
            for (std::int64_t row = rows.begin; row < rows.end; ++row) {
                const RowStatistics statistics = functions_.normalize(row_at(launch, row), bias_.data(launch), eps_,
                                                                      launch.output<float>(0) + row * length_);
                if (is_centred_) launch.output<float>(1)[row] = statistics.mean;
                launch.output<float>(2)[row] = statistics.rstd;
            }
        });
    }

private:
    OptionalVector bias_;
    double eps_;
};

class BackwardPlan : public NormPlan {
public:
    explicit BackwardPlan(const Problem& problem)
        : NormPlan(problem, 1, problem.has_input(3)),
          is_wanted_{problem.has_output(1), problem.has_output(2)},
          sum_count_(is_wanted_[0] || is_wanted_[1] ? round_up(2 * length_, 16) : 0),
          total_count_(threads_ == 1 && row_count_ <= rows_per_sum ? 0 : sum_count_) {}

    std::size_t workspace_size() const override { return threads_ * thread_bytes(); }

    void run(const Launch& launch) const override {
        parallel(threads_, [&](int part) { run_part(launch, part); });
        const auto write = [&](std::int64_t column, double total) {
            const int which = column < length_ ? 0 : 1;
            if (is_wanted_[which])
                launch.output<float>(1 + which)[column - which * length_] = static_cast<float>(total);
        };
        if (total_count_ > 0)
            return add_thread_sums(totals_of(launch, 0), thread_bytes() / sizeof(double), 2 * length_, threads_, write);
        for (int which = 0; which < 2; ++which) {
            if (is_wanted_[which])
                std::copy_n(launch.workspace<float>() + which * length_, length_, launch.output<float>(1 + which));
        }
    }

private:
    static constexpr std::int64_t rows_per_sum = 64;

    std::size_t thread_bytes() const { return total_count_ * sizeof(double) + sum_count_ * sizeof(float); }

    /// The weight's and then the bias's. The f32 sums follow.
    double* totals_of(const Launch& launch, int part) const {
        return reinterpret_cast<double*>(launch.workspace() + part * thread_bytes());
    }

    void run_part(const Launch& launch, int part) const {
        double* totals = totals_of(launch, part);
        auto* sums = reinterpret_cast<float*>(totals + total_count_);
        std::fill_n(totals, total_count_, 0.0);
        const Range rows = share(row_count_, part, threads_);
        for (std::int64_t first = rows.begin; first < rows.end; first += rows_per_sum) {
            std::fill_n(sums, sum_count_, 0.0F);
            for (std::int64_t row = first; row < std::min(first + rows_per_sum, rows.end); ++row) {
                const RowStatistics statistics{is_centred_ ? launch.input<float>(3)[row] : 0,
                                               launch.input<float>(4)[row]};
                functions_.differentiate(row_at(launch, row), statistics, launch.input<float>(0) + row * length_,
                                         launch.output<float>(0) + row * length_, sum_count_ > 0 ? sums : nullptr);
            }
#pragma omp simd
            for (std::int64_t at = 0; at < total_count_; ++at) totals[at] += sums[at];
        }
    }

    const bool is_wanted_[2];
    const std::int64_t sum_count_;
    /// 0 where one round of sums is the result.
    const std::int64_t total_count_;
};

}  // namespace

std::unique_ptr<Plan> prepare_layer_norm(const Problem& problem) {
    if (!all_given_operands(problem, is_dense_f32)) return nullptr;
    return problem.op() == "layer_norm" ? prepare_as<ForwardPlan>(problem) : prepare_as<BackwardPlan>(problem);
}

}  // namespace tenon::onednn
