// Running plans on scratch memory during `prepare`, to choose among them and to learn whether they run at all.
#pragma once

#include <functional>

#include "libraries.hpp"

namespace tenon::cudnn {

/// A plan, and its place among the proposals of the library's heuristic.
struct Candidate {
    int rank;
    std::unique_ptr<Plan> plan;
};

using Candidates = std::vector<Candidate>;

/// Builds the `count` best plans, or as many as there are, from the proposal of rank `first` on.
using Propose = std::function<Candidates(int count, int first)>;

/// Tells whether a candidate computes what it should. An empty one trusts them all.
using Judge = std::function<bool(const Candidate&)>;

/// How many candidates are worth building: one if the problem is small or tentative, or must be deterministic.
int candidate_limit(const Problem& problem, double multiply_adds);

/// Of the first `limit` candidates that include a right one, the right one that takes the least device time on scratch
/// memory, or the first if that memory cannot be had. The choice is kept on disk, so that next time only that one is
/// built. Declines the problem if there is none.
std::unique_ptr<Plan> fastest(const Problem& problem, int limit, const Propose& propose, const Judge& is_right);

/// The first element of the first output when all operands consist of the byte `filling`. Declines if it cannot run.
double first_result(const Problem& problem, const Plan& plan, unsigned char filling);

/// Runs `plan` once if scratch memory can be had, and returns it. cuDNN's fixed-function calls refuse a problem only
/// when they are run, and its first use of a kernel loads code, for which `run` must not wait.
std::unique_ptr<Plan> rehearsed(const Problem& problem, std::unique_ptr<Plan> plan);

}  // namespace tenon::cudnn
