#include "timing.hpp"

#include <tenon/plugin/disk_cache.hpp>
#include <tenon/plugin/element.hpp>
#include <tenon/plugin/host.hpp>

#include <algorithm>
#include <bit>
#include <chrono>
#include <cmath>
#include <limits>
#include <map>
#include <sstream>
#include <thread>

namespace tenon::cudnn {
namespace {

using Event = Owned<CUevent, cuEventDestroy>;

void free_memory(void* address) {
    cuMemFree(reinterpret_cast<CUdeviceptr>(address));
}

/// Stand-ins for a problem's operands and workspace, in one allocation.
class Scratch {
public:
    /// The default `filling` makes an ordinary number in every floating dtype. Zeros would run faster than real data.
    Scratch(const Problem& problem, std::size_t workspace_size, CUstream stream, unsigned char filling = 0x3c) {
        std::size_t bytes = 0;
        const auto place = [&](const TensorInfo& tensor) {
            offsets_.push_back(bytes);
            bytes += (tensor.extent() * size_of(tensor.dtype) + 255) / 256 * 256;
        };
        for (int index = 0; index < problem.input_count(); ++index) {
            place(problem.has_input(index) ? problem.input(index) : TensorInfo{});
        }
        for (int index = 0; index < problem.output_count(); ++index) {
            place(problem.has_output(index) ? problem.output(index) : TensorInfo{});
        }

        CUdeviceptr address = 0;
        check(cuMemAlloc(&address, bytes + workspace_size), "cuMemAlloc");
        memory_.reset(reinterpret_cast<void*>(address));
        check(cuMemsetD8Async(address, filling, bytes, stream), "cuMemsetD8Async");
        buffers_.assign(offsets_.size(), memory_.get());
        launch_ = {sizeof launch_, buffers_.data(), offsets_.data(), memory_.get(), bytes, stream, nullptr};
    }

    ~Scratch() { cuStreamSynchronize(static_cast<CUstream>(launch_.stream)); }

    const tenon_launch& launch() const { return launch_; }

private:
    Owned<void*, free_memory> memory_;
    std::vector<void*> buffers_;
    std::vector<std::size_t> offsets_;
    tenon_launch launch_{};
};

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
    } catch (const Unsupported&) {
        return std::numeric_limits<float>::infinity();
    }
}

std::size_t index_of_fastest(const Problem& problem, const Candidates& candidates) {
    static std::mutex mutex;  // two timings at once would disturb each other
    const std::lock_guard lock(mutex);
    std::size_t workspace_size = 0;
    for (const Candidate& each : candidates) workspace_size = std::max(workspace_size, each.plan->workspace_size());
    const Scratch scratch(problem, workspace_size, Libraries::of(problem).own_stream());
    const Launch launch(scratch.launch(), problem.input_count());

    constexpr float margin = 0.98F;  // within the noise, trust the heuristic
    float best = std::numeric_limits<float>::infinity();
    std::size_t winner = 0;
    std::string report = std::string(problem.op()) + " candidates, in ns:";
    for (std::size_t index = 0; index < candidates.size(); ++index) {
        const float time = time_plan(*candidates[index].plan, launch, best);
        report += " " + std::to_string(static_cast<long>(std::min(time, 1e6F) * 1e6F));
        if (time < best * margin) {
            best = time;
            winner = index;
        }
    }
    log(TENON_LOG_DEBUG, report);
    require(std::isfinite(best), "none of the library's algorithms runs");
    return winner;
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

std::unique_ptr<Plan> fastest(const Problem& problem, int limit, const Propose& propose) {
    const std::filesystem::path folder = limit > 1 ? host->cache_folder() : "";
    const DiskCache choices(folder.empty() ? folder : folder / "cuda_cudnn");
    const std::string key = key_of(problem, true);
    if (const std::optional<std::string> stored = choices.find(key)) {
        const int rank = std::stoi(*stored);
        Candidates same = propose(1, rank);
        if (!same.empty() && same[0].rank == rank) return std::move(same[0].plan);
    }

    const bool is_timed = limit > 1 && !is_one_of_many(problem);
    Candidates candidates = propose(is_timed ? limit : 1, 0);
    require(!candidates.empty(), "the library has no suitable algorithm");
    std::size_t winner = 0;
    try {
        if (candidates.size() > 1) winner = index_of_fastest(problem, candidates);
        if (is_timed) choices.store(key, std::to_string(candidates[winner].rank));
    } catch (const std::bad_alloc&) {
        log(TENON_LOG_DEBUG, std::string(problem.op()) + ": no memory to time candidates in, so the first is taken");
    }
    return std::move(candidates[winner].plan);
}

double first_result(const Problem& problem, const Plan& plan, unsigned char filling) {
    const CUstream stream = Libraries::of(problem).own_stream();
    const DType dtype = problem.output(0).dtype;
    double bytes = 0;
    try {
        const Scratch scratch(problem, plan.workspace_size(), stream, filling);
        const Launch launch(scratch.launch(), problem.input_count());
        const auto output = reinterpret_cast<CUdeviceptr>(launch.output(0));
        check(cuMemsetD8Async(output, 0, size_of(dtype), stream), "cuMemsetD8Async");
        plan.run(launch);
        check(cuMemcpyDtoHAsync(&bytes, output, size_of(dtype), stream), "cuMemcpyDtoHAsync");
        check(cuStreamSynchronize(stream), "cuStreamSynchronize");
    } catch (const std::bad_alloc&) {
        throw Unsupported("there is no memory to try the plan in");
    }
    return load_element<double>(dtype, &bytes);
}

std::unique_ptr<Plan> rehearsed(const Problem& problem, std::unique_ptr<Plan> plan) {
    try {
        const Scratch scratch(problem, plan->workspace_size(), Libraries::of(problem).own_stream());
        plan->run(Launch(scratch.launch(), problem.input_count()));
    } catch (const std::bad_alloc&) {
        log(TENON_LOG_DEBUG, std::string(problem.op()) + ": no memory to rehearse the plan in");
    }
    return plan;
}

}  // namespace tenon::cudnn
