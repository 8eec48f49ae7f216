// cuda_nccl: collectives on GPU memory. They are queued on a stream like any kernel, and so can be captured.
#include <cuda.h>
#include <nccl.h>
#include <tenon/plugin/on_demand.h>
#include <tenon/plugin/plugin.hpp>

#include <cstdlib>
#include <mutex>

TENON_ON_DEMAND("communicator_id,connect,all_reduce,broadcast,all_gather,barrier");

namespace tenon::nccl {
namespace {

using namespace plugin;

void check(ncclResult_t status, const char* call) {
    if (status == ncclSuccess) return;
    throw std::runtime_error(std::string(call) + " failed: " + ncclGetErrorString(status) + ". " +
                             ncclGetLastError(nullptr));
}

void check(CUresult status, const char* call) {
    if (status == CUDA_SUCCESS) return;
    const char* text = nullptr;
    cuGetErrorString(status, &text);
    throw std::runtime_error(std::string(call) + " failed: " + (text != nullptr ? text : "unknown error"));
}

/// A rank has one, on one GPU. It is never destroyed: graphs may refer to it until the process ends.
struct Communicator {
    static Communicator& instance() {
        static auto* const communicator = new Communicator;
        return *communicator;
    }

    /// NCCL lets only one thread at a time use it.
    std::mutex mutex;
    ncclComm_t handle = nullptr;
    int device = -1;
};

class CommunicatorId : public Plan {
public:
    explicit CommunicatorId(const Problem& problem) {
        if (problem.output(0).numel() * sizeof(std::int64_t) != sizeof(ncclUniqueId))
            throw std::runtime_error("this NCCL's ids have another size");
    }

    void run(const Launch& launch) const override {
        // Ranks may capture a step at different calls, and would then wait for each other to register its buffers.
        setenv("NCCL_GRAPH_REGISTER", "0", 0);
        ncclUniqueId id{};
        check(ncclGetUniqueId(&id), "ncclGetUniqueId");
        const auto stream = static_cast<CUstream>(launch.stream());
        check(cuMemcpyHtoDAsync(reinterpret_cast<CUdeviceptr>(launch.output(0)), &id, sizeof id, stream), "copying");
        check(cuStreamSynchronize(stream), "copying");
    }
};

class Connect : public Plan {
public:
    explicit Connect(const Problem& problem)
        : rank_(static_cast<int>(problem.integer("rank"))),
          size_(static_cast<int>(problem.integer("world_size"))),
          device_(problem.raw().device_index) {
        const Dims words = problem.integers("id");
        if (words.size() * sizeof words[0] != sizeof id_) throw std::invalid_argument("that is no id of NCCL's");
        std::memcpy(&id_, words.data(), sizeof id_);
    }

    void run(const Launch& /*launch*/) const override {
        Communicator& communicator = Communicator::instance();
        const std::lock_guard lock(communicator.mutex);
        if (communicator.device >= 0) {
            throw std::runtime_error("this rank communicates on cuda:" + std::to_string(communicator.device) +
                                     ", and cannot also on cuda:" + std::to_string(device_));
        }
        const ncclResult_t status = ncclCommInitRank(&communicator.handle, size_, id_, rank_);
        check(status, status != ncclInvalidUsage
                          ? "ncclCommInitRank"
                          : "each rank needs a GPU of its own, which distributed::init() picks if it is called before "
                            "any tensor is made. ncclCommInitRank");
        communicator.device = device_;
    }

private:
    int rank_;
    int size_;
    int device_;
    ncclUniqueId id_{};
};

class Collective : public Plan {
public:
    explicit Collective(const Problem& problem)
        : dtype_(problem.input(0).dtype), count_(problem.input(0).numel()), device_(problem.raw().device_index) {}

    void run(const Launch& launch) const final {
        Communicator& communicator = Communicator::instance();
        const std::lock_guard lock(communicator.mutex);
        if (communicator.device != device_) throw std::logic_error("this GPU has not been connected");
        enqueue(launch, communicator.handle, static_cast<cudaStream_t>(launch.stream()));
    }

protected:
    virtual void enqueue(const Launch& launch, ncclComm_t ranks, cudaStream_t stream) const = 0;

    std::size_t bytes() const { return count_ * size_of(dtype_); }

    DType dtype_;
    std::size_t count_;

private:
    int device_;
};

class AllReduce : public Collective {
public:
    explicit AllReduce(const Problem& problem) : Collective(problem) {
        const std::string_view reduction = problem.text("reduction");
        operation_ = reduction == "sum" ? ncclSum : reduction == "min" ? ncclMin : ncclMax;
    }

private:
    void enqueue(const Launch& launch, ncclComm_t ranks, cudaStream_t stream) const override {
        constexpr ncclDataType_t types[TENON_DTYPE_COUNT] = {ncclFloat32, ncclFloat64, ncclBfloat16, ncclFloat16,
                                                             ncclInt64,   ncclInt32,   ncclUint8,    ncclUint8};
        const ncclDataType_t type = types[static_cast<int>(dtype_)];
        check(ncclAllReduce(launch.input(0), launch.output(0), count_, type, operation_, ranks, stream),
              "ncclAllReduce");
    }

    ncclRedOp_t operation_;
};

class Broadcast : public Collective {
public:
    explicit Broadcast(const Problem& problem)
        : Collective(problem), root_(static_cast<int>(problem.integer("root"))) {}

private:
    void enqueue(const Launch& launch, ncclComm_t ranks, cudaStream_t stream) const override {
        check(ncclBroadcast(launch.input(0), launch.output(0), bytes(), ncclUint8, root_, ranks, stream),
              "ncclBroadcast");
    }

    int root_;
};

class AllGather : public Collective {
public:
    using Collective::Collective;

private:
    void enqueue(const Launch& launch, ncclComm_t ranks, cudaStream_t stream) const override {
        check(ncclAllGather(launch.input(0), launch.output(0), bytes(), ncclUint8, ranks, stream), "ncclAllGather");
    }
};

/// NCCL has no barrier, but no rank finishes a reduction before all have started it.
class Barrier : public Collective {
public:
    using Collective::Collective;

    std::size_t workspace_size() const override { return 1; }

private:
    void enqueue(const Launch& launch, ncclComm_t ranks, cudaStream_t stream) const override {
        check(ncclAllReduce(launch.workspace(), launch.workspace(), 1, ncclUint8, ncclMax, ranks, stream),
              "ncclAllReduce");
    }
};

template <class ConcretePlan>
Kernel kernel(const char* op) {
    return {.op = op,
            .device_kind = "cuda",
            .priority = 100,
            .blocking = !std::is_base_of_v<Collective, ConcretePlan>,
            .prepare = prepare_as<ConcretePlan>};
}

}  // namespace
}  // namespace tenon::nccl

TENON_PLUGIN("cuda_nccl", TENON_VERSION, plugin) {
    using namespace tenon::nccl;
    plugin.add(kernel<CommunicatorId>("communicator_id"));
    plugin.add(kernel<Connect>("connect"));
    plugin.add(kernel<AllReduce>("all_reduce"));
    plugin.add(kernel<Broadcast>("broadcast"));
    plugin.add(kernel<AllGather>("all_gather"));
    plugin.add(kernel<Barrier>("barrier"));
}
