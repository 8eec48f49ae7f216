// The regions that this plugin takes.
#pragma once

#include <tenon/plugin/fusion.hpp>

#include "elementwise/fused_map.hpp"

namespace tenon::cuda_custom {

/// Appends a region's maps, and fails as `FusedMap::append` does.
[[nodiscard]] bool append_maps(const FusedParts& parts, FusedMap& map);

/// Where a step's output goes in memory. An internal value gets a part of the workspace.
Binding home_of(const Region& region, const Region::Step& step, int output, Recipe& recipe);

/// One for each pattern.
using RegionFunction = std::optional<Recipe>(const FusedParts& parts, const Gpu& gpu);

/// Only on Hopper, and only for a matmul, does it take the reduction, which has to sum the rows.
RegionFunction plan_fused_product;

RegionFunction plan_fused_cross_entropy;
RegionFunction plan_fused_group_norm;

/// Backwards, one value may also be summed over the rows.
RegionFunction plan_fused_layer_norm;

/// These take no pooling by averages.
RegionFunction plan_fused_batch_norm;
RegionFunction plan_fused_batch_norm_backward;

}  // namespace tenon::cuda_custom
