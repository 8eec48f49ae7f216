#include "libraries.hpp"

#include <map>

namespace tenon::cudnn {

CudnnLease::CudnnLease(std::unique_lock<std::mutex> lock, cudnnHandle_t leased, CUstream stream,
                       CUstream resting_stream)
    : handle(leased), lock_(std::move(lock)), resting_stream_(resting_stream) {
    check(cudnnSetStream(handle, stream), "cudnnSetStream");
}

// The handle must not keep a stream that its owner may meanwhile capture or destroy.
CudnnLease::~CudnnLease() {
    cudnnSetStream(handle, resting_stream_);
}

Libraries& Libraries::of(const Problem& problem) {
    static std::mutex mutex;
    static auto& devices = *new std::map<int, Libraries>;  // leaked: the driver may be gone at exit
    const std::lock_guard lock(mutex);
    return devices[problem.raw().device_index];
}

cublasLtHandle_t Libraries::cublas() {
    const std::lock_guard lock(cublas_mutex_);
    if (cublas_ == nullptr) {
        cublas_ = create<Owned<cublasLtHandle_t, cublasLtDestroy>>(cublasLtCreate, "cublasLtCreate").release();
    }
    return cublas_;
}

CudnnLease Libraries::cudnn(void* stream) {
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    check(cuStreamIsCapturing(static_cast<CUstream>(stream), &capture), "cuStreamIsCapturing");
    std::unique_lock lock(cudnn_mutex_);
    for (cudnnHandle_t* handle : {&eager_cudnn_, &capturing_cudnn_}) {
        if (*handle == nullptr)
            *handle = create<Owned<cudnnHandle_t, cudnnDestroy>>(cudnnCreate, "cudnnCreate").release();
    }
    const cudnnHandle_t handle = capture == CU_STREAM_CAPTURE_STATUS_NONE ? eager_cudnn_ : capturing_cudnn_;
    return {std::move(lock), handle, static_cast<CUstream>(stream), own_stream()};
}

}  // namespace tenon::cudnn
