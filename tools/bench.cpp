#include "bench.hpp"

#include <tenon/compile.hpp>
#include <tenon/core/device.hpp>
#include <tenon/core/settings.hpp>
#include <tenon/ops.hpp>
#include <tenon/ops/random.hpp>

#include <nlohmann/json.hpp>
#include <numeric>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>

#include "workloads.hpp"

namespace tenon::tools {
namespace {

constexpr int warm_up_steps = 3;
constexpr int rounds = 7;

/// Seconds per step, with the device's queue drained.
double timed(const std::function<void()>& step, long count) {
    const auto start = std::chrono::steady_clock::now();
    for (long done = 0; done < count; ++done) step();
    synchronize();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / static_cast<double>(count);
}

void measure(const std::string& workload, const std::string& mode, const BenchArguments& arguments) {
    manual_seed(0);
    set_tf32_allowed(true);  // as PyTorch is set up for comparison
    const std::function<void()> step =
        make_workload(workload, {mode == "compile", arguments.batch, arguments.size}).step;
    const double warm_up = timed(step, warm_up_steps) * warm_up_steps;
    if (!current_device().is_cpu()) timed(step, warm_up_steps);  // eager kernels are chosen at their sixth use
    reset_peak_memory();
    const long count = std::max(1L, std::lround(arguments.seconds / rounds / timed(step, warm_up_steps)));
    double times[rounds];
    for (double& time : times) time = timed(step, count) * 1e3;
    std::sort(times, times + rounds);

    std::printf(R"({"workload": "%s", "mode": "%s", "ms": %.4f, "min_ms": %.4f, "warm_up_s": %.1f)", workload.c_str(),
                mode.c_str(), times[rounds / 2], times[0], warm_up);
    std::printf(", \"peak_mib\": %.3f}\n", static_cast<double>(memory_stats().peak_in_use) / (1 << 20));
    std::fflush(stdout);
}

struct Course {
    std::vector<double> losses;
    bool is_in_bf16 = false;
};

Course train(const std::string& name, const WorkloadOptions& options, int steps) {
    manual_seed(0);
    set_tf32_allowed(!options.in_f32);
    const Workload workload = make_workload(name, options);
    if (!workload.trains) fail(name, " does not train, so it has no losses");
    Course course{{}, workload.is_in_bf16};
    for (int step = 0; step < steps; ++step) course.losses.push_back(workload.step().item<double>());
    return course;
}

/// Each step may add one rounding of the first loss to the distance: bf16's, or else TF32's, which also covers the f32
/// sums whose order flips a relu.
bool follows(const std::string& workload, const std::string& mode, const BenchArguments& arguments,
             const std::vector<double>& exact) {
    const Course course = train(workload, {mode == "compile", arguments.batch, arguments.size}, arguments.losses);
    const double rounding = exact[0] * (course.is_in_bf16 ? 0x1p-8 : 0x1p-11);
    double largest = 0;
    bool is_close = true;
    for (std::size_t step = 0; step < exact.size(); ++step) {
        const double distance = std::abs(course.losses[step] - exact[step]);
        is_close &= distance <= rounding * static_cast<double>(step + 1);
        largest = std::max(largest, distance);
    }
    const nlohmann::ordered_json line{{"workload", workload},    {"mode", mode},
                                      {"follows", is_close},     {"largest_distance", largest},
                                      {"losses", course.losses}, {"f32_losses", exact}};
    std::puts(line.dump().c_str());
    std::fflush(stdout);
    return is_close;
}

/// The distance of each tensor from its partner.
std::vector<double> distances(const Tensors& tensors, const Tensors& partners) {
    Tensors each;
    for (std::size_t at = 0; at < tensors.size(); ++at) each.push_back(norm(tensors[at].to(DType::f32) - partners[at]));
    return stack(each).to_vector<double>();
}

/// A compiled gradient may be twice as far from the f32 one as an eager one is, and a fiftieth of its size. The eager
/// one has nudged inputs, since in a deep network one relu that rounds to the other side can move a gradient by more.
/// One that is zero but for rounding, as that of a bias before a norm is, counts as a hundredth of the average size.
/// Logits from bf16 weights have no finer truth to go by, and get a twentieth.
bool gradients_match(const std::string& name, const BenchArguments& arguments) {
    manual_seed(0);
    const Workload workload = make_workload(name, {.batch = arguments.batch, .size = arguments.size});
    const double share = !workload.trains && workload.is_in_bf16 ? 0.05 : 0.02;
    const auto compiled = compile(workload.probe);
    double largest = 0;
    for (int step = 0; step < arguments.gradients; ++step) {
        const auto take = [&](const auto& probe, Precision precision) {
            manual_seed(step);
            set_tf32_allowed(precision != Precision::f32);
            return probe(precision);
        };
        const Tensors exact = take(workload.probe, Precision::f32);
        const std::vector<double> sizes = distances(exact, Tensors(exact.size(), zeros({})));
        const std::vector<double> eager = distances(take(workload.probe, Precision::nudged), exact);
        const std::vector<double> ours = distances(take(compiled, Precision::own), exact);
        const double least_size = std::reduce(sizes.begin(), sizes.end()) / static_cast<double>(100 * sizes.size());
        for (std::size_t at = 0; at < exact.size(); ++at) {
            const double used = ours[at] / (2 * eager[at] + share * std::max(sizes[at], least_size));
            largest = std::max(largest, std::isnan(used) ? HUGE_VAL : used);
        }
        workload.step();
    }
    const nlohmann::ordered_json line{{"workload", name}, {"matches", largest <= 1}, {"share_of_tolerance", largest}};
    std::puts(line.dump().c_str());
    std::fflush(stdout);
    return largest <= 1;
}

}  // namespace

int run_benchmarks(const BenchArguments& arguments) {
    bool all_follow = true;
    for (const std::string& workload : arguments.workloads) {
        if (arguments.gradients > 0) {
            all_follow &= gradients_match(workload, arguments);
            continue;
        }
        if (arguments.losses == 0) {
            for (const std::string& mode : arguments.modes) measure(workload, mode, arguments);
            continue;
        }
        const Course exact =
            train(workload, {.batch = arguments.batch, .size = arguments.size, .in_f32 = true}, arguments.losses);
        for (const std::string& mode : arguments.modes) all_follow &= follows(workload, mode, arguments, exact.losses);
    }
    return all_follow ? 0 : 1;
}

}  // namespace tenon::tools
