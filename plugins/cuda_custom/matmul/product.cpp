#include "product.hpp"

#include <bit>

namespace tenon::cuda_custom {
namespace {

/// Below this many multiply-adds, tf32_product.cu's small tiles and quick start win.
constexpr double worth_large_tiles = 1 << 30;

/// A tile of the product, and how threads share it; thin_product.cu has the names.
struct Tiling {
    i64 rows = 1;
    i64 columns = 1;
    i64 step_depth = 1;
    i64 team_size = 1;
    i64 member_stride = 1;
    i64 steps_in_flight = 1;
    bool is_on_tensor_cores = false;
    i64 threads = block_size;
    /// On a multiprocessor. With 0 the compiler saves registers, at the cost of loads in flight.
    i64 resident_blocks = 0;

    i64 round_depth() const { return team_size * step_depth * steps_in_flight; }
};

class ProductPlanner {
public:
    ProductPlanner(const ProductView& product, const Gpu& gpu)
        : product_(product), gpu_(gpu), pack_(std::min(full_width(product.dtype), 4)) {}

    bool is_thin() const {
        const bool has_patches = product_.left.is_patches || product_.right.is_patches;
        return has_patches || std::min({product_.left.size, product_.right.size, product_.depth}) <= thin_size;
    }

    /// Whether a few rows meet many long rows of weights, as in decoding. For more rows, it pays to make quantised
    /// weights plain first.
    bool streams_right() const {
        const i64 most_rows = product_.right.code_bits > 0 ? 8 : 4;
        return streams_to_tensor_cores() || (product_.left.size <= most_rows && has_long_weights());
    }

    bool streams_to_tensor_cores() const {
        const ProductFactor& left = product_.left;
        const bool is_quantized = product_.right.code_bits > 0;
        const bool has_type = product_.dtype == DType::bf16 || (product_.dtype == DType::f16 && !is_quantized);
        return gpu_.architecture >= 80 && has_type && left.size <= (is_quantized ? 32 : thin_size) &&
               has_long_weights() && left.runs_along_depth() && load_width(left, 1, 8) == 8;
    }

    /// So small that a thread can sum the whole depth in about the time of a launch.
    bool is_small() const { return product_.depth <= 4 * shallow_depth && product_.multiply_adds() <= 1 << 22; }

    bool suits_tensor_cores() const {
        const auto copies_quads = [&](const ProductFactor& factor) { return load_width(factor, 4, 4) == 4; };
        return product_.dtype == DType::f32 && product_.allows_tf32 && gpu_.architecture >= 80 &&
               copies_quads(product_.left) && copies_quads(product_.right);
    }

    Recipe on_tensor_cores(const FusedMap& map) const {
        const bool is_large = suits_clusters();
        const i64 side = is_large ? 128 : 64;
        const i64 slice_depth = tf32_slice_size / side;
        const i64 tiles = tile_count({.rows = side, .columns = side});
        const i64 slices = ceil_divide(product_.depth, slice_depth);
        const i64 splits = slices < 8 ? 1 : std::clamp<i64>(gpu_.multiprocessors / tiles, 1, slices / 2);
        const i64 cluster_size = is_large ? largest_cluster : 1;

        Source source = Addressing(false).source("tf32_product.cu");
        source.constant("side", side).constant("stages", tf32_stages(side)).constant("cluster_size", cluster_size);
        source.flag("left_runs_along_depth", product_.left.runs_along_depth());
        source.flag("right_runs_along_depth", product_.right.runs_along_depth());
        Recipe recipe =
            launch(source, map, side, tiles * cluster_size, ceil_divide(slices, is_large ? 1 : splits) * slice_depth);
        recipe.steps[0].shared_bytes = tf32_shared_bytes(side);
        recipe.steps[0].cluster_size = cluster_size;
        return recipe;
    }

