// Whole models under `tenon check`: the workloads, and a user's ONNX file.
#pragma once

#include "attempts.hpp"

namespace tenon::check {

/// Runs the job's model with every kernel call checked, up to the first that differs. If none does, the model also runs
/// on the other backend, and the outputs are compared. `is_repeated` says that the job's history holds this run.
void check_model(Attempts& attempts, bool is_repeated, Result& result);

}  // namespace tenon::check
