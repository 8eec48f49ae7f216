// Matrix products in large tiles on tensor cores: with `wgmma` on Hopper, and else with `mma.sync`.
#include "hopper_tiling.hpp"
#include "sliced_tiling.hpp"

namespace tenon::cuda_custom {
namespace {

constexpr i64 copy_bytes = 16;
/// A right factor up to this size stays in the L2 cache while the left one passes by.
constexpr i64 resident_bytes = 8 << 20;
constexpr i64 band_rows = 2048;
/// Copying an element takes as long as `wgmma` saves over `mma.sync` on this many multiply-adds.
constexpr double uses_worth_a_copy = 320;

bool runs_across_depth(const ProductFactor& factor) {
    return !factor.runs_along_depth() && factor.outer_stride == 1;
}

/// `wgmma` transposes only 16-bit factors. For TF32 it needs copies, which pay only if each element is used often.
bool prefers_wgmma(const ProductView& product, const Gpu& gpu) {
    if (!is_hopper(gpu)) return false;
    if (product.dtype != DType::f32 || product.column_sum) return true;
    const auto cost = [](const ProductFactor& factor, const ProductFactor& other) {
        return runs_across_depth(factor) ? uses_worth_a_copy / static_cast<double>(other.size) : 0;
    };
    return cost(product.left, product.right) + cost(product.right, product.left) <= 1;
}

/// Copies a factor to the workspace, unless tensor cores can read it where it is. `batch_strides` are its own.
void make_readable(Recipe& recipe, ProductFactor& factor, Dims& batch_strides, const ProductView& product,
                   bool may_run_across) {
    const i64 pack = full_width(product.dtype);
    const bool is_across = may_run_across && runs_across_depth(factor);
    const i64 line_stride = is_across ? factor.depth_stride : factor.outer_stride;
    if ((is_across || factor.runs_along_depth()) && factor.alignment >= copy_bytes && line_stride > 0 &&
        std::gcd(line_stride, std::gcd(batch_strides[0], batch_strides[1])) % pack == 0)
        return;

    const auto batches = [&](int axis) { return batch_strides[axis] != 0 ? product.batches.shape[axis] : 1; };
    const i64 lines = is_across ? product.depth : factor.size;
    const i64 pitch = ceil_divide(is_across ? factor.size : product.depth, pack) * pack;
    const TensorInfo source{product.dtype,
                            {batches(0), batches(1), factor.size, product.depth},
                            {batch_strides[0], batch_strides[1], factor.outer_stride, factor.depth_stride},
                            factor.alignment};
    const TensorInfo copy{product.dtype,
                          source.shape,
                          {batches(1) * lines * pitch, lines * pitch, is_across ? 1 : pitch, is_across ? pitch : 1},
                          copy_bytes};
    const Binding home = recipe.reserve(batches(0) * copy.strides[0] * size_of(product.dtype));
    add_copy(recipe, source, factor.binding, copy, home);
    factor = {home, factor.size, copy.strides[2], copy.strides[3], copy_bytes};
    for (const int axis : {0, 1}) batch_strides[axis] = batch_strides[axis] != 0 ? copy.strides[axis] : 0;
}

/// For `fetch_matrix`, where `blocks` share the copying of `count` rows or columns.
TensorView view_of(const ProductView& product, const ProductFactor& factor, const Dims& batch_strides, i64 count,
                   i64 blocks) {
    const bool is_along = factor.runs_along_depth();
    TensorView view = swizzled_view(
        factor.binding, product.dtype, is_along ? Dims{product.depth, factor.size} : Dims{factor.size, product.depth},
        {1, is_along ? factor.outer_stride : factor.depth_stride}, {(is_along ? count : strip_rows) / blocks, 1, 1});
    for (const int axis : {1, 0}) {
        view.shape.push_back(batch_strides[axis] != 0 ? product.batches.shape[axis] : 1);
        view.strides.push_back(batch_strides[axis] != 0 ? batch_strides[axis] : view.strides[1]);
    }
    return view;
}

void add_wgmma(Recipe& recipe, const ProductView& product, const FusedMap& map, const Gpu& gpu) {
    const HopperWork work{
        product, map, [&](i64 rows) { return product.batches.count() * ceil_divide(product.left.size, rows); }, true};
    const HopperTiling tiling = choose_tiling(work, gpu);
    launch_on_hopper(recipe, Addressing(product.is_wide).source("hopper_matmul.cu"), work, tiling,
                     words_of(tiles_of(product, tiling.rows() * tiling.cluster_size, tiling.columns)),
                     {view_of(product, product.left, product.batches.strides[0], tiling.rows(), 1),
                      view_of(product, product.right, product.batches.strides[1], tiling.columns, tiling.cluster_size)},
                     gpu);
}

void add_mma(Recipe& recipe, const ProductView& product, const FusedMap& map, const Gpu& gpu) {
    const i64 batches = product.batches.count();
    const SlicedWork work{.dtype = product.dtype,
                          .uses_tensor_cores = true,
                          .batches = {{batches, product.left.size}},
                          .columns = product.right.size,
                          .depth = product.depth,
                          .result_count = batches * product.left.size * product.right.size};
    const auto [tile, chunk, splits] = choose_tiling(work, gpu);
    const MatrixTiles tiles = tiles_of(product, tile.rows, tile.columns);
    const i64 count = batches * static_cast<i64>(tiles.per_matrix.value);
    Source source = Addressing(product.is_wide).source("sliced_matmul.cu");
    tile.define(source.constant("cluster_size", 1).flag("result_runs_along_rows", false), work);
    const ProductGrid grid{count * splits, count, chunk, full_width(splits > 1 ? DType::f32 : product.dtype)};
    Step& step = launch_tiles(recipe, std::move(source), product, map, grid, gpu);
    step.parameters.push_back(words_of(tiles));
    step.shared_bytes = tile.shared_bytes(product.dtype);
}

}  // namespace

MatrixTiles tiles_of(const ProductView& product, i64 stack_rows, i64 tile_columns) {
    const i64 stacks = ceil_divide(product.left.size, stack_rows);
    const i64 column_tiles = ceil_divide(product.right.size, tile_columns);
    const i64 right_bytes = product.right.size * product.depth * static_cast<i64>(size_of(product.dtype));
    const bool needs_bands = right_bytes > resident_bytes && product.right.size > band_rows;
    const auto& strides = product.batches.strides;
    return {.rows = static_cast<u32>(product.left.size),
            .stacks = static_cast<u32>(stacks),
            .per_matrix = make_divisor(stacks * column_tiles),
            .band = make_divisor(needs_bands ? band_rows / stack_rows : 1),
            .inner_batches = make_divisor(product.batches.shape[1]),
            .left_strides = {static_cast<u64>(strides[0][1]), static_cast<u64>(strides[0][0])},
            .right_strides = {static_cast<u64>(strides[1][1]), static_cast<u64>(strides[1][0])}};
}

Recipe plan_tiled_matmul(ProductView product, const FusedMap& map, const Gpu& gpu) {
    const bool uses_wgmma = prefers_wgmma(product, gpu);
    const bool may_run_across = !uses_wgmma || product.dtype != DType::f32;
    Recipe recipe;
    make_readable(recipe, product.left, product.batches.strides[0], product, may_run_across);
    make_readable(recipe, product.right, product.batches.strides[1], product, may_run_across);
    (uses_wgmma ? add_wgmma : add_mma)(recipe, product, map, gpu);
    return recipe;
}

}  // namespace tenon::cuda_custom
