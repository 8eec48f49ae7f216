// An all-reduce for one GPU that shows any mistake in the order of streams. It takes its data to the host and leaves
// NaN in their place, dawdles, waits for the op `signal` to set a flag, and only then gives them back doubled.
#include <cuda.h>
#include <tenon/plugin/plugin.hpp>

#include <chrono>
#include <cmath>
#include <thread>

namespace {

using namespace tenon::plugin;
using namespace std::chrono_literals;

void check(CUresult status) {
    if (status != CUDA_SUCCESS) throw std::runtime_error("the CUDA driver says " + std::to_string(status));
}

CUdeviceptr address_of(const volatile void* pointer) {
    return reinterpret_cast<CUdeviceptr>(pointer);
}

/// Memory that the host and the GPU both address.
struct Shared {
    static constexpr std::size_t most_elements = 1024;

    volatile unsigned flag;
    float elements[most_elements];
};

Shared& shared() {
    static Shared* const instance = [] {
        void* memory = nullptr;
        check(cuMemHostAlloc(&memory, sizeof(Shared), CU_MEMHOSTALLOC_DEVICEMAP));
        return new (memory) Shared{};
    }();
    return *instance;
}

class OnFloats : public Plan {
protected:
    explicit OnFloats(const Problem& problem) : count_(problem.input(0).numel()), shared_(shared()) {
        if (count_ > Shared::most_elements) throw std::invalid_argument("too many elements");
    }

    void copy(const void* source, void* target, CUstream stream) const {
        check(cuMemcpyAsync(address_of(target), address_of(source), count_ * sizeof(float), stream));
    }

    std::size_t count_;
    Shared& shared_;
};

class Signal : public OnFloats {
public:
    explicit Signal(const Problem& problem) : OnFloats(problem), value_(problem.integer("value")) {}

    void run(const Launch& launch) const override {
        const auto stream = static_cast<CUstream>(launch.stream());
        check(cuMemsetD32Async(address_of(&shared_.flag), value_, 1, stream));
        copy(launch.input(0), launch.output(0), stream);
    }

private:
    unsigned value_;
};

void double_slowly(void* /*context*/) {
    std::this_thread::sleep_for(10ms);
    for (int round = 0; round < 1000 && shared().flag == 0; ++round) std::this_thread::sleep_for(1ms);
    for (float& element : shared().elements) element *= shared().flag != 0 ? 2 : NAN;
}

class SlowAllReduce : public OnFloats {
public:
    explicit SlowAllReduce(const Problem& problem) : OnFloats(problem) {}

    void run(const Launch& launch) const override {
        const auto stream = static_cast<CUstream>(launch.stream());
        copy(launch.input(0), shared_.elements, stream);
        check(cuMemsetD32Async(address_of(launch.output(0)), ~0U, count_, stream));
        check(cuLaunchHostFunc(stream, double_slowly, nullptr));
        copy(shared_.elements, launch.output(0), stream);
    }
};

}  // namespace

TENON_PLUGIN("slow_collective", "1", plugin) {
    plugin.add(Kernel{.op = "signal", .device_kind = "cuda", .prepare = prepare_as<Signal>});
    plugin.add(Kernel{.op = "all_reduce", .device_kind = "cuda", .prepare = prepare_as<SlowAllReduce>});
}
