// Finding out which kernels a piece of work will time, so that they compile side by side and not trial by trial.
#pragma once

#include "dispatch/prepared.hpp"

namespace tenon::internal {

class Plan;
class PlanCache;

/// While it lives, this thread times nothing. It gets tentative plans instead, which end with the rehearsal.
class Rehearsal {
public:
    static inline thread_local Rehearsal* active = nullptr;

    Rehearsal() : outer_(std::exchange(active, this)) {}
    ~Rehearsal() { active = outer_; }
    Rehearsal(const Rehearsal&) = delete;
    Rehearsal& operator=(const Rehearsal&) = delete;

    std::vector<std::shared_ptr<const Plan>> tentative;
    /// The kernels that would have been timed against those of the plans.
    std::vector<std::unique_ptr<Prepared>> rivals;
    /// Where `find_plan` looks the tentative plans up.
    std::shared_ptr<PlanCache> plans;

private:
    Rehearsal* outer_;
};

}  // namespace tenon::internal
