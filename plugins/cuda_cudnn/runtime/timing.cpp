#include "timing.hpp"

#include <tenon/plugin/disk_cache.hpp>
#include <tenon/plugin/host.hpp>

#include <algorithm>
#include <bit>
#include <chrono>
#include <cmath>
#include <limits>
#include <map>
#include <sstream>
#include <thread>

#include "scratch.hpp"

namespace tenon::cudnn {
namespace {

using Event = Owned<CUevent, cuEventDestroy>;

constexpr float never = std::numeric_limits<float>::infinity();

/// Device milliseconds per run. The stream is held up at first, so that short kernels do not wait for the host.
float time_runs(const Plan& plan, const Launch& launch, int runs) {
    const auto stream = static_cast<CUstream>(launch.stream());
    const auto start = create<Event>(cuEventCreate, "cuEventCreate", CU_EVENT_DEFAULT);
    const auto end = create<Event>(cuEventCreate, "cuEventCreate", CU_EVENT_DEFAULT);
    const auto pause = [](void*) { std::this_thread::sleep_for(std::chrono::microseconds(150)); };
    check(cuLaunchHostFunc(stream, pause, nullptr), "cuLaunchHostFunc");
    check(cuEventRecord(start.get(), stream), "cuEventRecord");
    for (int run = 0; run < runs; ++run) plan.run(launch);
    check(cuEventRecord(end.get(), stream), "cuEventRecord");
    check(cuEventSynchronize(end.get()), "cuEventSynchronize");
    float milliseconds = 0;
    check(cuEventElapsedTime(&milliseconds, start.get(), end.get()), "cuEventElapsedTime");
    return milliseconds / static_cast<float>(runs);
}

/// Device milliseconds per run, measured with care only if the plan may beat `best`.
float time_plan(const Plan& plan, const Launch& launch, float best) {
    constexpr float long_run = 1;  // milliseconds
    try {
        plan.run(launch);  // loads the kernels
        const float once = time_runs(plan, launch, 1);
        if (once > long_run || once > 3 * best) return once;
        return std::min(time_runs(plan, launch, 4), time_runs(plan, launch, 4));
    } catch (const std::runtime_error& error) {  // such as a grid that the GPU refuses
        log(TENON_LOG_DEBUG, std::string("a candidate does not run: ") + error.what());
        return never;
    }
}

/// Each candidate's milliseconds, or nothing if there is no memory to run them in.
std::optional<std::vector<float>> times_of(const Problem& problem, const Candidates& candidates) try {
    static std::mutex mutex;  // two timings at once would disturb each other
    const std::lock_guard lock(mutex);
    std::size_t workspace_size = 0;
    for (const Candidate& each : candidates) workspace_size = std::max(workspace_size, each.plan->workspace_size());
    const Scratch scratch(problem, workspace_size);

    std::vector<float> times;
    float best = never;
    std::string report = std::string(problem.op()) + " candidates, in ns:";
    for (const Candidate& each : candidates) {
        times.push_back(time_plan(*each.plan, scratch.launch(), best));
        best = std::min(best, times.back());
        report += " " + std::to_string(static_cast<long>(std::min(times.back(), 1e6F) * 1e6F));
    }
    log(TENON_LOG_DEBUG, report);
    return times;
} catch (const std::bad_alloc&) {
    log(TENON_LOG_DEBUG, std::string(problem.op()) + ": no memory to time candidates in");
    return std::nullopt;
}

/// The candidate of the least time that `is_right` accepts, or null. Those that do not run are left out.
Candidate* fastest_right(Candidates& candidates, std::vector<float> times, const Judge& is_right) {
    constexpr float margin = 0.98F;  // within the noise, trust the heuristic
    while (true) {
        std::size_t winner = 0;
        for (std::size_t index = 1; index < times.size(); ++index) {
            if (times[index] < times[winner] * margin) winner = index;
        }
        if (times[winner] == never) return nullptr;
        if (!is_right || is_right(candidates[winner])) return &candidates[winner];
        times[winner] = never;
    }
}

void describe(std::ostream& key, const tenon_tensor* tensor, bool is_exact) {
    key << ';';
    if (tensor == nullptr) return;
    key << tensor->dtype << ' ' << tensor->alignment << ' ' << tensor->alias;
    for (int axis = 0; axis < tensor->rank; ++axis) {
        const auto size = static_cast<std::uint64_t>(tensor->shape[axis]);
        key << ' ' << (is_exact ? size : std::bit_ceil(size)) << ':'
            << (is_exact ? tensor->strides[axis] : tensor->strides[axis] == 1);
    }
}

/// All that a choice depends on: the GPU, the libraries and the problem, whose sizes may be rounded up.
std::string key_of(const Problem& problem, bool is_exact) {
    const tenon_problem& raw = problem.raw();
    CUdevice device = 0;
    char name[256] = {};
    check(cuCtxGetDevice(&device), "cuCtxGetDevice");
    check(cuDeviceGetName(name, sizeof name - 1, device), "cuDeviceGetName");

    std::ostringstream key;
    key << TENON_VERSION << ' ' << name << ' ' << cublasLtGetVersion() << ' ' << cudnnGetVersion() << ' ' << raw.op
        << ' ' << raw.flags;
    for (const tenon_tensor* input : std::span(raw.inputs, raw.input_count)) describe(key, input, is_exact);
    for (const tenon_tensor* output : std::span(raw.outputs, raw.output_count)) describe(key, output, is_exact);
    for (const tenon_attribute* attribute : std::span(raw.attributes, raw.attribute_count)) {
        const std::string_view label = attribute->name;
        if (!is_exact && (label.ends_with("shape") || label.starts_with("layout."))) continue;
        key << ';' << attribute->name << ' ' << (attribute->type == TENON_TEXT ? attribute->text : "");
        for (int at = 0; attribute->type == TENON_INTEGERS && at < attribute->count; ++at)
            key << ' ' << attribute->integers[at];
    }
    return key.str();
}

/// Whether several problems of about this size have been timed already. Then sizes keep changing, as with sequences of
/// many lengths, and timing each would cost more than it gains.
bool is_one_of_many(const Problem& problem) {
    constexpr int most_timed = 2;
    static std::mutex mutex;
    static auto& counts = *new std::map<std::string, int>;
    const std::lock_guard lock(mutex);
    return ++counts[key_of(problem, false)] > most_timed;
}

}  // namespace

int candidate_limit(const Problem& problem, double multiply_adds) {
    // A smaller problem takes little more than its launch, whichever algorithm runs it.
    constexpr double worth_timing = 4e6;
    return problem.requires_determinism() || multiply_adds < worth_timing ? 1 : 8;
}

std::unique_ptr<Plan> fastest(const Problem& problem, int limit, const Propose& propose, const Judge& is_right) {
    const std::filesystem::path folder = limit > 1 ? host->cache_folder() : "";
    const DiskCache choices(folder.empty() ? folder : folder / "cuda_cudnn");
    const std::string key = key_of(problem, true);
    if (const std::optional<std::string> stored = choices.find(key)) {
        const int rank = std::stoi(*stored);
        Candidates same = propose(1, rank);
        if (!same.empty() && same[0].rank == rank && (!is_right || is_right(same[0]))) return std::move(same[0].plan);
    }

    const bool is_timed = limit > 1 && !is_one_of_many(problem);
    for (int first = 0;;) {
        Candidates candidates = propose(is_timed ? limit : 1, first);
        require(!candidates.empty(), "the library has no suitable algorithm");
        // Without times, they are tried in the heuristic's order.
        const std::vector<float> equal(candidates.size(), 1);
        const std::optional<std::vector<float>> times = candidates.size() > 1 ? times_of(problem, candidates) : equal;
        if (Candidate* winner = fastest_right(candidates, times.value_or(equal), is_right)) {
            if (is_timed && times) choices.store(key, std::to_string(winner->rank));
            return std::move(winner->plan);
        }
        first = candidates.back().rank + 1;
    }
}

double first_result(const Problem& problem, const Plan& plan, unsigned char filling) try {
    const Scratch scratch(problem, plan.workspace_size(), filling);
    scratch.fill(problem.input_count(), 0);
    plan.run(scratch.launch());
    return scratch.read(problem.input_count(), 0, 1)[0];
} catch (const std::bad_alloc&) {
    throw Unsupported("there is no memory to try the plan in");
}

std::unique_ptr<Plan> rehearsed(const Problem& problem, std::unique_ptr<Plan> plan) {
    try {
        plan->run(Scratch(problem, plan->workspace_size()).launch());
    } catch (const std::bad_alloc&) {
        log(TENON_LOG_DEBUG, std::string(problem.op()) + ": no memory to rehearse the plan in");
    }
    return plan;
}

}  // namespace tenon::cudnn
