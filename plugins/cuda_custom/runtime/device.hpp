// The `cuda` kind of device.
#pragma once

#include <tenon/plugin/device.hpp>

#include <unordered_map>

#include "capture.hpp"
#include "compiler/compiler.hpp"
#include "planning/recipe.hpp"
#include "queue.hpp"

namespace tenon::cuda_custom {

/// Lists the GPUs. Throws with the reason if there is none to use.
plugin::DeviceKind find_devices();

/// A GPU, through its primary context, which other plugins and the user's own CUDA code share.
class CudaDevice final : public plugin::Device {
public:
    explicit CudaDevice(int index);

    const Gpu& gpu() const { return gpu_; }
    /// The kernel `entry` of `source`, which is compiled and loaded on first use and then kept.
    CUfunction function(const std::string& source, const char* entry);

    void activate() override;
    void* allocate(std::size_t bytes) override;
    void release(void* buffer) override;

    plugin::Stream create_stream() override;
    void destroy_stream(void* stream) override;
    void synchronize(void* stream) override;
    void upload(void* stream, void* buffer, std::size_t offset, const void* source, std::size_t bytes) override;
    void download(void* stream, void* target, void* buffer, std::size_t offset, std::size_t bytes) override;

    void* create_event() override;
    void destroy_event(void* event) override;
    void record_event(void* stream, void* event) override;
    void wait_event(void* stream, void* event) override;
    double elapsed_seconds(void* start, void* end) override;

    /// `capture_graph` on this device.
    CUgraphExec capture(const StepsToCapture& steps);

    /// Waits for every stream of the context, and leaves this thread's current one as it was.
    void synchronize_all();

private:
    struct Module {
        std::mutex mutex;
        ModuleOwner handle;
    };

    CUmodule module_of(const std::string& source);
    /// Also makes the context current.
    Queue& queue_of(void* stream);

    CUdevice device_;
    Gpu gpu_;
    Compiler compiler_;
    CUcontext context_ = nullptr;

    /// Synchronising the context, as freeing does, would ruin a capture that another thread is making.
    std::mutex capture_mutex_;
    std::mutex mutex_;
    std::unordered_map<std::string, Module> modules_;
    std::unordered_map<void*, std::unique_ptr<Queue>> queues_;
};

}  // namespace tenon::cuda_custom
