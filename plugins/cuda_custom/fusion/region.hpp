// The regions that this plugin takes.
#pragma once

#include "elementwise/fused_map.hpp"

namespace tenon::cuda_custom {

/// A region whose steps are any number of maps, with at most one other op before them and one after.
struct MapsBetween {
    const Region& region;
    const Region::Step* head = nullptr;
    std::vector<const Region::Step*> maps;
    const Region::Step* tail = nullptr;

    /// Appends the maps, and fails as `FusedMap::append` does.
    [[nodiscard]] bool append_to(FusedMap& map) const;
    /// Where a step's output goes in memory. An internal value gets a part of the workspace.
    Binding home_of(const Region::Step& step, int output, Recipe& recipe) const;
};

using RegionFunction = std::optional<Recipe>(const MapsBetween& parts, const Gpu& gpu);

/// A matmul or a convolution, and maps; on Hopper also a matmul, maps and a sum over the rows.
RegionFunction plan_fused_product;
/// `cross_entropy` and its own `cross_entropy_backward`.
RegionFunction plan_fused_cross_entropy;

/// A `layer_norm` or `layer_norm_backward` among maps. With the latter, one value may also be summed over the rows.
std::optional<Recipe> plan_fused_layer_norm(const Region& region, const Region::Step& norm, const Gpu& gpu);
/// `batch_norm`, maps, and optionally `max_pool`, its `max_pool_winners` and `pack_bits`.
std::optional<Recipe> plan_fused_batch_norm(const Region& region, const Gpu& gpu);
/// Optionally `unpack_bits` and either `max_pool_backward` or `max_unpool`, then maps and `batch_norm_backward`.
std::optional<Recipe> plan_fused_batch_norm_backward(const Region& region, const Gpu& gpu);

}  // namespace tenon::cuda_custom
