#include "region.hpp"

#include "planning/planners.hpp"

namespace tenon::cuda_custom {

bool MapsBetween::append_to(FusedMap& map) const {
    return std::all_of(maps.begin(), maps.end(), [&](const Region::Step* step) { return map.append(region, *step); });
}

Binding MapsBetween::home_of(const Region::Step& step, int output, Recipe& recipe) const {
    if (!step.problem().has_output(output)) return {};
    const TensorInfo tensor = step.problem().output(output);
    const i64 value = step.outputs[output];
    return region.is_internal(value) ? recipe.reserve(tensor.extent() * size_of(tensor.dtype)) : operand(value);
}

std::optional<Recipe> plan_region(const Problem& problem, const Gpu& gpu) {
    const Region region(problem);
    for (const Region::Step& step : region.steps()) {
        if (step.op().starts_with("layer_norm")) return plan_fused_layer_norm(region, step, gpu);
    }
    if (region.steps().front().op() == "batch_norm") return plan_fused_batch_norm(region, gpu);
    if (region.steps().back().op() == "batch_norm_backward") return plan_fused_batch_norm_backward(region, gpu);

    MapsBetween parts{region};
    for (const Region::Step& step : region.steps()) {
        if (parts.tail != nullptr) return std::nullopt;
        if (step.op() == "map") {
            parts.maps.push_back(&step);
        } else {
            (&step == &region.steps().front() ? parts.head : parts.tail) = &step;
        }
    }

    const std::string_view head = parts.head != nullptr ? parts.head->op() : "";
    const std::string_view tail = parts.tail != nullptr ? parts.tail->op() : "";
    if (head == "cross_entropy" && tail == "cross_entropy_backward") return plan_fused_cross_entropy(parts, gpu);
    if (!head.empty() && (tail.empty() || tail == "reduce")) return plan_fused_product(parts, gpu);
    return std::nullopt;
}

}  // namespace tenon::cuda_custom
