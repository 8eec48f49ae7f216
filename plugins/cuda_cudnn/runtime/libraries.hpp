// The library handles of each device.
#pragma once

#include <tenon/plugin/kernel.hpp>

#include <mutex>

#include "status.hpp"

namespace tenon::cudnn {

using namespace plugin;

/// The most blocks along the second or third axis of a grid. The libraries put samples, heads and groups there, and
/// with more of them fail only once they run, or skip a launch in silence.
constexpr std::int64_t longest_grid_axis = 65'535;

/// Declines the problem unless it has few enough `things` for that.
inline void require_fits_grid(std::int64_t count, const char* things) {
    if (count > longest_grid_axis) throw Unsupported(std::string("there are more than 65,535 ") + things);
}

/// Both libraries compute `alpha * result + beta * output`, and read the factors from the host in the wide type.
inline const void* one(DType dtype) {
    static constexpr float narrow = 1;
    static constexpr double wide = 1;
    return dtype == DType::f64 ? static_cast<const void*>(&wide) : &narrow;
}

/// The factor 0 in either wide type. As beta, it keeps the output from being read.
inline const void* zero() {
    static constexpr double value = 0;
    return &value;
}

/// A cuDNN handle that is bound to one stream, and is this thread's alone until the lease is destroyed.
class CudnnLease {
public:
    CudnnLease(std::unique_lock<std::mutex> lock, cudnnHandle_t leased, CUstream stream, CUstream resting_stream);
    ~CudnnLease();

    const cudnnHandle_t handle;

private:
    std::unique_lock<std::mutex> lock_;
    CUstream resting_stream_;
};

/// One device's handles. Each is made when a `prepare` first needs it, and is never destroyed.
class Libraries {
public:
    /// The handles of the problem's device, whose context must be current.
    static Libraries& of(const Problem& problem);

    /// The stream for work done in `prepare`. It waits for no other stream.
    CUstream own_stream() const { return own_stream_.get(); }

    /// Any number of threads may use it at once.
    cublasLtHandle_t cublas();

    /// A cuDNN handle serves one thread at a time, and `run` cannot afford to make another, so threads take turns.
    CudnnLease cudnn(void* stream);
    CudnnLease cudnn() { return cudnn(own_stream()); }

private:
    using Stream = Owned<CUstream, cuStreamDestroy>;

    Stream own_stream_ = create<Stream>(cuStreamCreate, "cuStreamCreate", CU_STREAM_NON_BLOCKING);
    std::mutex cublas_mutex_;
    cublasLtHandle_t cublas_ = nullptr;
    std::mutex cudnn_mutex_;
    cudnnHandle_t eager_cudnn_ = nullptr;
    /// A capture draws in the streams that a handle forks for grouped convolution, and holds them until it ends.
    cudnnHandle_t capturing_cudnn_ = nullptr;
};

}  // namespace tenon::cudnn
