// Sharing tensors with other libraries, without a copy. Include <dlpack/dlpack.h> to look inside the structs.
#pragma once

#include <tenon/tensor.hpp>

#include <optional>

struct DLManagedTensor;
struct DLManagedTensorVersioned;

#pragma GCC visibility push(default)
namespace tenon {

/// Shares a CPU or CUDA tensor, once its queued work is done. The receiver must call the struct's deleter, which on a
/// GPU waits for the work on every stream before the memory can be used again.
DLManagedTensor* to_dlpack(const Tensor& tensor);

/// The same in the struct of DLPack 1.
DLManagedTensorVersioned* to_dlpack_versioned(const Tensor& tensor);

/// Options of `from_dlpack`.
struct DlpackOptions {
    /// True always copies, and false never does. If it is left out, what cannot be shared is copied: read-only memory,
    /// and with a warning a tensor with negative strides.
    std::optional<bool> copy = {};
};

/// Takes over `managed`, whose deleter is called when the last view is gone, or once it has been copied. If this
/// throws, the caller still owns it. On a GPU it first waits for the work on every stream.
Tensor from_dlpack(DLManagedTensor* managed, const DlpackOptions& options = {});
Tensor from_dlpack(DLManagedTensorVersioned* managed, const DlpackOptions& options = {});

}  // namespace tenon
#pragma GCC visibility pop
