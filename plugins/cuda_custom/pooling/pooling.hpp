// What batch norm borrows from pooling.
#pragma once

#include "planning/recipe.hpp"

namespace tenon::cuda_custom {

/// Adds a launch that finds the argmax of a `max_pool_backward` whose input image is at `x`, and returns their place
/// in the workspace. They are bytes if a window has at most 256 positions. Nothing if the problem is not supported.
std::optional<Binding> add_argmax(Recipe& recipe, const Problem& backward, Binding x);

}  // namespace tenon::cuda_custom
