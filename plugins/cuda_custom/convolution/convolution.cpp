// Ordinary and local-share convolution and their gradients, as implicit matrix products. An ordinary one is the case of
// a single region. kernels/convolution_cells.cuh explains the terms.
#include "convolution.hpp"

#include <array>
#include <numeric>

#include "matmul/product.hpp"
#include "matmul/sliced_tiling.hpp"
#include "planning/geometry.hpp"
#include "planning/planners.hpp"
#include "stem.hpp"

namespace tenon::cuda_custom {
namespace {

/// The first with asynchronous copies.
constexpr int least_architecture = 80;
/// Along an axis, so that coordinates can be added in 32 bits.
constexpr i64 largest_padded_size = 1 << 28;
/// The kernel's `Tables`, for the largest tile.
constexpr std::size_t table_bytes = 16 << 10;

/// A weight of either kind: its sizes, and its pitches in elements.
struct Filters {
    bool is_local;
    i64 groups;
    Dims window;
    Dims regions;
    i64 group_pitch;
    i64 input_pitch;
    i64 output_pitch;
    Dims tap_pitches;
    Dims region_pitches;
};

/// [out, in / groups, window...], channels-last.
Filters ordinary_filters(const Dims& shape, i64 groups) {
    const Dims window(shape.begin() + 2, shape.end());
    Dims pitches = row_major_strides(window);
    for (auto& pitch : pitches) pitch *= shape[1];
    const i64 filter = pitches[0] * window[0];
    return {.is_local = false,
            .groups = groups,
            .window = window,
            .regions = Dims(window.size(), 1),
            .group_pitch = shape[0] / groups * filter,
            .input_pitch = 1,
            .output_pitch = filter,
            .tap_pitches = pitches,
            .region_pitches = Dims(window.size(), 0)};
}

/// [groups, rows, columns, in, height, width, out], contiguous.
Filters local_filters(const Dims& shape) {
    const Dims pitches = row_major_strides(shape);
    return {.is_local = true,
            .groups = shape[0],
            .window = {shape[4], shape[5]},
            .regions = {shape[1], shape[2]},
            .group_pitch = pitches[0],
            .input_pitch = pitches[3],
            .output_pitch = 1,
            .tap_pitches = {pitches[4], pitches[5]},
            .region_pitches = {pitches[1], pitches[2]}};
}

/// All but the cells and the tiling, or nothing if an axis is too long. Axes that the images lack have one pixel.
std::optional<Convolution> geometry_of(const Problem& problem, const ConvolutionOperands& operands,
                                       const Filters& filters) {
    const bool is_for_data = operands.pass == Pass::backward_data;
    const i64 inputs = operands.input.shape[1] / filters.groups;
    const i64 outputs = operands.output.shape[1] / filters.groups;
    Convolution geometry{.groups = make_divisor(filters.groups),
                         .channels = make_divisor(is_for_data ? outputs : inputs),
                         .columns = static_cast<u32>(is_for_data ? inputs : outputs),
                         .channel_pitch = static_cast<u32>(is_for_data ? filters.output_pitch : filters.input_pitch),
                         .column_pitch = static_cast<u32>(is_for_data ? filters.input_pitch : filters.output_pitch),
                         .group_pitch = static_cast<u32>(filters.group_pitch),
                         .input_sample_pitch = static_cast<u32>(operands.input.shape[1]),
                         .output_sample_pitch = static_cast<u32>(operands.output.shape[1]),
                         .result_count = static_cast<u32>(problem.output(0).numel())};
    std::ranges::fill(geometry.axes, ConvolutionAxis{make_divisor(1), 1, 1, 1, 1, 0, 1, 1, 1});
    const std::size_t rank = filters.window.size();
    for (std::size_t at = 0; at < rank; ++at) {
        const std::size_t axis = rank - 1 - at;
        const i64 input = operands.input.shape[axis + 2];
        const i64 output = operands.output.shape[axis + 2];
        const i64 stride = problem.integers("stride").at(axis);
        const i64 padding = problem.integers("padding").at(axis);
        const i64 dilation = filters.is_local ? 1 : problem.integers("dilation").at(axis);
        if (std::max({input + 2 * padding, stride, dilation}) > largest_padded_size) return std::nullopt;
        geometry.axes[at] = {.region = make_divisor(output / filters.regions[axis]),
                             .input = static_cast<i32>(input),
                             .output = static_cast<i32>(output),
                             .window = static_cast<i32>(filters.window[axis]),
                             .stride = static_cast<i32>(stride),
                             .padding = static_cast<i32>(padding),
                             .dilation = static_cast<i32>(dilation),
                             .tap_period = static_cast<i32>(stride / std::gcd(stride, dilation)),
                             .output_period = static_cast<i32>(dilation / std::gcd(stride, dilation)),
                             .input_pitch = geometry.input_sample_pitch,
                             .output_pitch = geometry.output_sample_pitch,
                             .tap_pitch = static_cast<u32>(filters.tap_pitches[axis]),
                             .region_pitch = static_cast<u32>(filters.region_pitches[axis])};
        geometry.input_sample_pitch *= input;
        geometry.output_sample_pitch *= output;
    }
    return geometry;
}

/// The most taps along `axis` that meet one of the pass's pixels.
i64 most_taps(const ConvolutionAxis& axis, Pass pass) {
    return ceil_divide(axis.window, pass == Pass::backward_data ? axis.tap_period : 1);
}

/// The cells of each size along an axis.
std::vector<Cells> cells_along(const ConvolutionAxis& axis, Pass pass) {
    std::vector<Cells> all;
    const auto add = [&](i64 extent, i64 run, i64 origin, i64 spacing, i64 end) {
        if (extent < 1 || run < 1 || origin >= end) return;
        all.push_back({make_divisor(extent), make_divisor(std::min(run, end - origin)),
                       make_divisor(ceil_divide(end - origin, spacing)), static_cast<i32>(origin),
                       static_cast<i32>(spacing)});
    };
    const auto region = static_cast<i64>(axis.region.value);
    const i64 stride = axis.stride;
    if (pass != Pass::backward_data) {
        add(region, 1, 0, region, axis.output);
    } else if (region == axis.output) {
        add(ceil_divide(axis.input, stride), stride, 0, axis.input, axis.input);
    } else {
        // The first pixels under a region are also read by the one before, each through other taps.
        const i64 shared = std::min(most_taps(axis, pass) - 1, region);
        add(region - shared, stride, shared * stride - axis.padding, region * stride, axis.input);
        add(1, shared * stride, -axis.padding, region * stride, axis.input);
    }
    return all;
}

/// Every choice of a size of cells for each axis, the largest first.
std::vector<CellFamily> families_of(const Convolution& geometry, Pass pass, i64 samples) {
    std::vector<CellFamily> families{{.pixels = static_cast<u32>(samples)}};
    for (std::size_t at = 0; at < std::size(geometry.axes); ++at) {
        std::vector<CellFamily> extended;
        for (const Cells& cells : cells_along(geometry.axes[at], pass)) {
            for (CellFamily family : families) {
                family.axes[at] = cells;
                family.pixels *= cells.extent.value;
                extended.push_back(family);
            }
        }
        families = std::move(extended);
    }
    return families;
}

SlicedWork work_of(const Problem& problem, const Convolution& geometry, std::span<const CellFamily> families,
                   Pass pass) {
    const DType dtype = problem.input(0).dtype;
    auto taps = static_cast<i64>(geometry.channels.value);
    for (const ConvolutionAxis& axis : geometry.axes) taps *= most_taps(axis, pass);
    SlicedWork work{.dtype = dtype,
                    .uses_tensor_cores = size_of(dtype) == 2 || (dtype == DType::f32 && problem.allows_tf32()),
                    .columns = geometry.columns,
                    .depth = pass == Pass::backward_weight ? families[0].pixels : taps,
                    .result_count = geometry.result_count};
    for (const CellFamily& family : families) {
        u64 count = geometry.groups.value;
        for (const Cells& cells : family.axes) count *= cells.run.value * cells.repeats.value;
        work.batches.push_back({static_cast<i64>(count), pass == Pass::backward_weight ? taps : family.pixels});
    }
    return work;
}

/// Completes `geometry`, and returns the number of blocks.
i64 deal_blocks(Convolution& geometry, std::span<const CellFamily> families, const SlicedWork& work,
                const SlicedTiling& tiling) {
    const i64 column_tiles = ceil_divide(work.columns, tiling.tile.columns);
    geometry.column_tiles = make_divisor(column_tiles);
    geometry.chunk = static_cast<u32>(tiling.chunk);
    std::ranges::fill(geometry.families, CellFamily{.first_block = ~0U});
    i64 blocks = 0;
    for (std::size_t at = 0; at < families.size(); ++at) {
        const i64 row_tiles = ceil_divide(work.batches[at].rows, tiling.tile.rows);
        geometry.families[at] = families[at];
        geometry.families[at].row_tiles = make_divisor(row_tiles);
        geometry.families[at].first_block = static_cast<u32>(blocks);
        blocks += work.batches[at].count * row_tiles * column_tiles * tiling.splits;
    }
    return blocks;
}

Source source_for(const ConvolutionOperands& operands, const Filters& filters, const SlicedWork& work,
                  const TileShape& tile) {
    // Each tensor runs along one group's input or output channels, and moves in packs if they are whole.
    const auto width_of = [&](const TensorInfo& tensor, const TensorInfo& image) {
        const int width = full_width(tensor.dtype);
        return tensor.alignment >= 16 && image.shape[1] / filters.groups % width == 0 ? width : 1;
    };
    const int input = width_of(operands.input, operands.input);
    const int output = width_of(operands.output, operands.output);
    const int weight = width_of(operands.weight, filters.is_local ? operands.output : operands.input);
    const bool is_for_data = operands.pass == Pass::backward_data;
    const bool is_for_weight = operands.pass == Pass::backward_weight;

    Source source = Addressing(false).source("convolution.cu").type("Element", work.dtype);
    source.macro("PASS", pass_name(operands.pass));
    source.constant("rank", filters.window.size() == 3 ? 3 : 2).flag("left_runs_along_depth", !is_for_weight);
    tile.define(source, work);
    source.constant("left_width", is_for_data ? output : input)
        .constant("right_width", is_for_weight ? output : weight);
    source.constant("result_width", is_for_data ? input : is_for_weight ? weight : output);
    source.flag("right_runs_along_depth", !is_for_weight && is_for_data == filters.is_local);
    return source.flag("result_runs_along_rows", is_for_weight && !filters.is_local);
}

std::optional<Recipe> plan_implicit(const Problem& problem, const ConvolutionOperands& operands, const Filters& filters,
                                    const Gpu& gpu) {
    if (gpu.architecture < least_architecture ||
        needs_wide_index(std::array{operands.input, operands.weight, operands.output}))
        return std::nullopt;
    if (!operands.input.is_channels_last() || !operands.output.is_channels_last()) return std::nullopt;
    const bool has_bias = problem.has_input(2);
    if (has_bias && !problem.input(2).is_contiguous()) return std::nullopt;
    std::optional<Convolution> geometry = geometry_of(problem, operands, filters);
    if (!geometry) return std::nullopt;

    const std::vector<CellFamily> families = families_of(*geometry, operands.pass, operands.input.shape[0]);
    const SlicedWork work = work_of(problem, *geometry, families, operands.pass);
    const SlicedTiling tiling = choose_tiling(work, gpu);
    const i64 blocks = deal_blocks(*geometry, families, work, tiling);
    if (blocks > most_blocks) return std::nullopt;

    Recipe recipe;
    const std::size_t partial_bytes = tiling.splits * work.result_count * size_of(compute_type(work.dtype));
    const Binding partials = tiling.splits > 1 ? recipe.reserve(partial_bytes) : Binding{};
    const int source = operands.pass == Pass::backward_weight ? 1 : 0;
    recipe.launch(source_for(operands, filters, work, tiling.tile), "convolution", blocks,
                  {operand(source), operand(1 - source), has_bias ? operand(2) : Binding{},
                   operand(problem.input_count()), partials},
                  *geometry);
    recipe.steps.back().shared_bytes = tiling.tile.shared_bytes(work.dtype);
    recipe.steps.back().static_shared_bytes = table_bytes;
    if (tiling.splits > 1)
        add_join(recipe, partials, tiling.splits, problem.output(0), operand(problem.input_count()), gpu);
    return recipe;
}

}  // namespace

ConvolutionOperands operands_of(const Problem& problem) {
    if (problem.op().ends_with("_data"))
        return {Pass::backward_data, problem.output(0), problem.input(1), problem.input(0)};
    if (problem.op().ends_with("_weight"))
        return {Pass::backward_weight, problem.input(1), problem.output(0), problem.input(0)};
    return {Pass::forward, problem.input(0), problem.input(1), problem.output(0)};
}

std::optional<Recipe> plan_convolution(const Problem& problem, const Gpu& gpu) {
    if (std::optional<Recipe> recipe = plan_depthwise(problem, gpu)) return recipe;
    if (std::optional<Recipe> recipe = plan_stem(problem, gpu)) return recipe;
    if (std::optional<Recipe> recipe = plan_product(problem, gpu)) return recipe;
    const ConvolutionOperands operands = operands_of(problem);
    if (!operands.weight.is_channels_last()) return std::nullopt;
    return plan_implicit(problem, operands, ordinary_filters(operands.weight.shape, problem.integer("groups")), gpu);
}

std::optional<Recipe> plan_local_share(const Problem& problem, const Gpu& gpu) {
    const ConvolutionOperands operands = operands_of(problem);
    if (!operands.weight.is_contiguous()) return std::nullopt;
    return plan_implicit(problem, operands, local_filters(operands.weight.shape), gpu);
}

}  // namespace tenon::cuda_custom
