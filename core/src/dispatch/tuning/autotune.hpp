// Finding the fastest right kernel among those that have accepted a request.
#pragma once

#include <optional>

#include "dispatch/prepared.hpp"

namespace tenon::internal {

/// Checks `kernels` and times those that are right. A null one stands for the parts of a region. Returns
/// the winner's position, or nothing if there is no memory for a trial, none is right, or the first cannot run on
/// scratch data.
std::optional<std::size_t> autotune(const Request& request, const Layouts& outputs,
                                    const std::vector<std::unique_ptr<Prepared>>& kernels);

/// "cpu_onednn/gemm", or "parts".
std::string candidate_name(const Prepared* kernel);

}  // namespace tenon::internal
