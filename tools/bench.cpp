#include "bench.hpp"

#include <tenon/compile.hpp>
#include <tenon/core/device.hpp>
#include <tenon/core/settings.hpp>
#include <tenon/ops.hpp>
#include <tenon/ops/random.hpp>

#include <nlohmann/json.hpp>
#include <numeric>

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "timing.hpp"
#include "workloads.hpp"

namespace tenon::tools {
namespace {

WorkloadOptions options_for(const std::string& mode, const BenchArguments& arguments) {
    return {
        .compiles = mode == "compile", .batch = arguments.batch, .size = arguments.size, .in_bf16 = arguments.in_bf16};
}

void measure(const std::string& workload, const std::string& mode, const BenchArguments& arguments) {
    manual_seed(0);
    set_tf32_allowed(true);  // as PyTorch is set up for comparison
    const std::function<void()> step = make_workload(workload, options_for(mode, arguments)).step;
    const Timing timing = time_steps(step, arguments.seconds);
    std::printf(R"({"workload": "%s", "mode": "%s", "ms": %.4f, "min_ms": %.4f, "warm_up_s": %.1f)", workload.c_str(),
                mode.c_str(), timing.median_ms, timing.least_ms, timing.warm_up_seconds);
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
    const Course course = train(workload, options_for(mode, arguments), arguments.losses);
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

/// For each gradient, the farthest that it has been from the eager one in f32.
struct Strays {
    std::vector<double> eager;
    std::vector<double> compiled;
};

void keep_larger(std::vector<double>& largest, const std::vector<double>& values) {
    largest.resize(values.size());
    for (std::size_t at = 0; at < values.size(); ++at)
        largest[at] = std::max(largest[at], std::isnan(values[at]) ? HUGE_VAL : values[at]);
}

/// A compiled gradient may stray twice as far as an eager one does, and by `share` of its size. One that is zero but
/// for rounding, as that of a bias before a norm is, counts as a hundredth of the average size.
double share_of_tolerance(const Strays& strays, const std::vector<double>& sizes, double share) {
    const double least_size = std::reduce(sizes.begin(), sizes.end()) / static_cast<double>(100 * sizes.size());
    double largest = 0;
    for (std::size_t at = 0; at < sizes.size(); ++at) {
        const double tolerance = 2 * strays.eager[at] + share * std::max(sizes[at], least_size);
        largest = std::max(largest, std::isfinite(tolerance) ? strays.compiled[at] / tolerance : HUGE_VAL);
    }
    return largest;
}

/// Eager steps also run on nudged inputs, since one relu that rounds to the other side can move a deep network's
/// gradients by a twentieth. In bf16 those of a new MobileNet are mostly noise, so each workload is checked in f32 too.
/// Logits from bf16 weights have no finer truth to go by, and get a wider share.
bool gradients_match(const std::string& name, const BenchArguments& arguments) {
    manual_seed(0);
    const Workload workload = make_workload(name, options_for("eager", arguments));
    const auto compiled = compile(workload.probe);
    std::vector<double> sizes;
    Strays in_f32, in_own;
    for (int step = 0; step < arguments.gradients; ++step) {
        const auto take = [&](const auto& probe, Precision precision, Inputs inputs) {
            manual_seed(step);
            set_tf32_allowed(precision != Precision::f32);
            return probe(precision, inputs);
        };
        const Tensors exact = take(workload.probe, Precision::f32, Inputs::given);
        keep_larger(sizes, distances(exact, Tensors(exact.size(), zeros({}))));
        for (const Precision precision : {Precision::f32, Precision::own}) {
            Strays& strays = precision == Precision::f32 ? in_f32 : in_own;
            for (const Inputs inputs : {Inputs::given, Inputs::nudged})
                keep_larger(strays.eager, distances(take(workload.probe, precision, inputs), exact));
            keep_larger(strays.compiled, distances(take(compiled, precision, Inputs::given), exact));
        }
        workload.step();
    }
    const double share = !workload.trains && workload.is_in_bf16 ? 0.05 : 0.02;
    const double f32 = share_of_tolerance(in_f32, sizes, share), own = share_of_tolerance(in_own, sizes, share);
    const bool matches = f32 <= 1 && own <= 1;
    const nlohmann::ordered_json line{
        {"workload", name}, {"matches", matches}, {"share_of_tolerance", own}, {"share_of_tolerance_in_f32", f32}};
    std::puts(line.dump().c_str());
    std::fflush(stdout);
    return matches;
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
