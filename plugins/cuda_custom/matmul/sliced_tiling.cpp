#include "sliced_tiling.hpp"

#include <limits>

#include "convolution/convolution_parameters.hpp"
#include "planning/geometry.hpp"

namespace tenon::cuda_custom {
namespace {

constexpr TileShape tile_shapes[] = {
    {64, 64, 32, 16}, {256, 16, 32, 16}, {256, 32, 32, 32}, {128, 64, 32, 32}, {256, 64, 64, 32}, {128, 128, 64, 32},
};

// The model counts a multiprocessor's clock cycles.
constexpr double cycles_per_line = 2.5;  // to bring `slice_bytes` from the L2 cache
constexpr double multiply_adds_per_cycle = 128;
constexpr double cycles_per_launch = 4000;
constexpr double partials_per_cycle = 2;
/// What a block spends before and after its main loop, in slices.
constexpr i64 overhead_slices = 4;
/// A block that is alone on its multiprocessor has nothing to hide its barriers behind.
constexpr double lone_block_penalty = 1.3;

/// The sums that a thread has registers for, in bytes.
constexpr i64 most_sum_bytes = 256;

i64 sum_bytes(const TileShape& tile, DType dtype) {
    // The factors of f64 take twice the registers too.
    return tile.rows * tile.columns / block_size * (dtype == DType::f64 ? 16 : 4);
}

i64 tile_count(const SlicedWork& work, const TileShape& tile) {
    i64 count = 0;
    for (const ProductBatch& batch : work.batches) count += batch.count * ceil_divide(batch.rows, tile.rows);
    return count * ceil_divide(work.columns, tile.columns);
}

double cycles_of(const SlicedWork& work, const SlicedTiling& tiling, i64 slice_depth, const Gpu& gpu) {
    const TileShape& tile = tiling.tile;
    double slice = cycles_per_line * static_cast<double>(tile.rows + tile.columns);
    if (!work.uses_tensor_cores)
        slice += static_cast<double>(tile.rows * tile.columns * slice_bytes) / 4 / multiply_adds_per_cycle;
    const i64 turns = ceil_divide(tile_count(work, tile) * tiling.splits, gpu.multiprocessors);
    const i64 slices = tiling.chunk / slice_depth + overhead_slices;
    const double cycles = (turns == 1 ? lone_block_penalty : static_cast<double>(turns)) * static_cast<double>(slices);
    if (tiling.splits == 1) return cycles * slice;
    const auto partials = static_cast<double>(tiling.splits * work.result_count);
    return cycles * slice + cycles_per_launch +
           partials / partials_per_cycle / static_cast<double>(gpu.multiprocessors);
}

}  // namespace

i64 TileShape::resident_blocks(DType dtype) const {
    return sum_bytes(*this, dtype) < most_sum_bytes && rows < 256 ? 3 : 2;
}

std::size_t TileShape::shared_bytes(DType dtype) const {
    const i64 slices = stages() * (rows + columns + i64{2} * slice_padding) * slice_bytes;
    const i64 sums = rows * columns + std::max(rows, columns) * tile_padding;
    return std::max<std::size_t>(slices, sums * size_of(compute_type(dtype)));
}

void TileShape::define(Source& source, const SlicedWork& work) const {
    source.flag("uses_tensor_cores", work.uses_tensor_cores);
    source.constant("tile_rows", rows).constant("tile_columns", columns);
    source.constant("warp_rows", warp_rows).constant("warp_columns", warp_columns);
    source.constant("stages", stages()).constant("resident_blocks", resident_blocks(work.dtype));
}

SlicedTiling choose_tiling(const SlicedWork& work, const Gpu& gpu) {
    const auto slice_depth = static_cast<i64>(slice_bytes / size_of(work.dtype));
    const i64 slices = ceil_divide(work.depth, slice_depth);
    SlicedTiling best{};
    double least = std::numeric_limits<double>::infinity();
    for (const TileShape& tile : tile_shapes) {
        if (sum_bytes(tile, work.dtype) > most_sum_bytes) continue;
        // No split, or as many as give each multiprocessor a whole number of blocks.
        for (i64 turns = 0; turns <= 2 * tile.resident_blocks(work.dtype); ++turns) {
            const i64 splits = std::max<i64>(turns * gpu.multiprocessors / tile_count(work, tile), 1);
            const i64 chunk = ceil_divide(slices, splits);
            const SlicedTiling tiling{tile, chunk * slice_depth, ceil_divide(slices, chunk)};
            if (const double cycles = cycles_of(work, tiling, slice_depth, gpu); cycles < least) {
                least = cycles;
                best = tiling;
            }
        }
    }
    return best;
}

}  // namespace tenon::cuda_custom
