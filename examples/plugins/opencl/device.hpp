// One OpenCL device: its memory, its queue and its compiled kernels.
#pragma once

#include <tenon/plugin/device.hpp>
#include <tenon/plugin/kernel.hpp>

#include <map>

#include "compiled_kernel.hpp"

namespace opencl {

using namespace tenon::plugin;

/// A buffer is a cl_mem, which Tenon passes back with a byte offset and never looks into. Every stream is the same
/// in-order queue, so there is no need for events. Tenon never destroys a device, so tensors may outlive `main`.
class OpenClDevice : public Device {
public:
    explicit OpenClDevice(cl_device_id id);

    /// The device on which a problem is to run.
    static OpenClDevice& of(const Problem& problem);

    void* allocate(std::size_t bytes) override;
    void release(void* buffer) override;
    Stream create_stream() override;
    void synchronize(void* stream) override;
    void upload(void* stream, void* buffer, std::size_t offset, const void* source, std::size_t bytes) override;
    void download(void* stream, void* target, void* buffer, std::size_t offset, std::size_t bytes) override;

    /// A new buffer that holds `numbers`. Unlike an upload, it does not wait for the queue.
    Owned<cl_mem> buffer_of(Dims numbers) const;

    /// The kernel with this source, which is shared by all plans that ask for it.
    CompiledKernel& kernel(const std::string& source);

private:
    cl_device_id id_;
    Owned<cl_context> context_;
    Owned<cl_command_queue> queue_;
    Owned<cl_mem> error_record_;
    std::mutex error_mutex_;
    std::map<std::string, CompiledKernel> kernels_;
    std::mutex kernels_mutex_;
};

}  // namespace opencl
