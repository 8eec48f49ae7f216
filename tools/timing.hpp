#pragma once

#include <tenon/core/device.hpp>

#include <chrono>
#include <functional>

namespace tenon::tools {

/// Seconds per step, with the device's queue drained.
inline double timed(const std::function<void()>& step, long count) {
    const auto start = std::chrono::steady_clock::now();
    for (long done = 0; done < count; ++done) step();
    synchronize();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / static_cast<double>(count);
}

}  // namespace tenon::tools
