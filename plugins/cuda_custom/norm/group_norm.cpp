// `group_norm` and its gradient, alone or with the maps around them.
#include "layer_parameters.hpp"
#include "mapped_norm.hpp"
#include "planning/planners.hpp"

namespace tenon::cuda_custom {
namespace {

std::optional<Recipe> plan_mapped(const std::optional<MappedNorm>& mapped, const Gpu& gpu) {
    if (!mapped) return std::nullopt;
    const Problem& problem = mapped->norm;
    const bool is_backward = mapped->is_backward;
    if (!(is_backward ? problem.has_input(3) : problem.has_output(1))) return std::nullopt;
    const TensorInfo& x = mapped->result;
    const i64 samples = x.shape[0];
    const i64 channels = x.shape[1];
    const i64 groups = problem.integer("groups");
    const i64 pixels = x.numel() / samples / channels;
    const int width = channels % full_width(x.dtype) == 0 ? full_width(x.dtype) : 1;

    // Each sample has its share of the GPU.
    Gpu share = gpu;
    share.multiprocessors = ceil_divide(gpu.multiprocessors, samples);
    const Lines rows = share_lines({.count = channels,
                                    .length = pixels,
                                    .runs_along = false,
                                    .across = width,
                                    .element_size = static_cast<int>(size_of(x.dtype)),
                                    .may_split = true},
                                   share);
    const Lines by_group = share_lines({.count = samples * groups, .length = channels / groups * rows.splits}, gpu);
    const GroupNorm norm{.pixels = static_cast<u64>(pixels),
                         .channels = static_cast<u64>(channels),
                         .groups = static_cast<u64>(groups),
                         .group_size = make_divisor(channels / groups),
                         .splits = make_divisor(rows.splits),
                         .eps = is_backward ? 0 : problem.real("eps")};

    Recipe recipe;
    std::vector<Binding> buffers = mapped->buffers;
    const auto reserve_statistic = [&] { return recipe.reserve(samples * groups * size_of(mapped->wide)); };
    if (is_backward) buffers.insert(buffers.end(), {reserve_statistic(), reserve_statistic()});
    for (const int at : {2, 3}) {
        if (buffers[at].kind == Binding::Kind::null && !is_backward) buffers[at] = reserve_statistic();
    }
    buffers.push_back(recipe.reserve(samples * rows.splits * channels * 2 * sizeof(double)));
    buffers = mapped->map.bindings(buffers);
    const Source source = mapped->source(is_backward ? "group_norm_backward.cu" : "group_norm.cu", width);
    recipe.launch(source, "sum_chunks", samples * blocks_for(rows), buffers, rows, norm);
    recipe.launch(source, "sum_groups", blocks_for(by_group), buffers, by_group, norm);
    recipe.launch(source, "write_rows", samples * blocks_for(rows), buffers, rows, norm);
    if (is_backward && (problem.has_output(1) || problem.has_output(2))) {
        const Lines by_channel = share_lines(
            {.count = channels, .length = samples * rows.splits, .runs_along = false, .element_size = 16}, gpu);
        recipe.launch(source, "sum_channels", blocks_for(by_channel), buffers, by_channel);
    }
    return recipe;
}

}  // namespace

std::optional<Recipe> plan_group_norm(const Problem& problem, const Gpu& gpu) {
    return plan_mapped(MappedNorm::of(problem), gpu);
}

std::optional<Recipe> plan_fused_group_norm(const FusedParts& parts, const Gpu& gpu) {
    return plan_mapped(MappedNorm::of(parts), gpu);
}

}  // namespace tenon::cuda_custom
