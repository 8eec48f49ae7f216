// `scan`, with floats added in f64. Along the innermost axis it is bound by the latency of that addition, which four
// elements share. Along any other, neighbouring lines advance together.
#include <tenon/plugin/element.hpp>

#include "runtime/cursor.hpp"
#include "runtime/kernels.hpp"
#include "runtime/threads.hpp"

namespace tenon::onednn {
namespace {

constexpr std::int64_t most_neighbours = 512;

template <class T>
class ScanPlan : public Plan {
public:
    explicit ScanPlan(const Problem& problem) {
        const std::int64_t axis = problem.integer("axis");
        const TensorInfo input = problem.input(0);
        const Loop all{input.shape, {input.strides, problem.output(0).strides}};
        length_ = input.shape[axis];
        groups_ = all.without({axis}).ordered_by(1).coalesced();
        for (int operand = 0; operand < 2; ++operand) {
            along_[operand] = all.strides[operand][axis];
            across_[operand] = groups_.strides[operand].back();
        }
        threads_ = threads_for(3.0 * sizeof(T) * static_cast<double>(input.numel()), problem.thread_count());
        lines_ = groups_.shape.back();
        if (lines_ > 1 && across_[1] < along_[1])
            width_ = std::min(most_neighbours, round_up(divide_up(lines_, threads_), 16));
        tile_axis(groups_, groups_.rank() - 1, width_);
    }

    void run(const Launch& launch) const override {
        parallel(threads_, [&](int part) {
            const Range range = share(groups_.count(), part, threads_);
            Cursor<2> cursor(groups_, range.begin);
            for (std::int64_t left = range.size(); left > 0; --left, cursor.advance()) {
                const T* from = launch.input<T>(0) + cursor.offset(0);
                T* to = launch.output<T>(0) + cursor.offset(1);
                width_ == 1 ? scan_line(from, to)
                            : scan_neighbours(from, to, std::min(width_, lines_ - cursor.inner_coordinate(0) * width_));
            }
        });
    }

private:
    using Total = std::conditional_t<std::is_integral_v<T>, T, double>;

    void scan_line(const T* from, T* to) const {
        const std::int64_t from_step = along_[0], to_step = along_[1], length = length_;
        Total total = 0;
        std::int64_t at = 0;
        // In f64, a partial sum of four could overflow where the running one does not.
        for (; !std::is_same_v<T, double> && at + 4 <= length; at += 4) {
            Total partial = convert<Total>(from[at * from_step]);
#pragma GCC unroll 3
            for (std::int64_t next = at + 1; next < at + 4; ++next) {
                to[(next - 1) * to_step] = convert<T>(total + partial);
                partial += convert<Total>(from[next * from_step]);
            }
            total += partial;
            to[(at + 3) * to_step] = convert<T>(total);
        }
        for (; at < length; ++at) {
            total += convert<Total>(from[at * from_step]);
            to[at * to_step] = convert<T>(total);
        }
    }

    void scan_neighbours(const T* from, T* to, std::int64_t count) const {
        Total totals[most_neighbours];
        std::fill_n(totals, count, 0);
        const auto advance = [&](std::int64_t from_step, std::int64_t to_step) {
#pragma omp simd
            for (std::int64_t line = 0; line < count; ++line) {
                totals[line] += convert<Total>(from[line * from_step]);
                to[line * to_step] = convert<T>(totals[line]);
            }
        };
        for (std::int64_t at = 0; at < length_; ++at, from += along_[0], to += along_[1])
            across_[0] == 1 && across_[1] == 1 ? advance(1, 1) : advance(across_[0], across_[1]);
    }

    /// Over the input and the output. A group is `width_` of the `lines_` along the innermost other axis.
    Loop groups_;
    std::int64_t lines_;
    std::int64_t width_ = 1;

    std::int64_t length_;
    std::int64_t along_[2];
    std::int64_t across_[2];
    int threads_;
};

}  // namespace

std::unique_ptr<Plan> prepare_scan(const Problem& problem) {
    switch (problem.input(0).dtype) {
        case DType::f32: return prepare_as<ScanPlan<float>>(problem);
        case DType::f64: return prepare_as<ScanPlan<double>>(problem);
        case DType::bf16: return prepare_as<ScanPlan<BFloat16>>(problem);
        case DType::f16: return prepare_as<ScanPlan<Float16>>(problem);
        default: return prepare_as<ScanPlan<std::uint64_t>>(problem);
    }
}

}  // namespace tenon::onednn
