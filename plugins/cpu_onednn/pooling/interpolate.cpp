// Resizing and adaptive pooling of channels-last f32, and their gradients, in one pass over memory. All are gathers by
// tables of taps, and a gradient's are the transposed ones. Threads share the output's lines: each is blended from the
// source's lines into the workspace, and from there along its width.
#include "blend.hpp"
#include "runtime/kernels.hpp"
#include "runtime/threads.hpp"

namespace tenon::onednn {
namespace {

/// For each pixel of the target along an axis, the source's that it reads.
using TapLists = std::vector<std::vector<Tap>>;

TapLists interpolating(const Problem& problem, int axis, std::int64_t inputs, std::int64_t outputs) {
    const auto value = [&](const char* name) { return problem.integers(name).at(axis); };
    const std::int64_t start = value("start"), step = value("step"), divisor = value("divisor");
    const bool is_nearest = problem.text("mode") == "nearest";
    const auto tap = [&](std::int64_t input, float weight) { return Tap{std::min(input, inputs - 1), weight}; };
    TapLists lists;
    for (std::int64_t output = 0; output < outputs; ++output) {
        const std::int64_t place = std::max<std::int64_t>(start + output * step, 0);
        if (inputs == outputs) {
            lists.push_back({tap(output, 1)});
        } else if (is_nearest) {
            lists.push_back({tap(static_cast<std::int64_t>(static_cast<float>(place)) / divisor, 1)});
        } else {
            const float upper = static_cast<float>(place % divisor) / static_cast<float>(divisor);
            lists.push_back({tap(place / divisor, 1 - upper), tap(place / divisor + 1, upper)});
        }
    }
    return lists;
}

TapLists averaging(std::int64_t inputs, std::int64_t outputs) {
    TapLists lists(outputs);
    for (std::int64_t output = 0; output < outputs; ++output) {
        const Range window{output * inputs / outputs, divide_up((output + 1) * inputs, outputs)};
        for (std::int64_t input = window.begin; input < window.end; ++input)
            lists[output].push_back({input, 1 / static_cast<float>(window.size())});
    }
    return lists;
}

TapLists transposed(const TapLists& lists, std::int64_t inputs) {
    TapLists readers(inputs);
    for (std::int64_t output = 0; output < std::ssize(lists); ++output) {
        for (const Tap& tap : lists[output]) readers[tap.offset].push_back({output, tap.weight});
    }
    return readers;
}

TapLists taps_along(const Problem& problem, int axis) {
    const bool is_backward = problem.op().ends_with("backward");
    const std::int64_t inputs = (is_backward ? problem.output(0) : problem.input(0)).shape[axis];
    const std::int64_t outputs = (is_backward ? problem.input(0) : problem.output(0)).shape[axis];
    const TapLists lists = problem.op().starts_with("interpolate") ? interpolating(problem, axis - 2, inputs, outputs)
                                                                   : averaging(inputs, outputs);
    return is_backward ? transposed(lists, inputs) : lists;
}

/// The taps of two axes as those of one, where the source's inner axis has `inner_size` pixels.
TapLists merged(const TapLists& outer, const TapLists& inner, std::int64_t inner_size) {
    TapLists lists;
    for (const std::vector<Tap>& outer_taps : outer) {
        for (const std::vector<Tap>& inner_taps : inner) {
            std::vector<Tap>& taps = lists.emplace_back();
            for (const Tap& a : outer_taps) {
                for (const Tap& b : inner_taps) taps.push_back({a.offset * inner_size + b.offset, a.weight * b.weight});
            }
        }
    }
    return lists;
}

/// Tap lists as `Blend` takes them.
struct TapTable {
    TapTable() = default;

    TapTable(const TapLists& lists, std::int64_t run_length) {
        for (const std::vector<Tap>& list : lists) {
            for (const Tap& tap : list) taps.push_back({tap.offset * run_length, tap.weight});
            starts.push_back(std::ssize(taps));
        }
    }

    std::int64_t size() const { return std::ssize(starts) - 1; }

    std::vector<Tap> taps;
    Dims starts{0};
};

class InterpolatePlan : public Plan {
public:
    explicit InterpolatePlan(const Problem& problem) {
        const TensorInfo source = problem.input(0), target = problem.output(0);
        TapLists lines{{Tap{0, 1}}};
        for (int axis = 2; axis < source.rank() - 1; ++axis)
            lines = merged(lines, taps_along(problem, axis), source.shape[axis]);
        images_ = source.shape[0];
        channels_ = source.shape[1];
        source_image_ = source.numel() / images_;
        source_line_ = source.shape.back() * channels_;
        lines_ = {lines, source_line_};
        pixels_ = {taps_along(problem, source.rank() - 1), channels_};
        threads_ = threads_for(8.0 * static_cast<double>(source.numel() + target.numel()), problem.thread_count());
    }

    std::size_t workspace_size() const override { return threads_ * round_up(source_line_, 16) * sizeof(float); }

    void run(const Launch& launch) const override {
        parallel(threads_, [&](int part) {
            float* blended = launch.workspace<float>() + part * round_up(source_line_, 16);
            const Range lines = share(images_ * lines_.size(), part, threads_);
            for (std::int64_t line = lines.begin; line < lines.end; ++line) {
                blend_(launch.input<float>(0) + line / lines_.size() * source_image_, lines_.taps.data(),
                       &lines_.starts[line % lines_.size()], 1, source_line_, blended);
                blend_(blended, pixels_.taps.data(), pixels_.starts.data(), pixels_.size(), channels_,
                       launch.output<float>(0) + line * pixels_.size() * channels_);
            }
        });
    }

private:
    Blend blend_ = blend_function();
    std::int64_t images_;
    std::int64_t channels_;
    std::int64_t source_image_;
    std::int64_t source_line_;
    TapTable lines_;
    TapTable pixels_;
    int threads_;
};

/// Plans are cached by the thousand, so their tables have to stay small.
bool has_short_tables(const TensorInfo& image) {
    constexpr std::int64_t longest = 1 << 15;
    const std::int64_t pixels = image.numel() / (image.shape[0] * image.shape[1]);
    return image.shape.back() <= longest && pixels / image.shape.back() <= longest;
}

}  // namespace

std::unique_ptr<Plan> prepare_interpolate(const Problem& problem) {
    const auto suits = [](const TensorInfo& image) { return image.is_channels_last() && has_short_tables(image); };
    return std::ranges::all_of(problem.operands(), suits) ? prepare_as<InterpolatePlan>(problem) : nullptr;
}

std::unique_ptr<Plan> prepare_adaptive_pool(const Problem& problem) {
    // Taps are added one after another, which in a long window loses more than `reduce` does.
    constexpr std::int64_t longest_window = 128;
    const Dims source = problem.input(0).shape, target = problem.output(0).shape;
    for (std::size_t axis = 2; axis < source.size(); ++axis) {
        if (source[axis] > longest_window * target[axis]) return nullptr;
    }
    return prepare_interpolate(problem);
}

}  // namespace tenon::onednn
