#include "timing.hpp"

#include <tenon/plugin/autotune.hpp>
#include <tenon/plugin/host.hpp>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <map>
#include <sstream>
#include <thread>

#include "scratch.hpp"

namespace tenon::cudnn {
namespace {

using Event = Owned<CUevent, cuEventDestroy>;

/// Device seconds per run. The stream is held up at first, so that short kernels do not wait for the host.
double time_runs(const Plan& plan, const Launch& launch, int runs) {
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
    return 1e-3 * milliseconds / runs;
}

/// Each candidate's seconds, or nothing if there is no memory to run them in.
std::optional<std::vector<double>> times_of(const Problem& problem, const Candidates& candidates) try {
    static std::mutex mutex;  // two timings at once would disturb each other
    const std::lock_guard lock(mutex);
    std::size_t workspace_size = 0;
    for (const Candidate& each : candidates) workspace_size = std::max(workspace_size, each.plan->workspace_size());
    const Scratch scratch(problem, workspace_size);

    std::vector<bool> is_loaded(candidates.size());
    return time_candidates(candidates.size(), [&](std::size_t at, int repeats) {
        try {
            if (!is_loaded[at]) candidates[at].plan->run(scratch.launch());
            is_loaded[at] = true;
            return time_runs(*candidates[at].plan, scratch.launch(), repeats);
        } catch (const std::runtime_error& error) {  // such as a grid that the GPU refuses
            log(TENON_LOG_DEBUG, std::string("a candidate does not run: ") + error.what());
            return never;
        }
    });
} catch (const std::bad_alloc&) {
    log(TENON_LOG_DEBUG, std::string(problem.op()) + ": no memory to time candidates in");
    return std::nullopt;
}

/// All that a choice depends on: the GPU, the libraries and the problem.
std::string choice_key(const Problem& problem, Sizes sizes) {
    CUdevice device = 0;
    char name[256] = {};
    check(cuCtxGetDevice(&device), "cuCtxGetDevice");
    check(cuDeviceGetName(name, sizeof name - 1, device), "cuDeviceGetName");
    std::ostringstream key;
    key << TENON_VERSION << ' ' << name << ' ' << cublasLtGetVersion() << ' ' << cudnnGetVersion() << ' '
        << key_of(problem.raw(), sizes);
    return key.str();
}

/// Whether several problems of about this size have been timed already. Then sizes keep changing, as with sequences of
/// many lengths, and timing each would cost more than it gains.
bool is_one_of_many(const Problem& problem) {
    constexpr int most_timed = 2;
    static std::mutex mutex;
    static auto& counts = *new std::map<std::string, int>;
    const std::lock_guard lock(mutex);
    return ++counts[choice_key(problem, Sizes::similar)] > most_timed;
}

}  // namespace

int candidate_limit(const Problem& problem, double multiply_adds) {
    // A smaller problem takes little more than its launch, whichever algorithm runs it.
    constexpr double worth_timing = 4e6;
    const bool may_time = (problem.raw().flags & (TENON_REQUIRE_DETERMINISM | TENON_IS_TENTATIVE)) == 0;
    return !may_time || multiply_adds < worth_timing ? 1 : 8;
}

std::unique_ptr<Plan> fastest(const Problem& problem, int limit, const Propose& propose, const Judge& is_right) {
    const Choices choices(host->cache_folder(), "cuda_cudnn");
    const std::string key = choice_key(problem, Sizes::exact);
    if (const std::optional<std::string> stored = limit > 1 ? choices.recall(key) : std::nullopt) {
        const int rank = std::stoi(*stored);
        Candidates same = propose(1, rank);
        if (!same.empty() && same[0].rank == rank && (!is_right || is_right(same[0]))) return std::move(same[0].plan);
    }

    const bool is_timed = limit > 1 && !is_one_of_many(problem);
    for (int first = 0;;) {
        Candidates candidates = propose(is_timed ? limit : 1, first);
        require(!candidates.empty(), "the library has no suitable algorithm");
        // Without times, they are tried in the heuristic's order.
        const std::vector<double> equal(candidates.size(), 1);
        const std::optional<std::vector<double>> times = candidates.size() > 1 ? times_of(problem, candidates) : equal;
        const auto judge = [&](std::size_t at) { return !is_right || is_right(candidates[at]); };
        if (const std::optional<std::size_t> chosen = fastest_right(times.value_or(equal), judge)) {
            if (is_timed && times) choices.remember(key, std::to_string(candidates[*chosen].rank));
            return std::move(candidates[*chosen].plan);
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
