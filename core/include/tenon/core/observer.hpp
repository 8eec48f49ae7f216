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

    /// Stands in for each kernel launch, and must call `launch` once. It is not told of decompositions, only of the
    /// kernels that they run.
    virtual void run(const Op& op, const Call& call, const KernelInfo& kernel, const std::function<void()>& launch) = 0;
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
