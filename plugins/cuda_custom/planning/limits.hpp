// Keeping recipes that a GPU could not launch from reaching it.
#pragma once

#include "recipe.hpp"

namespace tenon::cuda_custom {

/// Names the limit of `gpu` that a launch exceeds, as far as that shows before its kernel is compiled.
std::optional<std::string> exceeded_limit(const Step& step, const Gpu& gpu);

/// `recipe`, or nothing if one of its launches exceeds a limit. Another kernel or the decomposition then takes the op.
std::optional<Recipe> if_within_limits(std::optional<Recipe> recipe, const Gpu& gpu);

}  // namespace tenon::cuda_custom
