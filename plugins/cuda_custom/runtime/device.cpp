#include "device.hpp"

#include <tenon/plugin/sharing.h>

#include <algorithm>
#include <cstdlib>

namespace tenon::cuda_custom {
namespace {

CUdevice device_at(int index) {
    CUdevice device = 0;
    check(cuDeviceGet(&device, index), "finding the GPU");
    return device;
}

int attribute_of(CUdevice device, CUdevice_attribute attribute) {
    int value = 0;
    check(cuDeviceGetAttribute(&value, attribute, device), "querying the GPU");
    return value;
}

int architecture_of(CUdevice device) {
    return 10 * attribute_of(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
           attribute_of(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
}

/// `actual`, or the variable's value if that is lower. One machine can then test the kernels of older and smaller GPUs.
int capped(int actual, const char* variable, int least) {
    const char* value = std::getenv(variable);
    if (value == nullptr || *value == 0) return actual;
    char* end = nullptr;
    const long limit = std::strtol(value, &end, 10);
    if (*end != 0 || limit < least) {
        throw std::invalid_argument(std::string(variable) + "=" + value + " is not a whole number of at least " +
                                    std::to_string(least));
    }
    return static_cast<int>(std::min<long>(actual, limit));
}

std::string describe(CUdevice device) {
    char name[256] = {};
    std::size_t bytes = 0;
    check(cuDeviceGetName(name, sizeof name - 1, device), "querying the GPU");
    check(cuDeviceTotalMem(&bytes, device), "querying the GPU");
    return name + (", sm_" + std::to_string(architecture_of(device))) + ", " + std::to_string(bytes >> 20) + " MiB";
}

void check_driver_version() {
    int version = 0;
    check(cuDriverGetVersion(&version), "querying the CUDA driver");
    if (version / 1000 >= CUDA_VERSION / 1000) return;
    throw std::runtime_error("the driver supports CUDA " + std::to_string(version / 1000) +
                             ", but this build needs CUDA " + std::to_string(CUDA_VERSION / 1000));
}

DiskCache kernel_cache() {
    const std::filesystem::path folder = plugin::host->cache_folder();
    return DiskCache(folder.empty() ? folder : folder / "cuda_custom");
}

CUdeviceptr address_of(void* buffer, std::size_t offset = 0) {
    return reinterpret_cast<CUdeviceptr>(buffer) + offset;
}

CudaDevice& device_behind(void* handle) {
    return static_cast<CudaDevice&>(*static_cast<plugin::Device*>(handle));
}

constexpr tenon_capture_extension capture_extension{
    .struct_size = sizeof(tenon_capture_extension),
    .capture =
        [](void* device, std::int32_t step_count, const std::int32_t* const* waits,
           tenon_status (*enqueue)(void*, std::int32_t, void*), void* context, void** graph) {
            return plugin::guarded([&]() -> tenon_status {
                *graph = device_behind(device).capture({step_count, waits, enqueue, context});
                return *graph != nullptr ? TENON_OK : TENON_FAILED;
            });
        },
    .launch =
        [](void* device, void* graph, void* stream) {
            return plugin::guarded([&] {
                device_behind(device).activate();
                check(cuGraphLaunch(static_cast<CUgraphExec>(graph), static_cast<CUstream>(stream)),
                      "launching a graph");
            });
        },
    // The driver frees a graph that is in flight once it has finished.
    .destroy = [](void*, void* graph) { cuGraphExecDestroy(static_cast<CUgraphExec>(graph)); },
};

constexpr tenon_sharing_extension sharing_extension{
    .struct_size = sizeof(tenon_sharing_extension),
    .synchronize_all = [](void* device) { return plugin::guarded([&] { device_behind(device).synchronize_all(); }); },
};

}  // namespace

plugin::DeviceKind find_devices() {
    check(cuInit(0), "starting the CUDA driver");
    check_driver_version();
    int count = 0;
    check(cuDeviceGetCount(&count), "counting GPUs");
    if (count == 0) throw std::runtime_error("the CUDA driver finds no GPU");

    plugin::DeviceKind kind{.name = "cuda"};
    for (int index = 0; index < count; ++index) kind.devices.push_back(describe(device_at(index)));
    kind.open = [](int index) -> std::unique_ptr<plugin::Device> { return std::make_unique<CudaDevice>(index); };
    kind.extension = [](const char* name) -> const void* {
        if (name == std::string_view("addresses")) return name;
        if (name == std::string_view("capture")) return &capture_extension;
        return name == std::string_view("sharing") ? &sharing_extension : nullptr;
    };
    return kind;
}

CudaDevice::CudaDevice(int index)
    : device_(device_at(index)),
      gpu_{capped(attribute_of(device_, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT), "TENON_MAX_MULTIPROCESSORS", 2),
           attribute_of(device_, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR),
           capped(architecture_of(device_), "TENON_MAX_CUDA_ARCHITECTURE", 70),
           static_cast<std::size_t>(attribute_of(device_, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)),
           compiler_version()},
      compiler_(architecture_of(device_), kernel_cache()) {
    check(cuDevicePrimaryCtxRetain(&context_, device_), "opening the GPU");
}

CUmodule CudaDevice::module_of(const std::string& source) {
    std::unique_lock lock(mutex_);
    Module& module = modules_[source];
    lock.unlock();  // only the threads that want this source wait while it is compiled

    const std::lock_guard loading(module.mutex);
    if (!module.handle) {
        CUmodule loaded = nullptr;
        check(cuModuleLoadData(&loaded, compiler_.image(source).c_str()), "loading a kernel");
        module.handle.reset(loaded);
    }
    return module.handle.get();
}

CUfunction CudaDevice::function(const std::string& source, const char* entry) {
    CUfunction found = nullptr;
    check(cuModuleGetFunction(&found, module_of(source), entry), "loading a kernel");
    return found;
}

void CudaDevice::activate() {
    // The driver is asked each time, because the user's own code may have changed this thread's context.
    CUcontext current = nullptr;
    if (cuCtxGetCurrent(&current) == CUDA_SUCCESS && current == context_) return;
    check(cuCtxSetCurrent(context_), "selecting the GPU");
}

void* CudaDevice::allocate(std::size_t bytes) {
    activate();
    CUdeviceptr address = 0;
    const CUresult result = cuMemAlloc(&address, std::max<std::size_t>(bytes, 1));
    if (result == CUDA_ERROR_INVALID_VALUE) throw std::bad_alloc();  // a size beyond the address space
    check(result, "allocating GPU memory");
    return reinterpret_cast<void*>(address);
}

void CudaDevice::release(void* buffer) {
    activate();
    const std::lock_guard lock(capture_mutex_);
    check(cuCtxSynchronize(), "work on the GPU");
    check(cuMemFree(address_of(buffer)), "freeing GPU memory");
}

CUgraphExec CudaDevice::capture(const StepsToCapture& steps) {
    activate();
    const std::lock_guard lock(capture_mutex_);
    return capture_graph(steps);
}

void CudaDevice::synchronize_all() {
    const std::lock_guard lock(capture_mutex_);
    check(cuCtxPushCurrent(context_), "selecting the GPU");
    const CUresult result = cuCtxSynchronize();
    CUcontext popped = nullptr;
    cuCtxPopCurrent(&popped);
    check(result, "work on the GPU");
}

Queue& CudaDevice::queue_of(void* stream) {
    activate();
    const std::lock_guard lock(mutex_);
    const auto found = queues_.find(stream);
    if (found == queues_.end()) throw std::invalid_argument("the stream does not belong to this device");
    return *found->second;
}

plugin::Stream CudaDevice::create_stream() {
    activate();
    auto queue = std::make_unique<Queue>();
    const plugin::Stream stream{queue->stream(), queue->error_record()};
    const std::lock_guard lock(mutex_);
    queues_.emplace(stream.handle, std::move(queue));
    return stream;
}

void CudaDevice::destroy_stream(void* stream) {
    activate();
    std::unique_lock lock(mutex_);
    const auto removed = queues_.extract(stream);
    lock.unlock();  // before the queue's destructor waits
}

void CudaDevice::synchronize(void* stream) {
    queue_of(stream).synchronize();
}

void CudaDevice::upload(void* stream, void* buffer, std::size_t offset, const void* source, std::size_t bytes) {
    queue_of(stream).upload(address_of(buffer, offset), source, bytes);
}

void CudaDevice::download(void* stream, void* target, void* buffer, std::size_t offset, std::size_t bytes) {
    queue_of(stream).download(target, address_of(buffer, offset), bytes);
}

void* CudaDevice::create_event() {
    activate();
    return make_event(CU_EVENT_DEFAULT).release();
}

void CudaDevice::destroy_event(void* event) {
    EventOwner(static_cast<CUevent>(event)).reset();
}

void CudaDevice::record_event(void* stream, void* event) {
    activate();
    check(cuEventRecord(static_cast<CUevent>(event), static_cast<CUstream>(stream)), "recording an event");
}

void CudaDevice::wait_event(void* stream, void* event) {
    activate();
    check(cuStreamWaitEvent(static_cast<CUstream>(stream), static_cast<CUevent>(event), 0), "waiting for an event");
}

double CudaDevice::elapsed_seconds(void* start, void* end) {
    activate();
    float milliseconds = 0;
    check(cuEventSynchronize(static_cast<CUevent>(end)), "waiting for an event");
    check(cuEventElapsedTime(&milliseconds, static_cast<CUevent>(start), static_cast<CUevent>(end)), "timing events");
    return milliseconds * 1e-3;
}

}  // namespace tenon::cuda_custom
