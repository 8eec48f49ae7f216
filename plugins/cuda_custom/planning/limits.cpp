#include "limits.hpp"

#include <algorithm>

namespace tenon::cuda_custom {
namespace {

constexpr i64 most_threads = 1024;
constexpr std::size_t tensor_map_bytes = 128;

std::size_t parameter_bytes(const Step& step) {
    std::size_t words = step.buffers.size();
    for (const Words& parameter : step.parameters) words += parameter.size();
    return words * sizeof(u64) + step.tensor_maps.size() * tensor_map_bytes;
}

}  // namespace

std::optional<std::string> exceeded_limit(const Step& step, const Gpu& gpu) {
    struct Demand {
        const char* unit;
        i64 wanted;
        i64 most;
    };
    const Demand demands[] = {
        {"blocks", step.blocks, most_blocks},
        {"threads in a block", step.threads, most_threads},
        {"bytes of shared memory", static_cast<i64>(step.shared_bytes + step.static_shared_bytes),
         static_cast<i64>(gpu.shared_bytes)},
        {"bytes of parameters", static_cast<i64>(parameter_bytes(step)), gpu.parameter_bytes()},
        {"blocks in a cluster", step.cluster_size, gpu.largest_cluster()},
        // Whatever a block needs, one fits on each multiprocessor.
        {"resident blocks", step.is_cooperative ? step.blocks : 0, gpu.multiprocessors},
    };
    for (const auto& [unit, wanted, most] : demands) {
        if (wanted > most) return std::to_string(wanted) + " " + unit + ", where the GPU has " + std::to_string(most);
    }
    return std::nullopt;
}

std::optional<Recipe> if_within_limits(std::optional<Recipe> recipe, const Gpu& gpu) {
    const auto is_too_large = [&](const Step& step) { return exceeded_limit(step, gpu).has_value(); };
    if (recipe && std::ranges::any_of(recipe->steps, is_too_large)) return std::nullopt;
    return recipe;
}

}  // namespace tenon::cuda_custom
