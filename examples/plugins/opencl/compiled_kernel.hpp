// Compiling and launching the function `entry` of kernels/entry.cl.
#pragma once

#include <mutex>
#include <span>

#include "driver.hpp"

namespace opencl {

/// Two of the kernel's parameters, which come in such pairs.
struct Argument {
    cl_mem buffer = nullptr;
    cl_long number = 0;
};

/// Shapes, strides and dtypes are all data, so one of these serves every plan of an op.
class CompiledKernel {
public:
    CompiledKernel(cl_context context, cl_device_id device, const std::string& source);

    /// Queues at least `count` work items. Parameters beyond `arguments` are null and 0. Any thread may call it.
    void launch(cl_command_queue queue, std::size_t count, std::span<const Argument> arguments);

private:
    Owned<cl_kernel> kernel_;
    cl_uint parameter_count_ = 0;
    std::mutex mutex_;
};

}  // namespace opencl
