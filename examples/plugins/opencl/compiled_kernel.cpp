#include "compiled_kernel.hpp"

#include <algorithm>

namespace opencl {
namespace {

// PoCL compiles a kernel again for each size of work group, and for a grid with a side of 65,535 or more. So groups
// have one size, and the grid is folded into rows.
constexpr std::size_t group_size = 64;
constexpr std::size_t longest_row = 32768;

std::size_t divide_up(std::size_t number, std::size_t divisor) {
    return (number + divisor - 1) / divisor;
}

Owned<cl_kernel> build(cl_context context, cl_device_id device, const char* source) {
    const auto program =
        create("clCreateProgramWithSource", clReleaseProgram, clCreateProgramWithSource, context, 1, &source, nullptr);
    const cl_int status = clBuildProgram(program.get(), 1, &device, "", nullptr, nullptr);
    if (status == CL_BUILD_PROGRAM_FAILURE) {
        throw std::runtime_error(text_of(clGetProgramBuildInfo, program.get(), device, CL_PROGRAM_BUILD_LOG));
    }
    check(status, "clBuildProgram");
    return create("clCreateKernel", clReleaseKernel, clCreateKernel, program.get(), "entry");
}

}  // namespace

void CompiledKernel::compile() {
    const std::lock_guard lock(compile_mutex_);
    if (is_compiled_) return;
    kernel_ = build(context_, device_, source_.c_str());
    check(clGetKernelInfo(kernel_.get(), CL_KERNEL_NUM_ARGS, sizeof parameter_count_, &parameter_count_, nullptr),
          "clGetKernelInfo");

    // PoCL finishes compiling at the first launch. One that does nothing keeps that out of `run`, and out of exit.
    const auto queue =
        create("clCreateCommandQueue", clReleaseCommandQueue, clCreateCommandQueue, context_, device_, 0);
    launch(queue.get(), 1, {});
    check(clFinish(queue.get()), "clFinish");
    is_compiled_ = true;
}

void CompiledKernel::launch(cl_command_queue queue, std::size_t count, std::span<const Argument> arguments) {
    const std::size_t rows = divide_up(count, longest_row);
    const std::size_t grid[] = {divide_up(count, rows * group_size) * group_size, rows};
    const std::size_t group[] = {group_size, 1};

    // Arguments live in the cl_kernel until the launch copies them, so threads must take turns.
    const std::lock_guard lock(launch_mutex_);
    for (cl_uint pair = 0; pair < parameter_count_ / 2; ++pair) {
        const Argument argument = pair < arguments.size() ? arguments[pair] : Argument{};
        check(clSetKernelArg(kernel_.get(), 2 * pair, sizeof(cl_mem), &argument.buffer), "clSetKernelArg");
        check(clSetKernelArg(kernel_.get(), 2 * pair + 1, sizeof(cl_long), &argument.number), "clSetKernelArg");
    }
    check(clEnqueueNDRangeKernel(queue, kernel_.get(), 2, nullptr, grid, group, 0, nullptr, nullptr),
          "clEnqueueNDRangeKernel");
}

}  // namespace opencl
