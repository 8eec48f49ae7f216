// Group norm of channels-last f32, bound by memory. Each sample gets batch norm's two passes, with the channels' sums
// merged over each group in between. Threads share the samples, so that the second pass finds one in the cache; where
// there are too few for that, they share each sample's pixels.
#include <cmath>

#include "norm_rows.hpp"
#include "runtime/kernels.hpp"
#include "runtime/operands.hpp"
#include "runtime/threads.hpp"

namespace tenon::onednn {
namespace {

/// The threads that work on one sample.
struct Team {
    int first;
    int size;
};

/// Several pixels form a row. Each thread has row-long arrays, and a team keeps its constants in those of its first.
class GroupPlan : public Plan {
public:
    std::size_t workspace_size() const override { return threads_ * array_count * array_bytes(); }

protected:
    enum { first_sums, second_sums, free_arrays, array_count = free_arrays + 7 };

    struct Sums {
        double first = 0;
        double second = 0;
    };

    GroupPlan(const Problem& problem, int x)
        : samples_(problem.input(x).shape[0]),
          channels_(problem.input(x).shape[1]),
          groups_(problem.integer("groups")),
          sample_size_(problem.input(x).numel() / samples_),
          width_(std::min(round_up(256, channels_), sample_size_)),
          threads_(threads_for(8.0 * static_cast<double>(samples_ * sample_size_), problem.thread_count())),
          weight_(problem, x + 1, channels_, 1),
          shares_samples_(samples_ % threads_ == 0 || samples_ >= 4 * threads_ ||
                          threads_for(8.0 * static_cast<double>(sample_size_), threads_) == 1) {}

    template <class Body>
    void for_each_sample(const Body& body) const {
        const int teams = shares_samples_ ? threads_ : 1;
        parallel(teams, [&](int team) {
            const Range samples = share(samples_, team, teams);
            for (std::int64_t sample = samples.begin; sample < samples.end; ++sample)
                body(sample, Team{team, threads_ / teams});
        });
    }

    /// Calls `pass(rows, offset, thread)` with each thread's part of a sample.
    template <class Pass>
    void for_each_part(std::int64_t sample, Team team, const Pass& pass) const {
        parallel(team.size, [&](int part) {
            const Range mine = share(sample_size_, part, team.size, width_);
            pass(Rows{mine.size(), width_}, sample * sample_size_ + mine.begin, team.first + part);
        });
    }

    template <class T>
    T* array(const Launch& launch, int thread, int index) const {
        return reinterpret_cast<T*>(launch.workspace() + (thread * array_count + index) * array_bytes());
    }

    double* zeroed(const Launch& launch, int thread, int index) const {
        return std::fill_n(array<double>(launch, thread, index), width_, 0.0) - width_;
    }

    /// Repeats the values of a row's first pixel for its others.
    template <class T>
    void repeat(T* constants) const {
        for (std::int64_t at = channels_; at < width_; at += channels_)
            std::copy_n(constants, channels_, constants + at);
    }

    /// Adds up the sums of a team's threads and of a row's pixels, which leaves one for each channel.
    const double* channel_sums(const Launch& launch, Team team, int index) const {
        auto* totals = array<double>(launch, team.first, index);
        for (int thread = team.first; thread < team.first + team.size; ++thread) {
            for (std::int64_t at = thread == team.first ? channels_ : 0; at < width_; at += channels_) {
                const double* terms = array<double>(launch, thread, index) + at;
#pragma omp simd
                for (std::int64_t channel = 0; channel < channels_; ++channel) totals[channel] += terms[channel];
            }
        }
        return totals;
    }

    Range channels_of(std::int64_t group) const { return share(channels_, group, groups_); }
    double group_size() const { return static_cast<double>(sample_size_) / static_cast<double>(groups_); }

    const ChannelPasses passes_ = channel_passes(DType::f32);
    const std::int64_t samples_;
    const std::int64_t channels_;
    const std::int64_t groups_;
    const std::int64_t sample_size_;
    const std::int64_t width_;
    const int threads_;
    const OptionalVector weight_;

private:
    std::size_t array_bytes() const { return round_up(width_, 16) * sizeof(double); }

