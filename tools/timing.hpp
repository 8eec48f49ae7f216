#pragma once

#include <tenon/core/device.hpp>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <functional>

namespace tenon::tools {

/// Seconds per step, with the device's queue drained.
inline double timed(const std::function<void()>& step, long count) {
    const auto start = std::chrono::steady_clock::now();
    for (long done = 0; done < count; ++done) step();
    synchronize();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / static_cast<double>(count);
}

struct Timing {
    double median_ms;
    double least_ms;
    double warm_up_seconds;
};

/// Warms a step up, resets the peak of memory, and times it in rounds that take about `seconds` in all.
inline Timing time_steps(const std::function<void()>& step, double seconds) {
    constexpr int warm_up_steps = 3;
    constexpr int rounds = 7;
    const double warm_up = timed(step, warm_up_steps) * warm_up_steps;
    if (!current_device().is_cpu()) timed(step, warm_up_steps);  // eager kernels are autotuned once they recur
    reset_peak_memory();
    const long count = std::max(1L, std::lround(seconds / rounds / timed(step, warm_up_steps)));
    double times[rounds];
    for (double& time : times) time = timed(step, count) * 1e3;
    std::sort(times, times + rounds);
    return {times[rounds / 2], times[0], warm_up};
}

}  // namespace tenon::tools
