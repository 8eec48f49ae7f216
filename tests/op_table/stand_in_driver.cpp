// Lets the CUDA plugins load and list their kernels where there is no GPU. The toolkit's stub answers to the name
// libcuda.so.1 and has every symbol. The functions here go before its own, and report one device, which is never
// opened.
#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop
#include <dlfcn.h>

#include <cstdio>

namespace {

// If this fails, the plugins are rejected, with the missing library as the reason.
[[maybe_unused]] void* const stub = dlopen(DRIVER_STUB, RTLD_NOW);

template <class T>
CUresult answer(T* place, T value) {
    *place = value;
    return CUDA_SUCCESS;
}

}  // namespace

CUresult cuInit(unsigned /*flags*/) {
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
    return answer(version, CUDA_VERSION);
}

CUresult cuDeviceGetCount(int* count) {
    return answer(count, 1);
}

CUresult cuDeviceGet(CUdevice* device, int index) {
    return answer(device, index);
}

CUresult cuDeviceGetName(char* name, int size, CUdevice /*device*/) {
    std::snprintf(name, size, "stand-in");
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(std::size_t* bytes, CUdevice /*device*/) {
    return answer<std::size_t>(bytes, 0);
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute /*attribute*/, CUdevice /*device*/) {
    return answer(value, 0);
}