    const bool shares_samples_;
};

class ForwardPlan : public GroupPlan {
public:
    explicit ForwardPlan(const Problem& problem)
        : GroupPlan(problem, 0), bias_(problem, 2, channels_, 0), eps_(problem.real("eps")) {}

    void run(const Launch& launch) const override {
        for_each_sample([&](std::int64_t sample, Team team) { run_sample(launch, sample, team); });
    }

private:
    enum { centers = free_arrays, means, scales, shifts };

    void run_sample(const Launch& launch, std::int64_t sample, Team team) const {
        const float* x = launch.input<float>(0);
        const auto constants = [&](int index) { return array<float>(launch, team.first, index); };
        // Moments are taken in f64 about the group's first value, which a large mean cannot hurt.
        auto* center = array<double>(launch, team.first, centers);
        for (std::int64_t group = 0; group < groups_; ++group) {
            const Range channels = channels_of(group);
            const float first = x[sample * sample_size_ + channels.begin];
            std::fill(center + channels.begin, center + channels.end, std::isfinite(first) ? first : 0);
        }
        repeat(center);
        for_each_part(sample, team, [&](Rows rows, std::int64_t offset, int thread) {
            passes_.sum_moments(rows, x + offset, center, zeroed(launch, thread, first_sums),
                                zeroed(launch, thread, second_sums));
        });
        const double *firsts = channel_sums(launch, team, first_sums),
                     *seconds = channel_sums(launch, team, second_sums);
        for (std::int64_t group = 0; group < groups_; ++group)
            write_statistics(launch, sample, team, group, firsts, seconds);
        for (const int index : {means, scales, shifts}) repeat(constants(index));
        for_each_part(sample, team, [&](Rows rows, std::int64_t offset, int) {
            passes_.normalize(rows, x + offset, constants(means), constants(scales), constants(shifts),
                              launch.output<float>(0) + offset);
        });
    }

    void write_statistics(const Launch& launch, std::int64_t sample, Team team, std::int64_t group,
                          const double* firsts, const double* seconds) const {
        const Range channels = channels_of(group);
        double first = 0, second = 0;
#pragma omp simd reduction(+ : first, second)
        for (std::int64_t channel = channels.begin; channel < channels.end; ++channel) {
            first += firsts[channel];
            second += seconds[channel];
        }
        const Sums moments{first / group_size(), second / group_size()};
        const double mean = array<double>(launch, team.first, centers)[channels.begin] + moments.first;
        const double rstd = 1 / std::sqrt(std::max(moments.second - moments.first * moments.first, 0.0) + eps_);
        launch.output<float>(1)[sample * groups_ + group] = static_cast<float>(mean);
        launch.output<float>(2)[sample * groups_ + group] = static_cast<float>(rstd);
        // What rounding the mean to f32 loses is made up in the shift.
        const double lost = std::isfinite(rstd) ? (mean - static_cast<float>(mean)) * rstd : 0;
        const float *gains = weight_.data(launch), *biases = bias_.data(launch);
        float *mean_of = array<float>(launch, team.first, means), *scale_of = array<float>(launch, team.first, scales);
        auto* shift_of = array<float>(launch, team.first, shifts);
#pragma omp simd
        for (std::int64_t channel = channels.begin; channel < channels.end; ++channel) {
            mean_of[channel] = static_cast<float>(mean);
            scale_of[channel] = static_cast<float>(rstd * gains[channel]);
            shift_of[channel] = static_cast<float>(biases[channel] - lost * gains[channel]);
        }
    }

    OptionalVector bias_;
    double eps_;
};

class BackwardPlan : public GroupPlan {
public:
    explicit BackwardPlan(const Problem& problem)
        : GroupPlan(problem, 1), is_wanted_{problem.has_output(1), problem.has_output(2)} {}

