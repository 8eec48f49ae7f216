// The plugin `planned`. Its device `planned:N` is card N, without memory: it asks cuda_custom's planners, notes their
// launches, runs nothing, and reads as zeros. So any program shows what it would launch, fused and decomposed alike.
#pragma once

#include "cards.hpp"
#include "planning/recipe.hpp"

namespace tenon::gpu_limits {

struct PlannedLaunch {
    const Card* card;
    cuda_custom::Step step;
};

#pragma GCC visibility push(default)

/// What planning is told of a card.
cuda_custom::Gpu gpu_of(const Card& card);

/// All that have been planned, before any is declined for its size. Of those that differ only in their blocks and
/// parameters, it has the one with the most blocks.
std::vector<PlannedLaunch> planned_launches();

#pragma GCC visibility pop

}  // namespace tenon::gpu_limits
