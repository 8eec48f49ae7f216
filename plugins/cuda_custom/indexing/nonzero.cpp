#include "planning/geometry.hpp"
#include "planning/planners.hpp"

namespace tenon::cuda_custom {

std::optional<Recipe> plan_nonzero(const Problem& problem, const Gpu& gpu) {
    const TensorInfo flags = problem.input(0), coordinates = problem.output(0);
    if (!flags.is_contiguous() || !coordinates.is_contiguous()) return std::nullopt;
    const i64 tiles = ceil_divide(flags.numel(), flag_tile);
    const i64 chunk = ceil_divide(tiles, gpu.threads() / block_size) * flag_tile;
    const i64 blocks = ceil_divide(flags.numel(), chunk);
    const Compaction compaction{.flags = static_cast<u64>(flags.numel()),
                                .chunk = static_cast<u64>(chunk),
                                .rows = static_cast<u64>(coordinates.shape[0])};

    Loop shape{flags.shape, {}};
    for (int axis = 0; axis < flags.rank(); ++axis) shape.strides.emplace_back(flags.rank(), 0)[axis] = 1;
    const Addressing addressing(needs_wide_index(problem), flags.rank());
    Source source = addressing.source("nonzero.cu").constant("rank", flags.rank());
    source.flag("is_aligned", flags.alignment >= 16);
    source.constant("width", flags.rank() % 2 == 0 && coordinates.alignment >= 16 ? 2 : 1);

    Recipe recipe;
    const std::vector<Binding> buffers{operand(0), operand(1), recipe.reserve(blocks * sizeof(u64))};
    recipe.launch(source, "count_flags", blocks, buffers, compaction);
    recipe.launch(source, "write_coordinates", blocks, buffers, compaction, addressing.nest(shape));
    return recipe;
}

}  // namespace tenon::cuda_custom
