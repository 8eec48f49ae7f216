// One call, tried on the selected backend against the oracle or against another backend.
#pragma once

#include "evaluate.hpp"
#include "jobs/job.hpp"

namespace tenon::check {

struct Trial {
    Verdict verdict = Verdict::passed;
    std::string reason;
    /// With the oracle's results.
    Case call;
    std::set<std::string> kernels;
    double share_of_tolerance = 0;
};

/// Tries `call`, with output gradients drawn from `sampler`. It is skipped if another backend than cpu_reference is
/// selected, yet nothing of that backend's was used.
Trial run_trial(Case call, Sampler sampler, const std::string& against);

/// Gives the oracle's results to a call that is known to fail, without running it on the backend again.
Trial with_expectations(Trial failure, Sampler sampler);

/// Runs `call` on the backend that is compared with.
Outcome run_on_other(const std::string& backend, Case& call);

/// Holds `ours` to `theirs`, which the backend `against` gave. Each may be off by the bounds that `trial` has from the
/// oracle, and the reason of a failure says which of them is.
void compare_backends(Trial& trial, const Outcome& ours, const Outcome& theirs, const std::string& against);

using TryCall = std::function<Trial(Case)>;

/// The simplest call that can be found which still fails.
Trial shrink(Trial failure, const TryCall& try_call);

}  // namespace tenon::check
