// A hook around every allocation and every kernel: for tests that ask what ran, and for TENON_VERIFY.
#pragma once

#include <tenon/core/backend.hpp>
#include <tenon/core/op.hpp>

#include <functional>

#pragma GCC visibility push(default)
namespace tenon {

/// Watches ops run. What an observer itself allocates or applies is not observed.
class Observer {
public:
    virtual ~Observer() = default;

    /// Provides the memory of each new array and workspace. The result's offset must be a multiple of 256.
    virtual Array allocate(const LayoutPtr& layout, Device device) { return Array::empty(layout, device); }

    /// Stands in for each kernel launch, and must call `launch` once.
    virtual void run(const Op& op, const Call& call, const KernelInfo& kernel, const std::function<void()>& launch) = 0;

    /// Stands in for showing a kernel a problem, and must call `ask` once.
    virtual void prepare(const KernelInfo& /*kernel*/, const std::function<void()>& ask) { ask(); }

    /// What becomes of an op that no kernel takes.
    enum class Detour { decomposition, host };

    /// Stands in for such an op, and must call `take` once. The kernels that this runs are observed.
    virtual void detour(const Op& /*op*/, const Call& /*call*/, Detour /*way*/, const std::function<void()>& take) {
        take();
    }
};

/// Puts `observer`, which may be null, in place of any other on this thread while it lives.
class ObserverScope {
public:
    [[nodiscard]] explicit ObserverScope(Observer* observer);
    ~ObserverScope();
    ObserverScope(const ObserverScope&) = delete;
    ObserverScope& operator=(const ObserverScope&) = delete;

    /// The observer in force on this thread, or null.
    static Observer* current();

private:
    Observer* observer_;
    const ObserverScope* outer_;
};

/// Sets the observer of all threads that have no scope open. It must outlive their work.
void set_default_observer(Observer* observer);

}  // namespace tenon
#pragma GCC visibility pop
