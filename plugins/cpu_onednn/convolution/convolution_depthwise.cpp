// Depthwise convolution and its two gradients, for any window, stride, padding and dilation. The image that a pass goes
// through, the result or for the input's gradient the input, is cut into *runs* of pixels that meet the same taps. So
// borders and the phases of a stride need no test in the inner loops. Threads share the runs.
#include <tenon/plugin/loop.hpp>

#include "depthwise_runs.hpp"
#include "runtime/kernels.hpp"
#include "runtime/thread_sums.hpp"
#include "simd/block_copy.hpp"

namespace tenon::onednn {
namespace {

/// A run within one image, or a factor of one along some axes.
struct Span {
    std::int64_t start = 0;
    std::int64_t count = 1;
    std::vector<WindowTap> taps;
};

/// One spatial axis. Steps are in elements.
struct WindowAxis {
    std::int64_t own_size, other_size, window, stride, padding, dilation;
    std::int64_t own_step, other_step, weight_step;
    bool is_transposed;

    std::vector<WindowTap> taps_at(std::int64_t position) const {
        std::vector<WindowTap> taps;
        for (std::int64_t tap = 0; tap < window; ++tap) {
            const std::int64_t shift = tap * dilation - padding;
            if (is_transposed && (position - shift) % stride != 0) continue;
            const std::int64_t other = is_transposed ? (position - shift) / stride : position * stride + shift;
            if (other >= 0 && other < other_size) taps.push_back({tap * weight_step, other * other_step});
        }
        return taps;
    }

    /// The positions from one pixel of a run to the next.
    std::int64_t period() const { return is_transposed ? stride : 1; }

    std::vector<Span> spans(std::int64_t longest) const {
        std::vector<Span> all;
        std::vector<std::size_t> latest(std::min(period(), own_size));
        for (std::int64_t position = 0; position < own_size; ++position) {
            std::vector<WindowTap> taps = taps_at(position);
            std::size_t& last = latest[position % period()];
            if (position >= period() && all[last].count < longest &&
                std::ranges::equal(taps, all[last].taps, {}, &WindowTap::weights, &WindowTap::weights)) {
                ++all[last].count;
                continue;
            }
            last = all.size();
            all.push_back({position * own_step, 1, std::move(taps)});
        }
        return all;
    }
};

/// Writes the taps of the outer product of two spans, and returns their end.
template <class Out>
Out combine(const Span& outer, const Span& inner, Out out) {
    for (const WindowTap& first : outer.taps) {
        for (const WindowTap& second : inner.taps)
            *out++ = {first.weights + second.weights, first.pixel + second.pixel};
    }
    return out;
}

class DepthwisePlan : public Plan {
protected:
    DepthwisePlan(const Problem& problem, const TensorInfo& own, const TensorInfo& other, const TensorInfo& weight,
                  bool is_transposed)
        : channels_(own.shape[1]),
          window_(weight.numel() / channels_),
          threads_(threads_for(static_cast<double>(own.numel() * (window_ + 8)), problem.thread_count())),
          images_(own.shape[0]),
          own_size_(own.numel() / images_),
          other_size_(other.numel() / images_) {
        std::int64_t own_step = own_size_, other_step = other_size_, weight_step = weight.numel();
        for (int at = 2; at < own.rank(); ++at) {
            own_step /= own.shape[at];
            other_step /= other.shape[at];
            weight_step /= weight.shape[at];
            const auto attribute = [&](const char* name) { return problem.integers(name)[at - 2]; };
            const WindowAxis axis{own.shape[at],        other.shape[at],       weight.shape[at], attribute("stride"),
                                  attribute("padding"), attribute("dilation"), own_step,         other_step,
                                  weight_step,          is_transposed};
            at + 1 < own.rank() ? add_outer(axis) : set_inner(axis);
        }
    }

    /// The weights as `[taps, channels]`, or each thread's sums, come after each thread's list of taps.
    std::size_t lists_size() const { return threads_ * list_length() * sizeof(WindowTap); }

    /// Calls `visit(run, offset of its first pixel)` for a thread's runs.
    template <class Visit>
    void for_each_run(const Launch& launch, const float* own, const float* other, int part, const Visit& visit) const {
        WindowTap* const taps = launch.workspace<WindowTap>() + part * list_length();
        const Range mine = share(images_ * std::ssize(lines_) * std::ssize(spans_), part, threads_);
        for (std::int64_t line = mine.begin / std::ssize(spans_); line * std::ssize(spans_) < mine.end; ++line) {
            const std::int64_t image = line / std::ssize(lines_), first = line * std::ssize(spans_);
            const Span& outer = lines_[line % std::ssize(lines_)];
            ImageCursors ahead = cursors_from(own + image * own_size_, other + image * other_size_, outer,
                                              spans_[std::max(mine.begin, first) - first]);
            for (std::int64_t at = std::max(mine.begin, first); at < std::min(mine.end, first + std::ssize(spans_));
                 ++at) {
                const Span& inner = spans_[at - first];
                visit(DepthwiseRun{channels_,
                                   inner.count,
                                   own_step_,
                                   other_step_,
                                   other + image * other_size_,
                                   {taps, combine(outer, inner, taps)},
                                   &ahead},
                      image * own_size_ + outer.start + inner.start);
            }
        }
    }

    const DepthwiseLoops loops_ = depthwise_loops();
    const CopyBlock copy_ = block_copier(sizeof(float));
    const std::int64_t channels_;
    const std::int64_t window_;
    const int threads_;

private:
    std::int64_t list_length() const { return round_up(window_, 8); }

