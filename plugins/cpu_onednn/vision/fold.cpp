// `fold` in f32, bound by memory. Threads share the planes, each of which stays in the cache while the window's
// positions add their rows to it.
#include <tenon/plugin/loop.hpp>

#include "runtime/kernels.hpp"
#include "runtime/threads.hpp"

namespace tenon::onednn {
namespace {

struct FoldAxis {
    FoldAxis(const Problem& problem, int axis)
        : size(problem.output(0).shape[2 + axis]), stride(problem.integers("stride")[axis]) {
        const std::int64_t window = problem.integers("window")[axis], padding = problem.integers("padding")[axis],
                           dilation = problem.integers("dilation")[axis];
        positions = (size + 2 * padding - (window - 1) * dilation - 1) / stride + 1;
        for (std::int64_t tap = 0; tap < window; ++tap) {
            const std::int64_t start = tap * dilation - padding;
            const auto first_from = [&](std::int64_t pixel) {
                return std::min(divide_up(std::max<std::int64_t>(pixel - start, 0), stride), positions);
            };
            taps.push_back({start, {first_from(0), first_from(size)}});
        }
    }

    /// One place within the window: its pixel in the first window, and the windows in which it is inside the image.
    struct Tap {
        std::int64_t start;
        Range inside;
    };

    std::int64_t size;
    std::int64_t stride;
    std::int64_t positions;
    std::vector<Tap> taps;
};

void add_line(float* __restrict to, std::int64_t to_step, const float* __restrict from, std::int64_t from_step,
              std::int64_t count) {
    if (to_step == 1 && from_step == 1) {
#pragma omp simd
        for (std::int64_t at = 0; at < count; ++at) to[at] += from[at];
    } else {
        for (std::int64_t at = 0; at < count; ++at) to[at * to_step] += from[at * from_step];
    }
}

class FoldPlan : public Plan {
public:
    explicit FoldPlan(const Problem& problem) : down_(problem, 0), across_(problem, 1) {
        const TensorInfo columns = problem.input(0), image = problem.output(0);
        tap_step_ = columns.strides[1];
        window_step_ = columns.strides[2];
        planes_ = {{image.shape[0], image.shape[1]},
                   {{columns.strides[0], tap_step_ * (columns.shape[1] / image.shape[1])}}};
        threads_ = threads_for(12.0 * static_cast<double>(columns.numel() + image.numel()), problem.thread_count());
    }

    void run(const Launch& launch) const override {
        parallel(threads_, [&](int part) {
            const Range mine = share(planes_.count(), part, threads_);
            for (std::int64_t plane = mine.begin; plane < mine.end; ++plane)
                fold_plane(launch.input<float>(0) + planes_.offset(0, plane),
                           launch.output<float>(0) + plane * down_.size * across_.size);
        });
    }

private:
    void fold_plane(const float* columns, float* plane) const {
        std::fill_n(plane, down_.size * across_.size, 0.0F);
        std::int64_t tap = 0;
        for (const auto& [top, rows] : down_.taps) {
            for (const auto& [left, windows] : across_.taps) {
                const float* const line = columns + tap++ * tap_step_;
                for (std::int64_t row = rows.begin; row < rows.end && windows.size() > 0; ++row) {
                    add_line(
                        plane + ((top + row * down_.stride) * across_.size + left + windows.begin * across_.stride),
                        across_.stride, line + (row * across_.positions + windows.begin) * window_step_, window_step_,
                        windows.size());
                }
            }
        }
    }

    FoldAxis down_;
    FoldAxis across_;
    /// The input's strides along its rows and its columns.
    std::int64_t tap_step_;
    std::int64_t window_step_;
    Loop planes_;
    int threads_;
};

}  // namespace

std::unique_ptr<Plan> prepare_fold(const Problem& problem) {
    return problem.output(0).is_contiguous() ? prepare_as<FoldPlan>(problem) : nullptr;
}

}  // namespace tenon::onednn
