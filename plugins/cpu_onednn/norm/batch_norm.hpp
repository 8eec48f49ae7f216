// Batch norm of channels-last f32 or bf16 and its gradient, whole or in the passes that a region interleaves with other
// steps.
#pragma once

#include <tenon/plugin/kernel.hpp>

#include "channel_passes.hpp"
#include "runtime/thread_sums.hpp"

namespace tenon::onednn {

/// Several pixels form a *row*, with the channels' constants repeated along it, so any channel count fills the vectors.
/// The workspace has row-long arrays: four of constants, and two of sums for each thread.
class ChannelPlan : public plugin::Plan {
public:
    static bool takes(const plugin::Problem& problem);

    ChannelPlan(const plugin::TensorInfo& image, int thread_count);

    std::size_t workspace_size() const override { return (constant_count + 2 * threads_) * array_bytes(); }

    int threads() const { return threads_; }
    Range pixels_of(int part) const { return share(pixels_, part, threads_, width_ / channels_); }

    /// Each thread does so before it adds to its sums.
    void clear_sums(const plugin::Launch& launch, int part) const;

    /// How many pixels suit one call of a pass, if the next step is to find them in L2. Fewer would be streams too
    /// short for the processor to follow.
    std::int64_t chunk_pixels() const { return round_up(divide_up(16 << 10, width_), 4) * width_ / channels_; }

protected:
    static constexpr int constant_count = 4;

    struct Sums {
        double first = 0;
        double second = 0;
    };

    template <class T>
    T* array(const plugin::Launch& launch, int index) const {
        return reinterpret_cast<T*>(launch.workspace() + index * array_bytes());
    }

    template <class T>
    void set_constant(T* constants, std::int64_t channel, double value) const {
        for (std::int64_t at = channel; at < width_; at += channels_) constants[at] = static_cast<T>(value);
    }

    double* sums(const plugin::Launch& launch, int part, int which) const {
        return array<double>(launch, constant_count + 2 * part + which);
    }

    /// Calls `visit(piece)` for pieces of a thread's pixels from the last to the first. The kernel before has left the
    /// last in the cache, and the next pass then finds the first there.
    template <class Visit>
    void for_each_piece_backwards(Range pixels, std::int64_t elements_each, const Visit& visit) const {
        const std::int64_t length = round_up(divide_up(256 << 10, elements_each), 16);
        for (std::int64_t index = divide_up(pixels.size(), length) - 1; index >= 0; --index)
            visit(Range{pixels.begin + index * length, std::min(pixels.end, pixels.begin + (index + 1) * length)});
    }

    template <class Visit>
    void for_each_channel(const Visit& visit) const {
        share_columns_of_sums(channels_, threads_, [&](Range channels) {
            for (std::int64_t channel = channels.begin; channel < channels.end; ++channel) visit(channel);
        });
    }

    std::int64_t offset_of(Range pixels) const {
        return pixels.begin * channels_ * static_cast<std::int64_t>(size_of(dtype_));
    }

    Sums sums_of(const plugin::Launch& launch, std::int64_t channel) const;
    Rows rows_of(Range pixels) const { return {pixels.size() * channels_, width_}; }

    const DType dtype_;
    const ChannelPasses passes_ = channel_passes(dtype_);
    const std::int64_t channels_;
    const std::int64_t pixels_;

private:
    std::size_t array_bytes() const { return round_up(width_, 16) * sizeof(double); }

    const std::int64_t width_;
    const int threads_;
};

class NormPlan : public ChannelPlan {
public:
    explicit NormPlan(const plugin::Problem& problem);

    void run(const plugin::Launch& launch) const override;

    /// The first pass, on all threads. It writes every output but y.
    void measure(const plugin::Launch& launch) const;
    void normalize(const plugin::Launch& launch, Range pixels) const;

private:
    /// Returns the mean and rstd before they are rounded.
    std::pair<double, double> write_statistics(const plugin::Launch& launch, std::int64_t channel, double center) const;

    double eps_;
    double momentum_;
    bool tracks_[2];
};

class NormGradientPlan : public ChannelPlan {
public:
    explicit NormGradientPlan(const plugin::Problem& problem) : ChannelPlan(problem.input(1), problem.thread_count()) {}

    void run(const plugin::Launch& launch) const override;

    /// After `start`, the threads `add` each pixel once. `finish` is the second pass, and x's gradient may replace
    /// grad.
    void start(const plugin::Launch& launch) const;
    void add(const plugin::Launch& launch, int part, Range pixels) const;
    void finish(const plugin::Launch& launch) const;

protected:
    /// The two halves of `finish`. The first writes the other gradients and the constants of the second.
    void conclude(const plugin::Launch& launch) const;
    void write_input_gradient(const plugin::Launch& launch, const void* grad) const;
};

}  // namespace tenon::onednn