    Recipe thin(const FusedMap& map) const {
        const bool is_narrow =
            product_.right.is_patches || std::min(product_.left.size, product_.right.size) <= thin_size;
        const Tiling tiling = streams_to_tensor_cores()                     ? quad_tiling()
                              : streams_right()                             ? streaming_tiling()
                              : is_narrow && product_.depth > shallow_depth ? narrow_tiling()
                                                                            : shallow_tiling();
        const i64 blocks = block_count(tiling);
        const i64 rounds = round_count(tiling);
        const bool is_split = tiling.team_size > 1 && rounds > most_unsplit_rounds && blocks <= gpu_.multiprocessors;
        const i64 splits = is_split ? std::min(2 * gpu_.multiprocessors / blocks, rounds / 2) : 1;

        Source source = Addressing(false).source("thin_product.cu");
        source.constant("tile_rows", tiling.rows).constant("tile_columns", tiling.columns);
        source.constant("step_depth", tiling.step_depth);
        source.flag("is_one_step", tiling.team_size == 1 && tiling.step_depth == product_.depth);
        source.constant("team_size", tiling.team_size).constant("member_stride", tiling.member_stride);
        source.constant("steps_in_flight", tiling.steps_in_flight).constant("resident_blocks", tiling.resident_blocks);
        source.constant("threads", tiling.threads).macro("ON_TENSOR_CORES", tiling.is_on_tensor_cores ? "1" : "0");
        if (streams_right()) source.macro("DEPTH_AHEAD", std::to_string(depth_ahead(tiling)));
        source.macro("LEFT", reader(product_.left, tiling.rows, tiling.step_depth));
        source.macro("RIGHT", reader(product_.right, tiling.columns, tiling.step_depth));
        if (product_.channels > 0)
            source.constant("channels", product_.channels).macro("WINDOW_AXES", product_.window_axes);
        Recipe recipe = launch(source, map, tiling.is_on_tensor_cores ? 1 : tiling.columns, blocks,
                               ceil_divide(rounds, splits) * tiling.round_depth());
        recipe.steps[0].threads = tiling.threads;
        return recipe;
    }

private:
    static constexpr i64 largest_cluster = 4;

    /// Up to this many steps, one after another, take less time than a second launch.
    static constexpr i64 most_unsplit_rounds = 8;

    static constexpr i64 tf32_stages(i64 side) { return side == 128 ? 4 : 3; }

    /// Only the large tiles are shared by a cluster, which needs room for the other blocks' sums.
    static constexpr std::size_t tf32_shared_bytes(i64 side) {
        const i64 own = std::max(tf32_stages(side) * 2 * tf32_slice_size, 2 * side * (side + 4));
        return (own + (side == 128 ? side * side : 0)) * sizeof(float);
    }

    /// Whether large tiles, each on a cluster, fit on the GPU and fill it.
    bool suits_clusters() const {
        if (gpu_.largest_cluster() < largest_cluster || gpu_.shared_bytes < tf32_shared_bytes(128)) return false;
        // Clusters must lie within one part of the GPU, so a few multiprocessors are left over.
        const i64 blocks = tile_count({.rows = 128, .columns = 128}) * largest_cluster;
        return product_.depth >= 512 && blocks > gpu_.multiprocessors * 3 / 4 &&
               blocks <= gpu_.multiprocessors - gpu_.multiprocessors / 16;
    }

    /// The elements that one load can take along the axis of stride 1, for threads that read `outer` by `depth`.
    int load_width(const ProductFactor& factor, i64 outer, i64 depth) const {
        const bool is_along = factor.runs_along_depth();
        if (factor.is_patches || (!is_along && factor.outer_stride != 1)) return 1;
        const i64 aligned = std::max<i64>(factor.alignment / static_cast<i64>(size_of(product_.dtype)), 1);
        const i64 sizes = is_along ? std::gcd(depth, product_.depth) : std::gcd(outer, factor.size);
        const i64 stride = is_along ? factor.outer_stride : factor.depth_stride;
        return static_cast<int>(std::gcd(std::min<i64>(aligned, full_width(product_.dtype)), std::gcd(sizes, stride)));
    }

