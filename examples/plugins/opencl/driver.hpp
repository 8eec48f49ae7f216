// OpenCL's C API, with exceptions for its statuses and owners for its handles.
#pragma once

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <memory>
#include <new>
#include <stdexcept>
#include <string>

namespace opencl {

/// Tenon answers std::bad_alloc by emptying its memory pool and trying again. Other exceptions reach the user.
inline void check(cl_int status, const char* call) {
    if (status == CL_SUCCESS) return;
    if (status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_HOST_MEMORY ||
        status == CL_INVALID_BUFFER_SIZE) {
        throw std::bad_alloc();
    }
    throw std::runtime_error(std::string(call) + " failed with OpenCL error " + std::to_string(status));
}

/// OpenCL keeps a released object for as long as queued work needs it, which is just what Tenon asks of a device.
template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cl_int (*)(Handle)>;

/// Calls one of the clCreate functions, whose last argument receives the status.
template <class Handle, class Create, class... Arguments>
Owned<Handle> create(const char* call, cl_int (*release)(Handle), Create function, Arguments... arguments) {
    cl_int status = CL_SUCCESS;
    Owned<Handle> handle(function(arguments..., &status), release);
    check(status, call);
    return handle;
}

/// Calls one of the clGet...Info functions for a text.
template <class Query, class... Arguments>
std::string text_of(Query query, Arguments... arguments) {
    std::size_t size = 0;
    check(query(arguments..., 0, nullptr, &size), "a query");
    std::string text(size, '\0');
    check(query(arguments..., size, text.data(), nullptr), "a query");
    return text.substr(0, text.find('\0'));
}

}  // namespace opencl
