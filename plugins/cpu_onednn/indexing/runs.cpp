// `runs`, bound by memory. Each thread takes the runs that start in its stretch, and goes through it without a branch,
// which random flags would mispredict.
#include <functional>
#include <numeric>
#include <utility>
#include <vector>

#include "runtime/kernels.hpp"
#include "runtime/operands.hpp"
#include "runtime/threads.hpp"

namespace tenon::onednn {
namespace {

template <class T>
class RunsPlan : public Plan {
public:
    explicit RunsPlan(const Problem& problem)
        : length_(problem.input(0).shape[0]),
          count_(problem.output(0).shape[0]),
          has_inverse_(problem.has_output(1)),
          has_lengths_(problem.has_output(2)),
          threads_(threads_for(16.0 * static_cast<double>(length_), problem.thread_count())) {}

    void run(const Launch& launch) const override {
        const auto* const flags = launch.input<std::uint8_t>(1);
        std::vector<std::int64_t> firsts(threads_ + 1);
        parallel(threads_, [&](int part) { firsts[part + 1] = count_flags(flags, share(length_, part, threads_)); });
        std::partial_sum(firsts.begin(), firsts.end(), firsts.begin());
        if (firsts.back() != count_ || flags[0] == 0)
            throw std::invalid_argument("the starts do not match their count");
        parallel(threads_, [&](int part) {
            take_stretch(launch, share(length_, part, threads_), firsts[part], firsts[part + 1]);
        });
        if (!has_lengths_) return;
        auto* const starts = launch.output<std::int64_t>(2);
        for (std::int64_t at = 0; at + 1 < count_; ++at) starts[at] = starts[at + 1] - starts[at];
        starts[count_ - 1] = length_ - starts[count_ - 1];
    }

private:
    static std::int64_t count_flags(const std::uint8_t* flags, Range range) {
        std::int64_t total = 0;
        for (; range.size() > 0; range.begin += 240) {
            const std::int64_t end = std::min(range.begin + 240, range.end);
            std::uint8_t some = 0;
#pragma omp simd reduction(+ : some)
            for (std::int64_t at = range.begin; at < end; ++at) some += flags[at];
            total += some;
        }
        return total;
    }

    /// Every element is written to the place of the next run, and one that starts that run stays there.
    void take_stretch(const Launch& launch, Range range, std::int64_t next, std::int64_t end) const {
        const T* const row = launch.input<T>(0);
        const auto* const flags = launch.input<std::uint8_t>(1);
        T* const values = launch.output<T>(0);
        auto* const inverse = has_inverse_ ? launch.output<std::int64_t>(1) : nullptr;
        auto* const starts = has_lengths_ ? launch.output<std::int64_t>(2) : nullptr;
        std::int64_t at = range.begin;
#pragma GCC unroll 4
        for (; next < end; ++at) {
            const T element = row[at];
            const std::int64_t place = std::exchange(next, next + flags[at]);
            values[place] = element;
            if (starts != nullptr) starts[place] = at;
            if (inverse != nullptr) inverse[at] = next - 1;
        }
        if (inverse != nullptr) std::fill(inverse + at, inverse + range.end, next - 1);
    }

    std::int64_t length_;
    std::int64_t count_;
    bool has_inverse_;
    bool has_lengths_;
    int threads_;
};

}  // namespace

std::unique_ptr<Plan> prepare_runs(const Problem& problem) {
    if (!all_given_operands(problem, std::mem_fn(&TensorInfo::is_contiguous))) return nullptr;
    return prepare_by_size<RunsPlan>(problem);
}

}  // namespace tenon::onednn