    /// The object in the kernel that reads `factor`.
    std::string reader(const ProductFactor& factor, i64 outer, i64 depth) const {
        const bool is_left = &factor == &product_.left;
        if (factor.is_patches) return is_left ? "Patches<true>{buffers.left}" : "Patches<false>{buffers.right}";
        if (!is_left && streams_right())
            return "Weights<" + std::to_string(factor.code_bits) + ">{buffers.right, product.right, buffers.scales}";
        const std::string unit = factor.runs_along_depth() ? "depth" : factor.outer_stride == 1 ? "outer" : "none";
        return "Matrix<Unit::" + unit + ", " + std::to_string(load_width(factor, outer, depth)) +
               (is_left ? ">{buffers.left, product.left}" : ">{buffers.right, product.right}");
    }

    i64 tile_count(const Tiling& tiling) const {
        return ceil_divide(product_.left.size, tiling.rows) * ceil_divide(product_.right.size, tiling.columns);
    }

    i64 block_count(const Tiling& tiling) const {
        return tiling.is_on_tensor_cores ? tile_count(tiling) : blocks_for(tile_count(tiling) * tiling.team_size);
    }
    i64 round_count(const Tiling& tiling) const { return ceil_divide(product_.depth, tiling.round_depth()); }

    /// The size of equal parts of at most `limit`.
    static i64 even_part(i64 size, i64 limit) { return ceil_divide(size, ceil_divide(size, limit)); }

    /// Each thread sums the whole depth of its own tile.
    Tiling shallow_tiling() const {
        Tiling tiling{.rows = std::min<i64>(product_.left.size, 4), .columns = std::min(product_.right.size, pack_)};
        const bool packs = product_.depth > 3 * pack_ && product_.depth % pack_ == 0;
        tiling.step_depth = packs ? 2 * pack_ : even_part(product_.depth, 3 * pack_);
        return tiling;
    }

    /// Whether the right factor is many long rows of weights that can be read 16 bytes at a time.
    bool has_long_weights() const {
        const ProductFactor& right = product_.right;
        const i64 widest = full_width(product_.dtype);
        return right.code_bits > 0 || (right.size >= 64 && product_.depth >= 32 * widest && right.runs_along_depth() &&
                                       !product_.left.is_patches && load_width(right, 1, widest) == widest);
    }

    /// The weights in 16 bytes.
    i64 streamed_depth() const {
        return product_.right.code_bits > 0 ? 128 / product_.right.code_bits : full_width(product_.dtype);
    }

    /// How much of each row of weights a block asks for before its turn has come. More would take longer than the
    /// kernel before does, and delay its loads.
    i64 depth_ahead(const Tiling& tiling) const {
        constexpr i64 bytes_per_multiprocessor = 64 << 10;
        const i64 blocks = std::min<i64>(ceil_divide(block_count(tiling), gpu_.multiprocessors), 4);
        const i64 rows = blocks * tiling.columns * (tiling.is_on_tensor_cores ? 1 : block_size / tiling.team_size);
        return std::min(bytes_per_multiprocessor / 16 / rows * tiling.step_depth, product_.depth);
    }

    /// As quad_sums.cuh says. The fewer the blocks, the more warps each has. Long ones fill a multiprocessor, or two of
    /// them would share the first that the kernel before has left.
    Tiling quad_tiling() const {
        Tiling tiling{.rows = 8 * ceil_divide(product_.left.size, 8),
                      .columns = 16,
                      .step_depth = streamed_depth(),
                      .is_on_tensor_cores = true};
        const i64 step_registers = (product_.right.code_bits > 0 ? 10 : 8) + tiling.rows / 8 * tiling.step_depth / 2;
        const i64 registers = step_registers <= 26 ? 64 : 128, resident_threads = (64 << 10) / registers;
        const i64 wanted_threads = block_count(tiling) > 2 * gpu_.multiprocessors || product_.depth < 2048 ? block_size
                                   : product_.depth < 4096 ? 2 * block_size
                                                           : 4 * block_size;
        // The warps' sums meet in shared memory.
        tiling.threads = std::min(wanted_threads, tiling.rows <= 8 ? resident_threads : 2 * block_size);
        tiling.team_size = tiling.threads / 8;
        tiling.resident_blocks = resident_threads / tiling.threads;
        tiling.steps_in_flight = even_part(round_count(tiling), std::max<i64>((registers - 16) / step_registers, 1));
        return tiling;
    }

