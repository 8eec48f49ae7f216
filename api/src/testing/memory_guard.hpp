// Catching kernels that touch the wrong memory.
#pragma once

#include <tenon/core/observer.hpp>
#include <tenon/verify.hpp>

namespace tenon::differential {

/// "matmul cpu_onednn/default".
std::string describe(const KernelInfo& kernel);

/// Fills new memory with NaN and surrounds it with guard bytes. Throws KernelFault if a kernel changes any byte of its
/// operands' storages but the elements of its outputs and its workspace. For one thread at a time.
class MemoryGuard : public Observer {
public:
    /// Guard bytes hide reads past the end from a sanitizer, so they can be left out.
    explicit MemoryGuard(bool has_guard_bytes = true) : guard_bytes_(has_guard_bytes ? 512 : 0) {}

    Array allocate(const LayoutPtr& layout, Device device) override;
    void run(const Op& op, const Call& call, const KernelInfo& kernel, const std::function<void()>& launch) override;

private:
    std::size_t guard_bytes_;
    std::uint64_t allocations_ = 0;
};

}  // namespace tenon::differential
