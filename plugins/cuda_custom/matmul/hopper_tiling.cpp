#include "hopper_tiling.hpp"

#include <bit>
#include <limits>

namespace tenon::cuda_custom {
namespace {

/// Strips, columns, teams and consumers.
constexpr HopperTiling shapes[] = {
    {2, 192, 2, 2}, {2, 128, 2, 2}, {2, 128, 3, 3}, {2, 64, 2, 2},  {1, 64, 2, 2},  {1, 192, 2, 2}, {4, 64, 2, 2},
    {1, 256, 1, 2}, {2, 128, 1, 2}, {1, 192, 1, 3}, {2, 192, 1, 2}, {1, 128, 1, 2}, {1, 64, 1, 2},
};

// The model counts a multiprocessor's clock cycles.
constexpr double sums_per_cycle = 32;     // each over one slice
constexpr double cycles_per_line = 2.35;  // to bring it from the L2 cache
/// Of multiplying and copying, the quicker still costs this much of its time.
constexpr double hidden_share = 0.15;
constexpr double stored_bytes_per_cycle = 20;
constexpr double instructions_per_cycle = 40;  // of the map, in one warp group
constexpr double joined_bytes_per_cycle = 8;
constexpr double cycles_per_launch = 4000;

constexpr i64 most_stages = 8;
constexpr i64 barrier_bytes = most_stages * 2 * sizeof(u64);

i64 slice_count(const ProductView& product) {
    return ceil_divide(product.depth, hopper_slice_depth(product.dtype));
}

i64 stack_count(const HopperWork& work, const HopperTiling& tiling) {
    return work.count_stacks(tiling.rows() * tiling.cluster_size) *
           ceil_divide(work.product.right.size, tiling.columns);
}

/// Whether the map does more than store the sums.
bool has_epilogue(const FusedMap& map) {
    return map.instruction_count() > 4;
}

/// A bit for each of the map's inputs that has more than a number for each column.
u64 streamed_inputs(const HopperWork& work) {
    const std::vector<TensorInfo> tensors = work.map.tensors();
    u64 bits = 0;
    for (int at = 1; at < std::min(work.map.input_count(), 64); ++at)
        bits |= u64{tensors[at].numel() > work.product.right.size} << at;
    return bits;
}

/// Whether a thread can hold its sums, and eight items of each streamed input. The sums that it has staged by then make
/// room for the rest. Spilling would cost more than any tiling gains.
bool has_registers(const HopperWork& work, const HopperTiling& tiling) {
    const i64 sums = tiling.strips * tiling.columns / 2, items = 32 * std::popcount(streamed_inputs(work));
    return sums <= 32 || sums + items <= (tiling.consumers == 2 ? 232 : 160);
}

double cycles_of(const HopperWork& work, const HopperTiling& tiling, const Gpu& gpu) {
    const i64 splits = ceil_divide(slice_count(work.product), tiling.chunk);
    const i64 stacks = stack_count(work, tiling) * splits;
    const auto turns = static_cast<double>(ceil_divide(stacks, gpu.multiprocessors / tiling.cluster_size));
    const auto area = static_cast<double>(tiling.rows() * tiling.columns);
    const auto lines = static_cast<double>(tiling.rows() + tiling.columns);
    const double multiplying = area / sums_per_cycle;
    const double copying = lines * cycles_per_line;
    const double loop = static_cast<double>(tiling.chunk) *
                        (std::max(multiplying, copying) + hidden_share * std::min(multiplying, copying));

    const auto bytes = static_cast<double>(splits > 1 ? sizeof(float) : size_of(work.product.dtype));
    const double storing = area * bytes / stored_bytes_per_cycle;
    const i64 instructions = splits == 1 && has_epilogue(work.map) ? work.map.instruction_count() : 0;
    const double ending = storing + area * static_cast<double>(instructions) / instructions_per_cycle;
    // Teams share the tensor cores and the way to memory, and each has its own tiles to get through.
    const double cycles = std::max(
        {turns * loop + ending, loop + turns * storing, turns * (loop + ending) / static_cast<double>(tiling.teams)});
    if (splits == 1) return cycles;
    const double partials = static_cast<double>(stacks * tiling.cluster_size) * area * bytes;
    return cycles + cycles_per_launch + partials / joined_bytes_per_cycle / static_cast<double>(gpu.multiprocessors);
}

}  // namespace

void define_multiply_async(Source& source, const AsyncProduct& product) {
    const i64 count = product.columns / 2;
    i64 next = 0;
    const auto names = [&](i64 more) {
        std::string list;
        for (; more > 0; --more) list += "%" + std::to_string(next++) + (more > 1 ? ", " : "");
        return list;
    };
    const bool is_tf32 = product.dtype == DType::f32, is_held = product.left == AsyncProduct::in_registers;
    const std::string type = is_tf32 ? ".tf32" : std::string(".") + name_of(product.dtype);
    std::string text = "wgmma.mma_async.sync.aligned.m64n" + std::to_string(product.columns) + (is_tf32 ? "k8" : "k16");
    text += ".f32" + type + type + " {" + names(count) + "}, ";
    // The upper half of a description says that lines are swizzled, and that eight of them take 1,024 bytes.
    const auto describe = [&](const std::string& name) {
        return "mov.b64 " + name + ", {" + names(1) + ", 0x40000040}; ";
    };
    std::string start = "{ .reg .pred adds; .reg .b64 left, right; " + (is_held ? "" : describe("left"));
    text += (is_held ? "{" + names(4) + "}" : "left") + ", right, adds, 1, 1";
    start += describe("right");
    start += "setp.ne.b32 adds, " + names(1) + ", 0; ";
    for (const AsyncProduct::Factor factor : {product.left, product.right}) {
        if (!is_tf32 && factor != AsyncProduct::in_registers)
            text += factor == AsyncProduct::along_depth ? ", 0" : ", 1";
    }
    std::string sums;
    for (i64 at = 0; at < count; ++at) sums += (at > 0 ? ", \"+f\"(sums[" : "\"+f\"(sums[") + std::to_string(at) + "])";
    const std::string left = is_held ? R"("r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]))" : R"("r"(left))";
    source.function(
        "void multiply_async(f32 (&sums)[" + std::to_string(count) + "], " +
            (is_held ? "const u32 (&left)[4]" : "u32 left") + ", u32 right, int adds)",
        "asm volatile(\"" + start + text + "; }\" : " + sums + " : " + left + R"(, "r"(right), "r"(adds));)");
}

