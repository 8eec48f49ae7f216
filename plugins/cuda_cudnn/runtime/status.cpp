#include "status.hpp"

#include <array>
#include <string>

namespace tenon::cudnn {

void check(CUresult status, const char* call) {
    if (status == CUDA_SUCCESS) return;
    if (status == CUDA_ERROR_OUT_OF_MEMORY) throw std::bad_alloc();
    const char* name = nullptr;
    cuGetErrorName(status, &name);
    throw std::runtime_error(std::string(call) + ": " + (name != nullptr ? name : "unknown CUDA error"));
}

void check(cublasStatus_t status, const char* call) {
    if (status == CUBLAS_STATUS_SUCCESS) return;
    if (status == CUBLAS_STATUS_ALLOC_FAILED) throw std::bad_alloc();
    const std::string message = std::string(call) + ": " + cublasLtGetStatusName(status);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_ARCH_MISMATCH) throw Unsupported(message);
    throw std::runtime_error(message);
}

void check(cudnnStatus_t status, const char* call) {
    if (status == CUDNN_STATUS_SUCCESS) return;
    if (status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
        status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED) {
        throw std::bad_alloc();
    }
    std::array<char, 512> detail{};
    cudnnGetLastErrorString(detail.data(), detail.size());
    std::string message = std::string(call) + ": " + cudnnGetErrorString(status);
    if (detail[0] != '\0') message += std::string(" (") + detail.data() + ")";
    if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED) throw Unsupported(message);
    throw std::runtime_error(message);
}

}  // namespace tenon::cudnn
