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
    CompiledKernel(cl_context context, cl_device_id device, std::string source)
        : context_(context), device_(device), source_(std::move(source)) {}

    /// Must come before `launch`. It does nothing if an earlier call has succeeded. Any thread may call it.
    void compile();

    /// Queues at least `count` work items. Parameters beyond `arguments` are null and 0. Any thread may call it.
    void launch(cl_command_queue queue, std::size_t count, std::span<const Argument> arguments);

private:
    cl_context context_;
    cl_device_id device_;
    std::string source_;
    std::mutex compile_mutex_;
    bool is_compiled_ = false;
    Owned<cl_kernel> kernel_{nullptr, clReleaseKernel};
    cl_uint parameter_count_ = 0;
    std::mutex launch_mutex_;
};

}  // namespace opencl
