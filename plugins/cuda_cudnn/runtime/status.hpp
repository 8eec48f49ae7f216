// The one place where each library's status becomes an exception.
#pragma once

#include <cublasLt.h>
#include <cuda.h>
#include <cudnn.h>

#include <memory>
#include <stdexcept>

namespace tenon::cudnn {

/// Why a problem is declined. Thrown from `prepare`, it is logged and the next kernel is asked.
class Unsupported : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

/// Declines the problem unless `condition` holds.
inline void require(bool condition, const char* reason) {
    if (!condition) throw Unsupported(reason);
}

/// Throws unless the call succeeded: Unsupported or std::bad_alloc where the status means that.
void check(CUresult status, const char* call);
void check(cublasStatus_t status, const char* call);
void check(cudnnStatus_t status, const char* call);

template <auto Destroy>
struct Deleter {
    void operator()(auto* handle) const { Destroy(handle); }
};

/// The owner of a library's handle, which is a pointer.
template <class Handle, auto Destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Deleter<Destroy>>;

/// Calls `function(&handle, arguments...)` and returns the handle in an `Owner`.
template <class Owner>
Owner create(auto function, const char* call, auto... arguments) {
    typename Owner::pointer handle = nullptr;
    check(function(&handle, arguments...), call);
    return Owner(handle);
}

}  // namespace tenon::cudnn
