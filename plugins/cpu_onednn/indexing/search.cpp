// `searchsorted`. One binary search waits for each load in turn, so several advance together, without a branch.
#include <tenon/plugin/element.hpp>

#include <cmath>

#include "runtime/cursor.hpp"
#include "runtime/kernels.hpp"
#include "runtime/threads.hpp"

namespace tenon::onednn {
namespace {

constexpr std::int64_t together = 16;

template <class T, bool is_right>
class SearchPlan : public Plan {
public:
    explicit SearchPlan(const Problem& problem) {
        const TensorInfo sorted = problem.input(0), values = problem.input(1);
        groups_ = {values.shape, {sorted.strides, values.strides, problem.output(0).strides}};
        for (int operand = 0; operand < 3; ++operand) steps_[operand] = groups_.strides[operand].back();
        groups_.strides[0].back() = 0;
        size_ = sorted.shape.back();
        count_ = values.shape.back();
        tile_axis(groups_, groups_.rank() - 1, together);
        const double probes = static_cast<double>(values.numel()) * std::bit_width<std::uint64_t>(size_);
        threads_ = threads_for(16 * probes, problem.thread_count());
    }

    void run(const Launch& launch) const override {
        parallel(threads_, [&](int part) {
            const Range range = share(groups_.count(), part, threads_);
            Cursor<3> cursor(groups_, range.begin);
            for (std::int64_t left = range.size(); left > 0; --left, cursor.advance()) {
                search(launch.input<T>(0) + cursor.offset(0), launch.input<T>(1) + cursor.offset(1),
                       launch.output<std::int64_t>(0) + cursor.offset(2),
                       std::min(together, count_ - cursor.inner_coordinate(0) * together));
            }
        });
    }

private:
    static bool is_passed(T probe, T target) {
        return is_right ? (probe <= target) | std::isnan(target) : !((probe >= target) | std::isnan(probe));
    }

    void search(const T* row, const T* values, std::int64_t* places, std::int64_t count) const {
        const std::int64_t size = size_, row_step = steps_[0];
        std::int64_t found[together] = {};
        T targets[together];
        for (std::int64_t at = 0; at < count; ++at) targets[at] = values[at * steps_[1]];
        for (auto step = static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(size)); step > 0; step /= 2) {
            for (std::int64_t at = 0; at < count; ++at) {
                const T probe = row[(std::min(found[at] + step, size) - 1) * row_step];
                found[at] += step & -std::int64_t{is_passed(probe, targets[at])};
            }
        }
        for (std::int64_t at = 0; at < count; ++at) places[at * steps_[2]] = std::min(found[at], size);
    }

    /// Over the sorted rows, the values and the places. A group is `together` of the `count_` values of a row.
    Loop groups_;
    std::int64_t steps_[3];
    std::int64_t size_;
    std::int64_t count_;
    int threads_;
};

}  // namespace

std::unique_ptr<Plan> prepare_search(const Problem& problem) {
    return visit_computed(problem.input(0).dtype, [&]<class T>(T) {
        return problem.integer("right") != 0 ? prepare_as<SearchPlan<T, true>>(problem)
                                             : prepare_as<SearchPlan<T, false>>(problem);
    });
}

}  // namespace tenon::onednn
