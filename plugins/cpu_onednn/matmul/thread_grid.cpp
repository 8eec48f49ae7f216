#include "thread_grid.hpp"

#include "elementwise/tile_functions.hpp"

namespace tenon::onednn {
namespace {

/// Each block packs its rows of one matrix and its columns of the other, so square ones pack the least. Whole rows are
/// favoured, as the ops before and after a product share out rows. Sums that are kept apart pass to another core.
std::int64_t cost_of(const ThreadGrid& grid, const Gemm& gemm) {
    constexpr std::int64_t barrier = 20'000, per_sum = 6;
    const std::int64_t rows = divide_up(gemm.m, grid.row_parts);
    const std::int64_t columns = round_up(divide_up(gemm.n, grid.column_parts), ThreadGrid::column_multiple);
    return (2 * rows + columns) * divide_up(gemm.k, grid.layers) +
           (grid.layers > 1 ? barrier + per_sum * rows * columns : 0);
}

}  // namespace

ThreadGrid ThreadGrid::of(const Gemm& gemm, std::int64_t count, bool may_have_layers) {
    // A weight that is read in place had better be read by one thread only.
    const std::int64_t most_row_parts = is_better_unpacked(gemm) ? 1 : gemm.m;
    ThreadGrid best{.column_parts = count};
    for (std::int64_t layers = 1; layers <= (may_have_layers ? std::min(count, gemm.k) : 1); ++layers) {
        for (std::int64_t row_parts = 1; row_parts <= std::min(count / layers, most_row_parts); ++row_parts) {
            const ThreadGrid grid{row_parts, count / layers / row_parts, layers};
            if (grid.count() == count && cost_of(grid, gemm) <= cost_of(best, gemm)) best = grid;
        }
    }
    return best;
}

void ThreadGrid::add_layers(const Gemm& gemm, Range rows, float* apart, float* c) const {
    const TileFunction add = arithmetic_function(TENON_OP_ADD, DType::f32);
    for (std::int64_t row = rows.begin; row < rows.end; ++row) {
        float* const total = c + row * gemm.c.leading;
        for (std::int64_t layer = 1; layer < layers; ++layer)
            add(total, total, sums_of(gemm, layer, apart) + row * gemm.n, nullptr, nullptr, gemm.n);
    }
}

void multiply_block(Gemm gemm, const ThreadGrid::Block& block, const float* a, const float* b, float* c,
                    GemmExtras extras) {
    const auto start_of = [](auto* matrix, Steps steps, Range rows, Range columns) {
        return matrix != nullptr ? matrix + rows.begin * steps.row + columns.begin * steps.column : nullptr;
    };
    gemm.m = block.rows.size();
    gemm.n = block.columns.size();
    gemm.k = block.depth.size();
    extras.bias = start_of(extras.bias, {}, block.rows, block.columns);
    panel_gemm(gemm, start_of(a, gemm.a.steps(), block.rows, block.depth),
               start_of(b, gemm.b.steps(), block.depth, block.columns),
               start_of(c, gemm.c.steps(), block.rows, block.columns), extras);
}

}  // namespace tenon::onednn
