// Bound by memory. Each direction makes one pass for the sums and one for the result.
// Moments are taken in f64 about each channel's first value, which a large mean cannot hurt.
#include "batch_norm.hpp"

#include <tenon/plugin/element.hpp>

#include <cmath>
#include <numeric>

#include "runtime/kernels.hpp"
#include "runtime/operands.hpp"

namespace tenon::onednn {
namespace {

std::int64_t row_width(std::int64_t channels, std::int64_t pixels) {
    const std::int64_t whole_vectors = channels > 128 ? channels : std::lcm(channels, 16);
    return std::min(round_up(256, whole_vectors), channels * pixels);
}

}  // namespace

bool ChannelPlan::takes(const Problem& problem) {
    return all_given_operands(problem, [](TensorInfo tensor) {
        if (tensor.dtype == DType::bf16) tensor.dtype = DType::f32;
        return is_dense_f32(tensor);
    });
}

ChannelPlan::ChannelPlan(const TensorInfo& image, int thread_count)
    : dtype_(image.dtype),
      channels_(image.shape[1]),
      pixels_(image.numel() / channels_),
      width_(row_width(channels_, pixels_)),
      threads_(threads_for(8.0 * static_cast<double>(image.numel()), thread_count)) {}

void ChannelPlan::clear_sums(const Launch& launch, int part) const {
    std::memset(sums(launch, part, 0), 0, 2 * array_bytes());
}

ChannelPlan::Sums ChannelPlan::sums_of(const Launch& launch, std::int64_t channel) const {
    Sums totals;
    for (int part = 0; part < threads_; ++part) {
        for (std::int64_t at = channel; at < width_; at += channels_) {
            totals.first += sums(launch, part, 0)[at];
            totals.second += sums(launch, part, 1)[at];
        }
    }
    return totals;
}

NormPlan::NormPlan(const Problem& problem)
    : ChannelPlan(problem.input(0), problem.thread_count()),
      eps_(problem.real("eps")),
      momentum_(problem.real("momentum")),
      tracks_{problem.has_output(3), problem.has_output(4)} {}

void NormPlan::run(const Launch& launch) const {
    measure(launch);
    parallel(threads(), [&](int part) { normalize(launch, pixels_of(part)); });
}

void NormPlan::measure(const Launch& launch) const {
    const std::byte* x = launch.operand(0);
    double* center = array<double>(launch, 0);
    for (std::int64_t channel = 0; channel < channels_; ++channel) {
        const auto first = load_element<float>(dtype_, x, channel);
        set_constant(center, channel, std::isfinite(first) ? first : 0);
    }
    parallel(threads(), [&](int part) {
        clear_sums(launch, part);
        for_each_piece_backwards(pixels_of(part), channels_, [&](Range pixels) {
            passes_.sum_moments(rows_of(pixels), x + offset_of(pixels), center, sums(launch, part, 0),
                                sums(launch, part, 1));
        });
    });
    float *mean = array<float>(launch, 1), *scale = array<float>(launch, 2), *shift = array<float>(launch, 3);
    for_each_channel([&](std::int64_t channel) {
        const auto [exact_mean, rstd] = write_statistics(launch, channel, center[channel]);
        const double factor = rstd * launch.input<float>(1)[channel];
        // What rounding the mean to f32 loses is made up in the shift.
        const double lost = exact_mean - static_cast<float>(exact_mean);
        set_constant(mean, channel, exact_mean);
        set_constant(scale, channel, factor);
        set_constant(shift, channel, launch.input<float>(2)[channel] - (std::isfinite(factor) ? lost * factor : 0));
    });
}

void NormPlan::normalize(const Launch& launch, Range pixels) const {
    const std::int64_t offset = offset_of(pixels);
    passes_.normalize(rows_of(pixels), launch.operand(0) + offset, array<float>(launch, 1), array<float>(launch, 2),
                      array<float>(launch, 3), launch.output<std::byte>(0) + offset);
}

std::pair<double, double> NormPlan::write_statistics(const Launch& launch, std::int64_t channel, double center) const {
    const auto count = static_cast<double>(pixels_);
    const Sums totals = sums_of(launch, channel);
    const double mean = center + totals.first / count;
    const double squares = std::max(totals.second - totals.first * totals.first / count, 0.0);
    const double rstd = 1 / std::sqrt(squares / count + eps_);
    launch.output<float>(1)[channel] = static_cast<float>(mean);
    launch.output<float>(2)[channel] = static_cast<float>(rstd);
    const double observed[] = {mean, squares / (count - 1)};
    for (int which = 0; which < 2; ++which) {
        if (!tracks_[which]) continue;
        const double running = launch.input<float>(3 + which)[channel];
        launch.output<float>(3 + which)[channel] =
            static_cast<float>((1 - momentum_) * running + momentum_ * observed[which]);
    }
    return {mean, rstd};
}

void NormGradientPlan::run(const Launch& launch) const {
    start(launch);
    parallel(threads(), [&](int part) {
        clear_sums(launch, part);
        for_each_piece_backwards(pixels_of(part), channels_, [&](Range pixels) { add(launch, part, pixels); });
    });
    finish(launch);
}

void NormGradientPlan::start(const Launch& launch) const {
    for (std::int64_t channel = 0; channel < channels_; ++channel) {
        set_constant(array<float>(launch, 0), channel, launch.input<float>(3)[channel]);
    }
}

void NormGradientPlan::add(const Launch& launch, int part, Range pixels) const {
    const std::int64_t offset = offset_of(pixels);
    passes_.sum_gradients(rows_of(pixels), launch.operand(0) + offset, launch.operand(1) + offset,
                          array<float>(launch, 0), sums(launch, part, 0), sums(launch, part, 1));
}

void NormGradientPlan::finish(const Launch& launch) const {
    conclude(launch);
    write_input_gradient(launch, launch.input(0));
}

void NormGradientPlan::conclude(const Launch& launch) const {
    float *mean_grad = array<float>(launch, 1), *derivative = array<float>(launch, 2), *scale = array<float>(launch, 3);
    for_each_channel([&](std::int64_t channel) {
        const Sums totals = sums_of(launch, channel);
        const double rstd = launch.input<float>(4)[channel];
        launch.output<float>(1)[channel] = static_cast<float>(totals.second * rstd);
        launch.output<float>(2)[channel] = static_cast<float>(totals.first);
        set_constant(mean_grad, channel, totals.first / static_cast<double>(pixels_));
        set_constant(derivative, channel, totals.second * rstd * rstd / static_cast<double>(pixels_));
        set_constant(scale, channel, rstd * launch.input<float>(2)[channel]);
    });
}

void NormGradientPlan::write_input_gradient(const Launch& launch, const void* grad) const {
    parallel(threads(), [&](int part) {
        const Range pixels = pixels_of(part);
        const std::int64_t offset = offset_of(pixels);
        passes_.input_gradient(rows_of(pixels), static_cast<const std::byte*>(grad) + offset,
                               launch.operand(1) + offset, array<float>(launch, 0), array<float>(launch, 1),
                               array<float>(launch, 2), array<float>(launch, 3), launch.output<std::byte>(0) + offset);
    });
}

std::unique_ptr<Plan> prepare_batch_norm(const Problem& problem) {
    return ChannelPlan::takes(problem) ? prepare_as<NormPlan>(problem) : nullptr;
}

std::unique_ptr<Plan> prepare_batch_norm_backward(const Problem& problem) {
    return ChannelPlan::takes(problem) ? prepare_as<NormGradientPlan>(problem) : nullptr;
}

}  // namespace tenon::onednn
