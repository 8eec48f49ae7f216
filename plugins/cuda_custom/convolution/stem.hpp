// Convolutions of few channels, as at the stem of a network.
#pragma once

#include "planning/recipe.hpp"

namespace tenon::cuda_custom {

/// Takes a 2-d, 16-bit `convolution` or `convolution_backward_weight` of at most four channels and a multiple of 32
/// filters, with a small window and stride, from Ampere on.
std::optional<Recipe> plan_stem(const Problem& problem, const Gpu& gpu);

}  // namespace tenon::cuda_custom
