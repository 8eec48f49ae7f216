// Sharing tensors with other libraries, without a copy. Include <dlpack/dlpack.h> to look inside the struct.
#pragma once

#include <tenon/tensor.hpp>

struct DLManagedTensor;

#pragma GCC visibility push(default)
namespace tenon {

/// Shares a CPU or CUDA tensor, once its queued work is done. The receiver must call the struct's deleter.
DLManagedTensor* to_dlpack(const Tensor& tensor);

/// Takes over `managed`, whose deleter is called when the last view is gone. If this throws, the caller still owns it.
/// The producer's work on the memory must be complete.
Tensor from_dlpack(DLManagedTensor* managed);

}  // namespace tenon
#pragma GCC visibility pop
