#include "device.hpp"

namespace opencl {

OpenClDevice::OpenClDevice(cl_device_id id)
    : id_(id),
      context_(create("clCreateContext", clReleaseContext, clCreateContext, nullptr, 1, &id, nullptr, nullptr)),
      queue_(create("clCreateCommandQueue", clReleaseCommandQueue, clCreateCommandQueue, context_.get(), id, 0)),
      error_record_(buffer_of({TENON_FAULT_NONE, 0, 0})) {}

OpenClDevice& OpenClDevice::of(const Problem& problem) {
    return static_cast<OpenClDevice&>(*static_cast<Device*>(problem.raw().device));
}

void* OpenClDevice::allocate(std::size_t bytes) {
    return create("clCreateBuffer", clReleaseMemObject, clCreateBuffer, context_.get(), CL_MEM_READ_WRITE, bytes,
                  nullptr)
        .release();
}

void OpenClDevice::release(void* buffer) {
    check(clReleaseMemObject(static_cast<cl_mem>(buffer)), "clReleaseMemObject");
}

Stream OpenClDevice::create_stream() {
    return {.handle = queue_.get(), .error_record = error_record_.get()};
}

void OpenClDevice::synchronize(void* stream) {
    const std::lock_guard lock(error_mutex_);  // so that a fault is reported once
    std::int64_t fault[3];
    download(stream, fault, error_record_.get(), 0, sizeof fault);  // waits for all that was queued before it
    if (fault[0] == TENON_FAULT_NONE) return;

    const std::int64_t none = TENON_FAULT_NONE;
    upload(stream, error_record_.get(), 0, &none, sizeof none);
    throw std::runtime_error(fault_message(fault[0], fault[1], fault[2]));
}

// It waits, because Tenon may reuse `source` at once.
void OpenClDevice::upload(void*, void* buffer, std::size_t offset, const void* source, std::size_t bytes) {
    const auto memory = static_cast<cl_mem>(buffer);
    check(clEnqueueWriteBuffer(queue_.get(), memory, CL_TRUE, offset, bytes, source, 0, nullptr, nullptr),
          "clEnqueueWriteBuffer");
}

void OpenClDevice::download(void*, void* target, void* buffer, std::size_t offset, std::size_t bytes) {
    const auto memory = static_cast<cl_mem>(buffer);
    check(clEnqueueReadBuffer(queue_.get(), memory, CL_TRUE, offset, bytes, target, 0, nullptr, nullptr),
          "clEnqueueReadBuffer");
}

Owned<cl_mem> OpenClDevice::buffer_of(Dims numbers) const {
    return create("clCreateBuffer", clReleaseMemObject, clCreateBuffer, context_.get(), CL_MEM_COPY_HOST_PTR,
                  numbers.size() * sizeof numbers[0], numbers.data());
}

CompiledKernel& OpenClDevice::kernel(const std::string& source) {
    const std::lock_guard lock(kernels_mutex_);
    return kernels_.try_emplace(source, context_.get(), id_, source).first->second;
}

}  // namespace opencl
