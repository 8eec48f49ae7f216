// What the core does for ops in which other processes take part.
#pragma once

#include <tenon/core/op.hpp>

namespace tenon::internal {

/// The byte that every collective on `device` has as one more output, after its own. No kernel touches it, but the
/// compiler sees writes to memory that outlives a call, which it neither drops, merges nor reorders.
const Array& order_token(Device device);

/// Runs what this thread has recorded if that holds a collective, which other ranks may be waiting for.
void start_recorded_collectives();

/// The device's second stream, which now waits for all that has been queued. Null if there is none.
void* fork_second_stream(Device device);

/// Makes what is queued from now on wait for the second stream.
void join_second_stream(Device device);

/// Runs collectives on a device's second stream, so that work which is queued after them need not wait. Where a device
/// has none, and in a compiled function, whose replay does the same, it is `apply`.
class SideWork {
public:
    SideWork() = default;
    ~SideWork();
    SideWork(const SideWork&) = delete;
    SideWork& operator=(const SideWork&) = delete;

    /// Starts `op` on `array` in place, after all that has been queued. Nothing may use the array until `join`.
    void start(const Op& op, const Array& array, const Attributes& attributes);

    /// Makes what is queued from now on wait for all that has been started. The host does not wait.
    void join();

private:
    /// Operands and workspaces, which the pool would otherwise hand to the first stream too early.
    std::vector<Array> in_use_;
};

}  // namespace tenon::internal
