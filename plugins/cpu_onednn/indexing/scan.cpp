// `scan`, `running_product` and `carry_back`, with floats carried in f64, and `running_extreme`. Along the innermost
// axis they are bound by the latency of a step, which in `scan` four elements share. Along any other, or a short one,
// neighbouring lines advance together.
#include <tenon/plugin/element.hpp>

#include <array>
#include <cmath>

#include "runtime/cursor.hpp"
#include "runtime/kernels.hpp"
#include "runtime/threads.hpp"

namespace tenon::onednn {
namespace {

constexpr std::int64_t most_neighbours = 512;
constexpr std::int64_t short_line = 12;
constexpr std::int64_t few_lines = 5;

/// The lines along a problem's axis, in groups of neighbours that the threads share.
template <int operands>
class Lines {
public:
    /// An offset or a step for each input and output.
    using Offsets = std::array<std::int64_t, operands>;

    explicit Lines(const Problem& problem, bool is_backwards = false) {
        const std::int64_t axis = problem.integer("axis");
        Loop all{problem.input(0).shape, {}};
        double bytes = 0;
        for (const TensorInfo& tensor : problem.operands()) {
            all.strides.push_back(tensor.strides);
            bytes += 1.5 * static_cast<double>(tensor.numel() * size_of(tensor.dtype));
        }
        length_ = all.shape[axis];
        groups_ = all.without({axis}).ordered_by(operands - 1).coalesced();
        threads_ = threads_for(bytes, problem.thread_count());
        count_ = groups_.shape.back();
        const bool are_innermost = groups_.strides.back().back() > all.strides.back()[axis];
        if (count_ > 1 && (!are_innermost || length_ < short_line))
            width_ = std::min(are_innermost ? 64 : most_neighbours, round_up(divide_up(count_, threads_), 16));
        for (int operand = 0; operand < operands; ++operand) {
            along_[operand] = is_backwards ? -all.strides[operand][axis] : all.strides[operand][axis];
            origin_[operand] = is_backwards ? (length_ - 1) * all.strides[operand][axis] : 0;
            across_[operand] = groups_.strides[operand].back();
        }
        tile_axis(groups_, groups_.rank() - 1, width_);
    }

    std::int64_t length() const { return length_; }
    const Offsets& along() const { return along_; }

    /// Calls `visit(offsets of the first element, number of lines)` for each group.
    template <class Visit>
    void for_each_group(const Visit& visit) const {
        parallel(threads_, [&](int part) {
            const Range range = share(groups_.count(), part, threads_);
            Cursor<operands> cursor(groups_, range.begin);
            for (std::int64_t left = range.size(); left > 0; --left, cursor.advance()) {
                Offsets start;
                for (int operand = 0; operand < operands; ++operand)
                    start[operand] = origin_[operand] + cursor.offset(operand);
                visit(start, std::min(width_, count_ - cursor.inner_coordinate(0) * width_));
            }
        });
    }

    /// Does `state = step(state, position, offsets)` along each line of a group.
    template <class State, class Step>
    void walk(Offsets start, std::int64_t count, State initial, Step step) const {
        const Offsets along = along_, across = across_;
        const std::int64_t length = length_;
        Offsets dense;
        dense.fill(1);
        if (count == 1 && along == dense) {
#pragma GCC unroll 4
            for (std::int64_t at = 0; at < length; ++at) initial = step(initial, at, moved(start, dense, at));
            return;
        }
        // A few lines are quicker one after another, with their state in a register.
        if (count < few_lines) {
            for (std::int64_t line = 0; line < count; ++line, start = moved(start, across, 1)) {
                State state = initial;
                for (std::int64_t at = 0; at < length; ++at) state = step(state, at, moved(start, along, at));
            }
            return;
        }
        State states[most_neighbours];
        std::fill_n(states, count, initial);
        const bool is_dense = across == dense;
        for (std::int64_t at = 0; at < length; ++at, start = moved(start, along, 1)) {
            if (is_dense) {
#pragma omp simd
                for (std::int64_t line = 0; line < count; ++line)
                    states[line] = step(states[line], at, moved(start, dense, line));
            } else {
                for (std::int64_t line = 0; line < count; ++line)
                    states[line] = step(states[line], at, moved(start, across, line));
            }
        }
    }

private:
    static Offsets moved(Offsets offsets, const Offsets& steps, std::int64_t times) {
#pragma GCC unroll 3
        for (int operand = 0; operand < operands; ++operand) offsets[operand] += steps[operand] * times;
        return offsets;
    }

