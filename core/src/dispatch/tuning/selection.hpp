// Choosing one of a backend's kernels for a request.
#pragma once

#include "dispatch/prepared.hpp"

namespace tenon::internal {

struct Choice {
    /// Null if no kernel accepts the request, or if it is a region whose parts are the better way.
    std::unique_ptr<Prepared> kernel;
    /// Whether autotuning was postponed.
    bool is_tentative = false;
};

Choice select_kernel(const Request& request, const Layouts& outputs);

}  // namespace tenon::internal
