// TENON_PROFILE: each kernel's time, as a trace that Perfetto opens.
#pragma once

#include <functional>

#include "prepared.hpp"

namespace tenon::internal {

bool is_profiling();

/// Calls `launch`, which runs `kernel` on its device's own stream, and adds that to the trace.
void profile_kernel(const Op& op, const Call& call, const Prepared& kernel, Device device,
                    const std::function<void()>& launch);

}  // namespace tenon::internal