    /// The weights are asked for all at once, as far as registers go, by enough threads to fill the GPU.
    Tiling streaming_tiling() const {
        Tiling tiling{
            .rows = even_part(product_.left.size, 4), .columns = 2, .step_depth = streamed_depth(), .team_size = 32};
        tiling.steps_in_flight = std::min<i64>(round_count(tiling), 2);
        while (tiling.team_size < block_size && round_count(tiling) > 1) tiling.team_size *= 2;
        if (tiling.team_size < block_size && tiling.steps_in_flight > 1 &&
            block_count(tiling) < 2 * gpu_.multiprocessors) {
            tiling.steps_in_flight /= 2;
            tiling.team_size *= 2;
        }
        return tiling;
    }

    /// A tile spans the short side, and a team shares the depth so that a warp reads whole sectors of the long
    /// factor.
    Tiling narrow_tiling() const {
        const bool is_tall = product_.right.is_patches || product_.right.size <= product_.left.size;
        const ProductFactor& longer = is_tall ? product_.left : product_.right;
        const bool is_along = longer.size == 1 || longer.depth_stride <= longer.outer_stride;
        Tiling tiling{.rows = is_along && longer.size < 4096 ? 1 : std::min(longer.size, pack_),
                      .columns = even_part((is_tall ? product_.right : product_.left).size, thin_size),
                      .step_depth = pack_};
        if (!is_tall) std::swap(tiling.rows, tiling.columns);

        const i64 tiles = tile_count(tiling);
        if (is_along) {
            const auto has_room = [&] {
                return tiling.team_size < 32 || tiles * tiling.team_size < gpu_.threads() / 4;
            };
            while (tiling.team_size < block_size && round_count(tiling) > 2 && has_room()) tiling.team_size *= 2;
            return tiling;
        }
        const auto with_teams = [&](i64 teams) {
            return Tiling{tiling.rows, tiling.columns, tiling.step_depth, block_size / teams, teams};
        };
        tiling = with_teams(std::min<i64>(static_cast<i64>(std::bit_ceil(static_cast<u64>(tiles))), 8));
        // Few blocks: narrow them, down to one sector of each row, if that saves splitting the depth.
        if (round_count(with_teams(2)) > most_unsplit_rounds) return tiling;
        while (tiling.member_stride > 2 && round_count(tiling) > 2 && 2 * block_count(tiling) <= gpu_.multiprocessors)
            tiling = with_teams(tiling.member_stride / 2);
        return tiling;
    }

    /// Launches `blocks` for each `chunk` of the depth.
    Recipe launch(const Source& source, const FusedMap& map, i64 tile_columns, i64 blocks, i64 chunk) const {
        Recipe recipe;
        const i64 splits = ceil_divide(product_.depth, chunk);
        launch_product(recipe, source, product_, map, {blocks * splits, blocks, chunk, std::gcd(pack_, tile_columns)},
                       gpu_);
        return recipe;
    }