    /// They lead by a line of the image, unless that is very long.
    ImageCursors cursors_from(const float* own, const float* other, const Span& outer, const Span& inner) const {
        static constexpr std::int64_t longest_lead = 16 << 10, line = 64;
        const auto furthest = [](const Span& span) {
            return span.taps.empty() ? 0 : std::max(span.taps.front().pixel, span.taps.back().pixel);
        };
        const auto address = [](const float* image, std::int64_t offset, std::int64_t lead) {
            return reinterpret_cast<std::uintptr_t>(image) + (offset + std::min(lead, longest_lead)) * sizeof(float);
        };
        return {address(own, outer.start + inner.start, own_size_ / std::ssize(lines_)),
                address(other, furthest(outer) + furthest(inner), other_line_),
                static_cast<std::uintptr_t>(std::min(divide_up(line * other_size_, own_size_), 8 * line))};
    }

    void add_outer(const WindowAxis& axis) {
        const std::vector<Span> positions = axis.spans(1);
        std::vector<Span> lines;
        for (const Span& outer : lines_) {
            for (const Span& inner : positions)
                combine(outer, inner, std::back_inserter(lines.emplace_back(Span{outer.start + inner.start}).taps));
        }
        lines_ = std::move(lines);
    }

    void set_inner(const WindowAxis& axis) {
        constexpr std::int64_t longest_run = 128;
        spans_ = axis.spans(longest_run);
        other_line_ = axis.other_size * channels_;
        own_step_ = axis.period() * channels_;
        other_step_ = axis.stride / axis.period() * channels_;
    }

    std::int64_t images_;
    std::int64_t own_size_;
    std::int64_t other_size_;
    /// Over all spatial axes but the last, and along that.
    std::vector<Span> lines_{Span{0, 1, {WindowTap{0, 0}}}};
    std::vector<Span> spans_;
    std::int64_t own_step_ = 0;
    std::int64_t other_step_ = 0;
    std::int64_t other_line_ = 0;
};

/// The convolution itself, or its input's gradient.
class ImagePlan : public DepthwisePlan {
public:
    ImagePlan(const Problem& problem, bool is_transposed)
        : DepthwisePlan(problem, problem.output(0), problem.input(0), problem.input(1), is_transposed),
          has_bias_(problem.has_input(2)) {}

    std::size_t workspace_size() const override { return lists_size() + window_ * channels_ * sizeof(float); }

    void run(const Launch& launch) const override {
        auto* const weights = reinterpret_cast<float*>(launch.workspace() + lists_size());
        copy_(weights, {channels_, 1}, launch.input(1), {1, window_}, window_, channels_);
        const float* const bias = has_bias_ ? launch.input<float>(2) : nullptr;
        parallel(threads_, [&](int part) {
            for_each_run(launch, launch.output<float>(0), launch.input<float>(0), part,
                         [&](const DepthwiseRun& run, std::int64_t offset) {
                             loops_.convolve(run, weights, bias, launch.output<float>(0) + offset);
                         });
        });
    }

private:
    bool has_bias_;
};

/// Each thread sums in f32 over some hundred pixels, and in f64 from there.
class WeightPlan : public DepthwisePlan {
public:
    explicit WeightPlan(const Problem& problem)
        : DepthwisePlan(problem, problem.input(0), problem.input(1), problem.output(0), false),
          room_(round_up(window_ * channels_, 32)) {}

    std::size_t workspace_size() const override {
        return lists_size() + threads_ * room_ * (sizeof(double) + sizeof(float));
    }

    void run(const Launch& launch) const override {
        auto* const totals = reinterpret_cast<double*>(launch.workspace() + lists_size());
        auto* const partials = reinterpret_cast<float*>(totals + threads_ * room_);
        parallel(threads_, [&](int part) { add_up(launch, part, partials + part * room_, totals + part * room_); });
        add_thread_sums(totals, room_, window_ * channels_, threads_,
                        [&](std::int64_t at, double total) { partials[at] = static_cast<float>(total); });
        copy_(launch.output(0), {window_, 1}, partials, {1, channels_}, channels_, window_);
    }

private:
    void add_up(const Launch& launch, int part, float* partial, double* totals) const {
        constexpr std::int64_t few_pixels = 256;
        const std::int64_t count = room_;
        const auto flush = [&] {
#pragma omp simd
            for (std::int64_t at = 0; at < count; ++at) totals[at] += partial[at];
            std::fill_n(partial, count, 0.0F);
        };
        std::fill_n(partial, count, 0.0F);
        std::fill_n(totals, count, 0.0);
        std::int64_t pixels = 0;
        for_each_run(launch, launch.input<float>(0), launch.input<float>(1), part,
                     [&](const DepthwiseRun& run, std::int64_t offset) {
                         loops_.correlate(run, launch.input<float>(0) + offset, partial);
                         pixels += run.count;
                         if (pixels < few_pixels) return;
                         flush();
                         pixels = 0;
                     });
        flush();
    }

    std::int64_t room_;
};

}  // namespace

std::unique_ptr<Plan> prepare_depthwise(const Problem& problem) {
    const bool gives_weight = problem.op() == "convolution_backward_weight";
    const TensorInfo first = problem.input(0);
    const TensorInfo second = gives_weight ? problem.input(1) : problem.output(0);
    const TensorInfo weight = gives_weight ? problem.output(0) : problem.input(1);
    const std::int64_t groups = problem.integer("groups");
    if (groups < 4 || first.shape[1] != groups || second.shape[1] != groups || !first.is_channels_last() ||
        !second.is_channels_last() || !weight.is_contiguous() ||
        (problem.has_input(2) && !problem.input(2).is_contiguous()))
        return nullptr;
    if (gives_weight) return prepare_as<WeightPlan>(problem);
    return std::make_unique<ImagePlan>(problem, problem.op() == "convolution_backward_data");
}

}  // namespace tenon::onednn
