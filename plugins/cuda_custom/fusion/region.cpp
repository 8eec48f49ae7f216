#include "region.hpp"

#include "planning/planners.hpp"

namespace tenon::cuda_custom {

bool append_maps(const FusedParts& parts, FusedMap& map) {
    return std::ranges::all_of(parts.maps, [&](const Region::Step* step) { return map.append(parts.region, *step); });
}

Binding home_of(const Region& region, const Region::Step& step, int output, Recipe& recipe) {
    if (!step.problem().has_output(output)) return {};
    const TensorInfo tensor = step.problem().output(output);
    const i64 value = step.outputs[output];
    return region.is_internal(value) ? recipe.reserve(tensor.extent() * size_of(tensor.dtype)) : operand(value);
}

std::optional<Recipe> plan_region(const Problem& problem, const Gpu& gpu) {
    const FusedParts parts(problem);
    if (parts.pooling_kind == FusedParts::Pooling::by_average) return std::nullopt;
    switch (parts.pattern) {
        case FusedParts::Pattern::product: return plan_fused_product(parts, gpu);
        case FusedParts::Pattern::batch_norm: return plan_fused_batch_norm(parts, gpu);
        case FusedParts::Pattern::batch_norm_backward: return plan_fused_batch_norm_backward(parts, gpu);
        case FusedParts::Pattern::layer_norm: return plan_fused_layer_norm(parts, gpu);
        case FusedParts::Pattern::cross_entropy: return plan_fused_cross_entropy(parts, gpu);
        case FusedParts::Pattern::group_norm: return plan_fused_group_norm(parts, gpu);
        default: return std::nullopt;
    }
}

}  // namespace tenon::cuda_custom
