#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace tenon::tools {

struct BenchArguments {
    std::vector<std::string> workloads;
    std::vector<std::string> modes = {"eager"};
    /// The time spent measuring each line.
    double seconds = 2;
    /// In place of each workload's own.
    std::optional<std::int64_t> batch;
    std::optional<std::int64_t> size;
    bool in_bf16 = false;
    /// If not 0, so many steps' losses are compared with those of eager f32 steps, and nothing is timed.
    int losses = 0;

    /// If not 0, the compiled gradients of so many steps are compared with eager ones, and nothing is timed.
    int gradients = 0;
};

/// `tenon bench`: prints one JSON line for each workload and mode. Returns the exit status.
int run_benchmarks(const BenchArguments& arguments);

}  // namespace tenon::tools
