#include "region.hpp"

#include "planning/planners.hpp"

namespace tenon::cuda_custom {
namespace {

/// Of the integers that ABI 1.1 adds, only a quantised weight's codes are taken.
bool has_newer_integers(const Region::Step& step) {
    const Problem problem = step.problem();
    const auto is_newer = [](const TensorInfo& tensor) { return traits_of(tensor.dtype).since > 0; };
    for (int at = 0; at < std::max(problem.input_count(), problem.output_count()); ++at) {
        if (problem.has_input(at) && is_newer(problem.input(at)) && step.op() != "quantized_linear") return true;
        if (problem.has_output(at) && is_newer(problem.output(at))) return true;
    }
    return false;
}

}  // namespace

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
    if (parts.pooling_kind == FusedParts::Pooling::by_average ||
        std::ranges::any_of(parts.region.steps(), has_newer_integers))
        return std::nullopt;
    switch (parts.pattern) {
        case FusedParts::Pattern::product:
        case FusedParts::Pattern::quantized_product: return plan_fused_product(parts, gpu);
        case FusedParts::Pattern::batch_norm: return plan_fused_batch_norm(parts, gpu);
        case FusedParts::Pattern::batch_norm_backward: return plan_fused_batch_norm_backward(parts, gpu);
        case FusedParts::Pattern::layer_norm: return plan_fused_layer_norm(parts, gpu);
        case FusedParts::Pattern::cross_entropy: return plan_fused_cross_entropy(parts, gpu);
        case FusedParts::Pattern::group_norm: return plan_fused_group_norm(parts, gpu);
        default: return std::nullopt;
    }
}

}  // namespace tenon::cuda_custom
