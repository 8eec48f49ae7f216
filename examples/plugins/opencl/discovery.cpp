#include "discovery.hpp"

#include <CL/cl_ext.h>

namespace opencl {
namespace {

/// Calls a function that lists handles, first for their number. The status `none` means an empty list.
template <class Handle, class List, class... Arguments>
std::vector<Handle> list_of(const char* call, cl_int none, List list, Arguments... arguments) {
    cl_uint count = 0;
    const cl_int status = list(arguments..., 0, nullptr, &count);
    if (status != none) check(status, call);
    std::vector<Handle> handles(status == none ? 0 : count);
    if (!handles.empty()) check(list(arguments..., count, handles.data(), nullptr), call);
    return handles;
}

}  // namespace

std::vector<cl_device_id> find_devices() {
    const auto platforms = list_of<cl_platform_id>("clGetPlatformIDs", CL_PLATFORM_NOT_FOUND_KHR, clGetPlatformIDs);
    if (platforms.empty()) throw std::runtime_error("no OpenCL platform is installed");

    std::vector<cl_device_id> devices;
    for (cl_platform_id platform : platforms) {
        const auto own =
            list_of<cl_device_id>("clGetDeviceIDs", CL_DEVICE_NOT_FOUND, clGetDeviceIDs, platform, CL_DEVICE_TYPE_ALL);
        devices.insert(devices.end(), own.begin(), own.end());
    }
    if (devices.empty()) throw std::runtime_error("no OpenCL platform has a device");
    return devices;
}

}  // namespace opencl