    void run(const Launch& launch) const override {
        for (int thread = 0; thread < threads_; ++thread) {
            for (const int index : {weight_totals, bias_totals}) zeroed(launch, thread, index);
            std::copy_n(weight_.data(launch), channels_, array<float>(launch, thread, weights));
            repeat(array<float>(launch, thread, weights));
        }
        for_each_sample([&](std::int64_t sample, Team team) { run_sample(launch, sample, team); });
        for (int which = 0; which < 2; ++which) {
            for (std::int64_t channel = 0; channel < channels_ && is_wanted_[which]; ++channel) {
                double total = 0;
                for (int thread = 0; thread < threads_; ++thread)
                    total += array<double>(launch, thread, weight_totals + which)[channel];
                launch.output<float>(1 + which)[channel] = static_cast<float>(total);
            }
        }
    }

private:
    enum { weight_totals = free_arrays, bias_totals, weights, means, offsets, derivatives, rstds };

    void run_sample(const Launch& launch, std::int64_t sample, Team team) const {
        const float *grad = launch.input<float>(0), *x = launch.input<float>(1);
        const auto constants = [&](int index) { return array<float>(launch, team.first, index); };
        const auto set_for_group = [&](int index, std::int64_t group, double value) {
            const Range channels = channels_of(group);
            std::fill(constants(index) + channels.begin, constants(index) + channels.end, static_cast<float>(value));
        };
        for (std::int64_t group = 0; group < groups_; ++group)
            set_for_group(means, group, launch.input<float>(3)[sample * groups_ + group]);
        repeat(constants(means));
        for_each_part(sample, team, [&](Rows rows, std::int64_t offset, int thread) {
            passes_.sum_gradients(rows, grad + offset, x + offset, constants(means), zeroed(launch, thread, first_sums),
                                  zeroed(launch, thread, second_sums));
        });
        const double *firsts = channel_sums(launch, team, first_sums),
                     *seconds = channel_sums(launch, team, second_sums);
        for (std::int64_t group = 0; group < groups_; ++group) {
            const double rstd = launch.input<float>(4)[sample * groups_ + group];
            const Sums weighted = merge_sums(launch, team, group, rstd, firsts, seconds);
            set_for_group(offsets, group, weighted.first / group_size());
            set_for_group(derivatives, group, weighted.second * rstd * rstd / group_size());
            set_for_group(rstds, group, rstd);
        }
        for (const int index : {offsets, derivatives, rstds}) repeat(constants(index));
        for_each_part(sample, team, [&](Rows rows, std::int64_t offset, int) {
            group_gradient_(rows, grad + offset, x + offset, constants(weights), constants(means), constants(offsets),
                            constants(derivatives), constants(rstds), launch.output<float>(0) + offset);
        });
    }

    /// Adds the sums of a group's channels to the parameters' totals, and returns their own total, by weight.
    Sums merge_sums(const Launch& launch, Team team, std::int64_t group, double rstd, const double* firsts,
                    const double* seconds) const {
        const Range channels = channels_of(group);
        const float* gains = weight_.data(launch);
        auto *weight_total = array<double>(launch, team.first, weight_totals),
             *bias_total = array<double>(launch, team.first, bias_totals);
        double first = 0, second = 0;
#pragma omp simd reduction(+ : first, second)
        for (std::int64_t channel = channels.begin; channel < channels.end; ++channel) {
            first += firsts[channel] * gains[channel];
            second += seconds[channel] * gains[channel];
            weight_total[channel] += seconds[channel] * rstd;
            bias_total[channel] += firsts[channel];
        }
        return {first, second};
    }

    const decltype(NormRows::group_gradient) group_gradient_ = norm_rows().group_gradient;
    const bool is_wanted_[2];
};

}  // namespace

std::unique_ptr<Plan> prepare_group_norm(const Problem& problem) {
    const bool is_forward = problem.op() == "group_norm";
    const bool is_centred = is_forward ? problem.has_output(1) : problem.has_input(3);
    if (!is_centred || !all_given_operands(problem, is_dense_f32)) return nullptr;
    return is_forward ? prepare_as<ForwardPlan>(problem) : prepare_as<BackwardPlan>(problem);
}

}  // namespace tenon::onednn