    /// A group is `width_` of the `count_` lines along the innermost other axis.
    Loop groups_;
    std::int64_t count_;
    std::int64_t width_ = 1;

    std::int64_t length_;
    Offsets origin_;
    Offsets along_;
    Offsets across_;
    int threads_;
};

template <class T>
class ScanPlan : public Plan {
public:
    explicit ScanPlan(const Problem& problem) : lines_(problem) {}

    void run(const Launch& launch) const override {
        const T* from = launch.input<T>(0);
        T* to = launch.output<T>(0);
        lines_.for_each_group([&](Lines<2>::Offsets start, std::int64_t count) {
            if (count == 1) return scan_line(from + start[0], to + start[1]);
            lines_.walk(start, count, Total{0}, [from, to](Total total, std::int64_t, Lines<2>::Offsets at) {
                total += convert<Total>(from[at[0]]);
                to[at[1]] = convert<T>(total);
                return total;
            });
        });
    }

private:
    using Total = std::conditional_t<std::is_integral_v<T>, T, double>;

    void scan_line(const T* from, T* to) const {
        const std::int64_t from_step = lines_.along()[0], to_step = lines_.along()[1], length = lines_.length();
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

    Lines<2> lines_;
};

template <class T>
class RunningProductPlan : public Plan {
public:
    explicit RunningProductPlan(const Problem& problem) : lines_(problem) {}

    void run(const Launch& launch) const override {
        const auto step = [from = launch.input<T>(0), to = launch.output<T>(0)](double product, std::int64_t,
                                                                                Lines<2>::Offsets at) {
            product *= from[at[0]];
            to[at[1]] = static_cast<T>(product);
            return product;
        };
        lines_.for_each_group(
            [&](Lines<2>::Offsets start, std::int64_t count) { lines_.walk(start, count, 1.0, step); });
    }

private:
    Lines<2> lines_;
};

template <class T>
class CarryBackPlan : public Plan {
public:
    explicit CarryBackPlan(const Problem& problem) : lines_(problem, true) {}

    void run(const Launch& launch) const override {
        const T *terms = launch.input<T>(0), *factors = launch.input<T>(1);
        const auto step = [terms, factors, to = launch.output<T>(0)](double sum, std::int64_t, Lines<3>::Offsets at) {
            const double carried = factors[at[1]] * sum;
            sum = terms[at[0]] + (sum == 0 ? 0 : carried);
            to[at[2]] = static_cast<T>(sum);
            return sum;
        };
        lines_.for_each_group(
            [&](Lines<3>::Offsets start, std::int64_t count) { lines_.walk(start, count, 0.0, step); });
    }

private:
    Lines<3> lines_;
};

template <class T>
std::unique_ptr<Plan> prepare_linear_scan_in(const Problem& problem) {
    return problem.op() == "carry_back" ? prepare_as<CarryBackPlan<T>>(problem)
                                        : prepare_as<RunningProductPlan<T>>(problem);
}

template <class T, bool is_max>
class RunningExtremePlan : public Plan {
public:
    explicit RunningExtremePlan(const Problem& problem) : lines_(problem) {}

    void run(const Launch& launch) const override {
        const T* from = launch.input<T>(0);
        T* values = launch.output<T>(0);
        auto* positions = launch.output<std::int64_t>(1);
        const auto step = [from, values, positions](Best best, std::int64_t position, Lines<3>::Offsets at) {
            const T next = from[at[0]];
            if ((is_max ? next >= best.value : next <= best.value) || std::isnan(next) || position == 0) [[unlikely]]
                best = {next, position};
            values[at[1]] = best.value;
            positions[at[2]] = best.position;
            return best;
        };
        lines_.for_each_group(
            [&](Lines<3>::Offsets start, std::int64_t count) { lines_.walk(start, count, Best{}, step); });
    }

private:
    struct Best {
        T value;
        std::int64_t position;
    };

    Lines<3> lines_;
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

std::unique_ptr<Plan> prepare_linear_scan(const Problem& problem) {
    return problem.input(0).dtype == DType::f32 ? prepare_linear_scan_in<float>(problem)
                                                : prepare_linear_scan_in<double>(problem);
}

std::unique_ptr<Plan> prepare_running_extreme(const Problem& problem) {
    return visit_computed(problem.input(0).dtype, [&]<class T>(T) {
        return problem.integer("largest") != 0 ? prepare_as<RunningExtremePlan<T, true>>(problem)
                                               : prepare_as<RunningExtremePlan<T, false>>(problem);
    });
}

}  // namespace tenon::onednn
