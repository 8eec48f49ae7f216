// A broad supply of ops for a device to plan.
#pragma once

#include <string>
#include <vector>

namespace tenon::gpu_limits {

/// Runs the samples of `tenon check`, layers of real sizes in every floating dtype, and the steps of `tenon bench` on
/// `backend`, with TF32 and without. Returns the errors that were not meant to happen.
std::vector<std::string> run_problems(const std::string& backend);

}  // namespace tenon::gpu_limits
