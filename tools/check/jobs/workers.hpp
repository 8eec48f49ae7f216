// Jobs in another process, which may crash or hang without ending the run.
#pragma once

#include "job.hpp"

namespace tenon::check {

/// Keeps one worker for as long as it lives, and then starts the next. This process loads no plugin.
std::unique_ptr<Runner> run_in_workers(const CheckArguments& arguments);

}  // namespace tenon::check