TensorView swizzled_view(Binding address, DType dtype, Dims shape, Dims strides, Dims lines) {
    lines.insert(lines.begin(), hopper_slice_depth(dtype));
    return {.address = address,
            .dtype = dtype,
            .shape = std::move(shape),
            .strides = std::move(strides),
            .box = std::move(lines),
            .swizzle_bytes = line_bytes,
            .rounds_to_tf32 = dtype == DType::f32};
}

HopperTiling choose_tiling(const HopperWork& work, const Gpu& gpu) {
    const i64 slices = slice_count(work.product);
    HopperTiling best;
    double least = std::numeric_limits<double>::infinity();
    for (HopperTiling tiling : shapes) {
        if (!has_registers(work, tiling)) continue;
        // No split, or as many as give each multiprocessor a whole number of tiles.
        for (i64 turns = 0; turns <= (work.product.column_sum ? 0 : 4); ++turns) {
            const i64 splits = turns * gpu.multiprocessors / stack_count(work, tiling);
            tiling.chunk = ceil_divide(slices, std::max<i64>(splits, 1));
            if (const double cycles = cycles_of(work, tiling, gpu); cycles < least) {
                least = cycles;
                best = tiling;
            }
        }
    }
    // Sharing a factor saves traffic, but a padded stack or a further turn would cost more than that gains.
    HopperTiling paired = best;
    paired.cluster_size = 2;
    const bool has_pairs = work.allows_clusters && 2 * stack_count(work, paired) == stack_count(work, best);
    return has_pairs && cycles_of(work, paired, gpu) <= least ? paired : best;
}

void launch_on_hopper(Recipe& recipe, Source source, const HopperWork& work, const HopperTiling& tiling, Words tiles,
                      std::vector<TensorView> factors, const Gpu& gpu) {
    const ProductView& product = work.product;
    const i64 splits = ceil_divide(slice_count(product), tiling.chunk);
    const auto staged_size = static_cast<i64>(splits > 1 ? sizeof(float) : size_of(product.dtype));
    // The map's code is repeated for each part of the tile that is staged, so a long one gets few parts.
    const bool stages_all = staged_size == 2 && tiling.columns <= 192 && has_epilogue(work.map);
    const i64 staged_columns = stages_all ? tiling.columns : line_bytes / staged_size;
    const i64 rest = tiling.consumers * strip_rows * (staged_columns + staging_padding) * staged_size + barrier_bytes;
    const i64 stage_bytes = (tiling.rows() + tiling.columns) * line_bytes;
    const i64 stages = std::min((static_cast<i64>(gpu.shared_bytes) - rest) / stage_bytes, most_stages);
    const i64 shared_bytes = stages * stage_bytes + rest;

    source.constant("tile_rows", tiling.rows()).constant("tile_columns", tiling.columns);
    source.constant("strips", tiling.strips).constant("teams", tiling.teams).constant("consumers", tiling.consumers);
    source.constant("cluster_size", tiling.cluster_size).constant("stages", stages);
    source.constant("staged_columns", staged_columns).constant("shared_bytes", shared_bytes);
    source.constant("streamed_inputs", std::to_string(streamed_inputs(work)) + "ULL");
    const auto kind_of = [](const ProductFactor& factor) {
        return factor.runs_along_depth() ? AsyncProduct::along_depth : AsyncProduct::across_depth;
    };
    define_multiply_async(source, {product.dtype, tiling.columns, kind_of(product.left), kind_of(product.right)});

    const i64 stacks = stack_count(work, tiling);
    const i64 clusters = std::min(stacks * splits, gpu.multiprocessors / tiling.cluster_size);
    const ProductGrid grid{.blocks = clusters * tiling.cluster_size,
                           .blocks_per_chunk = stacks,
                           .chunk = tiling.chunk * hopper_slice_depth(product.dtype),
                           .widest = 16 / staged_size};
    Step& step = launch_tiles(recipe, std::move(source), product, work.map, grid, gpu);
    step.parameters.push_back(std::move(tiles));
    step.tensor_maps = std::move(factors);
    step.threads = (tiling.consumers + 1) * 128;
    step.cluster_size = tiling.cluster_size;
    step.shared_bytes = shared_bytes;
}

}  // namespace tenon::cuda_custom
