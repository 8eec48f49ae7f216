// Eager launches that wait on the host for a kernel to be compiled.
//
// The program goes on meanwhile, as it does while a GPU works, and so meets the next kernels that need compiling. They
// are all compiled side by side. The launches reach the stream in their order, and before anything else does.
#pragma once

#include <tenon/core/op.hpp>

#include <atomic>
#include <exception>
#include <functional>
#include <list>
#include <mutex>

#include "backends/device_state.hpp"

namespace tenon::internal {

class Plan;

class Backlog final : public WaitingLaunches {
public:
    /// That of a device, which lives for ever.
    static Backlog& of(Device device);

    Backlog();
    ~Backlog() override;

    /// Launches the plan's kernel on the device's own stream, now or later.
    void submit(const Op& op, const Plan& plan, const Call& call, const Array& workspace);

    bool is_empty() const override { return is_empty_.load(std::memory_order_acquire); }

    void flush() noexcept override {
        if (!is_empty()) launch_while([] { return true; });
    }

    void rethrow_failure() override;

private:
    struct Entry;

    void load(const Plan& plan);
    void start_loading(Entry& entry);
    void launch_while(const std::function<bool()>& goes_on) noexcept;

    /// Recursive, because a launch asks for the stream, which flushes.
    std::recursive_mutex mutex_;
    std::list<Entry> entries_;
    bool is_launching_ = false;
    std::exception_ptr failure_;
    std::atomic<bool> is_empty_ = true;
    /// How many more loads go to other threads. Each slow one renews it, so with a filled cache none does.
    std::atomic<int> background_loads_left_ = 0;
};

}  // namespace tenon::internal
