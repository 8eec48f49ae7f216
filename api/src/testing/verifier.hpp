// Checking each kernel call of a running program.
#pragma once

#include <mutex>

#include "case.hpp"
#include "memory_guard.hpp"

namespace tenon::differential {

/// Guards every kernel call, and recomputes it from copies of its operands. It runs one kernel at a time.
class Verifier : public MemoryGuard {
public:
    Array allocate(const LayoutPtr& layout, Device device) override;
    void run(const Op& op, const Call& call, const KernelInfo& kernel, const std::function<void()>& launch) override;

protected:
    /// The inputs and then the outputs, on the CPU; and the case that applies `op` to such copies.
    static std::vector<Array> copy_operands(const Call& call);
    static Case case_of(const Op& op, const Call& call, const std::vector<Array>& before);

    /// By default the reference's own kernels are left alone.
    virtual bool checks(const KernelInfo& kernel) const { return kernel.plugin != "cpu_reference"; }

    /// Adds the oracle's results to `record`, and says how the kernel's outputs differ from them, if they do. `before`
    /// holds the operands as the kernel found them.
    virtual std::optional<std::string> judge(const Op& op, const Call& call, const KernelInfo& kernel,
                                             const std::vector<Array>& before, Case& record);

    /// Is given a call that has failed, with the reason as its note. Returns the message of the KernelFault.
    virtual std::string report(const Case& record) = 0;

private:
    std::mutex mutex_;
};

}  // namespace tenon::differential
