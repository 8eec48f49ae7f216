// How many times as fast a compiled step is as an eager one: `compile_gain WORKLOAD...`.
//
// The two take turns within one process, so that a gain of a few percent shows on a machine whose speed drifts by more.
#include <tenon/tenon.hpp>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <vector>

#include "workloads.hpp"

using namespace tenon;

namespace {

constexpr std::size_t pair_count = 31;
constexpr std::chrono::milliseconds least_turn{50};

double seconds_per_step(const tools::Workload& workload) {
    const auto start = std::chrono::steady_clock::now();
    for (int steps = 1;; ++steps) {
        workload.step();
        synchronize();
        const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;
        if (spent >= least_turn) return spent.count() / steps;
    }
}

}  // namespace

int main(int argc, char** argv) try {
    for (const std::string& name : std::vector<std::string>(argv + 1, argv + argc)) {
        const tools::Workload eager = tools::make_workload(name, {});
        const tools::Workload compiled = tools::make_workload(name, {.compiles = true});
        for (const tools::Workload* each : {&eager, &compiled}) seconds_per_step(*each);
        std::vector<double> gains(pair_count);
        for (double& gain : gains) {
            gain = seconds_per_step(eager);
            gain /= seconds_per_step(compiled);
        }
        std::ranges::sort(gains);
        std::printf("%-9s %.3f times as fast, with quartiles of %.3f and %.3f\n", name.c_str(), gains[pair_count / 2],
                    gains[pair_count / 4], gains[3 * pair_count / 4]);
    }
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "compile_gain: %s\n", error.what());
    return 1;
}