    const ProductView& product_;
    Gpu gpu_;
    /// The elements in a usual load.
    i64 pack_;
};

}  // namespace

void add_join(Recipe& recipe, Binding partials, i64 splits, const TensorInfo& result, Binding home, const Gpu& gpu) {
    const DType wide = compute_type(result.dtype);
    const int width = result.alignment >= 16 && result.numel() % full_width(wide) == 0 ? full_width(wide) : 1;
    const Lines lines = share_lines({.count = result.numel(),
                                     .length = splits,
                                     .runs_along = false,
                                     .across = width,
                                     .element_size = static_cast<int>(size_of(wide))},
                                    gpu);
    recipe.launch(Addressing(false).source("join_splits.cu").type("Element", result.dtype).constant("width", width),
                  "join_splits", blocks_for(lines), {partials, home}, lines);
}

Step& launch_product(Recipe& recipe, Source source, const ProductView& product, const FusedMap& map,
                     const ProductGrid& grid, const Gpu& gpu) {
    const Loop loop = map.loop();
    const Loop rows = loop.without(product.column_axes).coalesced();
    const Loop columns = loop.over(product.column_axes).coalesced();
    const i64 splits = ceil_divide(product.depth, grid.chunk);
    const auto width = static_cast<int>(std::gcd(grid.widest, columns.shape.back()));
    source.type("Element", product.dtype).constant("columns", "Index(" + std::to_string(columns.count()) + ")");
    source.macro("IS_SPLIT", splits > 1 ? "1" : "0");
    map.define_plane(source, rows, columns, width);

    const auto strides_of = [](const ProductFactor& factor) {
        return FactorStrides{static_cast<u64>(factor.outer_stride), static_cast<u64>(factor.depth_stride)};
    };
    const SingleProduct sizes{.rows = static_cast<u64>(rows.count()),
                              .depth = static_cast<u64>(product.depth),
                              .chunk = static_cast<u64>(grid.chunk),
                              .splits = static_cast<u64>(splits),
                              .blocks_per_chunk = make_divisor(grid.blocks_per_chunk),
                              .left = strides_of(product.left),
                              .right = strides_of(product.right)};
    const auto sum_size = static_cast<int>(size_of(compute_type(product.dtype)));
    const std::optional<ColumnSum>& totals = product.column_sum;
    const i64 groups = ceil_divide(rows.count(), summed_rows);
    const i64 partial_count = totals ? groups * columns.count() : splits > 1 ? splits * loop.count() : 0;
    const Binding partials = recipe.reserve(partial_count * sum_size);
    if (totals) source.macro("COLUMN_TERM", map.output_name(totals->term));
    const std::vector<Binding> buffers =
        map.bindings({product.left.binding, product.right.binding, product.right.scales, product.bias, partials});
    const std::size_t first = recipe.steps.size();
    recipe.launch(source, "product", grid.blocks, buffers, sizes);
    if (splits > 1) {
        const Lines lines = share_lines(
            {.count = loop.count(), .length = splits, .runs_along = false, .across = width, .element_size = sum_size},
            gpu);
        recipe.launch(source, "join", blocks_for(lines), buffers, sizes, lines);
    }
    if (totals) add_join(recipe, partials, groups, totals->tensor, totals->binding, gpu);
    return recipe.steps[first];
}

Step& launch_tiles(Recipe& recipe, Source source, const ProductView& product, const FusedMap& map, ProductGrid grid,
                   const Gpu& gpu) {
    // The first is the sums, and an access of more than 16 bytes would be made in halves that waste sectors.
    const std::vector<TensorInfo> tensors = map.tensors();
    for (const TensorInfo& tensor : std::span(tensors).subspan(1)) {
        if (tensor.numel() > product.right.size) grid.widest = std::min<i64>(grid.widest, full_width(tensor.dtype));
    }
    source.constant("bias_stride", product.bias.kind != Binding::Kind::null ? product.bias_stride : -1);
    source.flag("left_runs_along_depth", product.left.runs_along_depth());
    source.flag("right_runs_along_depth", product.right.runs_along_depth());
    return launch_product(recipe, std::move(source), product, map, grid, gpu);
}

bool suits_single_product(const ProductView& product, const Gpu& gpu) {
    const ProductPlanner planner(product, gpu);
    if (product.batches.count() > 1 || product.is_wide) return false;
    if (product.right.code_bits > 0) return planner.streams_right();
    return planner.is_thin() || planner.is_small() ||
           (planner.suits_tensor_cores() && product.multiply_adds() < worth_large_tiles);
}

bool streams_to_tensor_cores(const ProductView& product, const Gpu& gpu) {
    return suits_single_product(product, gpu) && ProductPlanner(product, gpu).streams_to_tensor_cores();
}

Recipe plan_single_product(const ProductView& product, const FusedMap& map, const Gpu& gpu) {
    const ProductPlanner planner(product, gpu);
    return !planner.is_thin() && planner.suits_tensor_cores() ? planner.on_tensor_cores(map) : planner.thin(map);
}

}  // namespace tenon::cuda_custom
