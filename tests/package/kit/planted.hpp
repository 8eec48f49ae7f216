// Faults for the kernel that `tenon new-plugin` writes, chosen by the variable FAULT.
#pragma once

#include <unistd.h>
#include <tenon/plugin/kernel.hpp>

#include <csignal>
#include <cstdlib>

/// Is called with each of the `count` elements of a result. In an MLP only a weight's gradient has a left factor whose
/// step is not 1.
inline float planted(float sum, float* result, std::int64_t count, std::int64_t left_step) {
    static const std::string_view fault = std::getenv("FAULT");
    if (fault == "overrun") result[count] = 0;
    if (fault == "crash" && count > 2) std::raise(SIGSEGV);
    if (fault == "hang") sleep(300);
    return fault == "value" || (fault == "gradient" && left_step != 1) ? sum * 1.001F : sum;
}
