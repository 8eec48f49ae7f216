// One op on operands of given layouts, as the plan cache and the kernels are asked for it.
#pragma once

#include <tenon/core/op.hpp>

#include "backends/backend.hpp"

namespace tenon::internal {

/// For each destination, the input that is the very same elements, or -1.
using Aliases = SmallVector<int, 6>;

/// What decides the choice of a kernel, apart from the op and its operands.
struct Dispatch {
    const Backend* backend = nullptr;
    std::uint32_t flags = 0;
    int thread_count = 1;
    /// Whether kernels are chosen by timing.
    bool tunes = false;
    /// Asks for the outputs' layouts alone, where the op is likely to be fused before it needs a kernel.
    bool is_provisional = false;
    /// Takes the default kernel for now where autotuning would be needed, since the problem may never come again.
    bool postpones_autotuning = false;

    /// With the process's present settings, or those of this thread's DispatchScope.
    static Dispatch on(const Backend& backend);

    bool operator==(const Dispatch& other) const = default;
};

/// Has this thread dispatch as it did when some work was recorded, whatever has been set since.
class DispatchScope {
public:
    explicit DispatchScope(const Dispatch& dispatch);
    ~DispatchScope();
    DispatchScope(const DispatchScope&) = delete;
    DispatchScope& operator=(const DispatchScope&) = delete;

private:
    Dispatch dispatch_;
    std::optional<BackendScope> backend_;
    const Dispatch* outer_;
};

/// Everything on which a plan depends. It borrows from the caller of `apply`.
struct Request {
    const Op& op;
    const Dispatch& dispatch;
    const Signature& signature;
    const Aliases& aliases;
};

/// A `tenon_tensor::alignment`; 0 for an immediate.
inline int alignment_of(const Array& array) {
    if (array.is_immediate()) return 0;
    const Storage& storage = *array.storage();
    const auto start = storage.is_borrowed() ? reinterpret_cast<std::uintptr_t>(storage.own_buffer()) : 0;
    const std::uintptr_t bits = (start + array.offset()) | 16;
    return static_cast<int>(bits & -bits);
}

}  // namespace tenon::internal
