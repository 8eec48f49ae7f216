// `nll_loss`, `embedding_bag` and `triangle`, which pick elements by more than a list of indices.
#include <limits>

#include "lookup_parameters.hpp"
#include "planning/geometry.hpp"
#include "planning/planners.hpp"

namespace tenon::cuda_custom {
namespace {

/// Of an optional vector.
u64 stride_of(const Problem& problem, int at) {
    return problem.has_input(at) ? problem.input(at).strides[0] : 0;
}

MatrixStrides strides_of(const TensorInfo& matrix) {
    return {static_cast<u64>(matrix.strides[0]), static_cast<u64>(matrix.strides[1])};
}

}  // namespace

std::optional<Recipe> plan_likelihood(const Problem& problem, const Gpu&) {
    const TensorInfo scores = problem.input(0), loss = problem.output(0);
    const std::string_view reduction = problem.text("reduction");
    // A few rounds of one block take less than a second launch.
    const i64 rows = scores.shape[0],
              blocks = rows <= 16 * block_size ? 1 : std::min<i64>(blocks_for(rows / 4), block_size);
    const Likelihood likelihood{.targets = {.count = static_cast<u64>(rows), .size = scores.shape[1]},
                                .scores = strides_of(scores),
                                .target_stride = stride_of(problem, 1),
                                .weight_stride = stride_of(problem, 2),
                                .loss_stride = static_cast<u64>(reduction == "none" ? loss.strides[0] : 0),
                                .ignore_index = problem.integer("ignore_index"),
                                .blocks = static_cast<u32>(blocks),
                                .reduction = reduction == "none"  ? LossReduction::none
                                             : reduction == "sum" ? LossReduction::sum
                                                                  : LossReduction::mean};
    Source source = Addressing(needs_wide_index(problem)).source("likelihood.cu");
    source.type("Element", scores.dtype).type("Loss", loss.dtype);
    Recipe recipe;
    const std::size_t results = problem.input_count();
    const std::vector buffers{error_record,
                              operand(0),
                              operand(1),
                              input_or_null(problem, 2),
                              operand(results),
                              operand(results + 1),
                              recipe.reserve(blocks > 1 ? blocks * 2 * sizeof(double) : 0)};
    recipe.launch(source, "nll_loss", blocks, buffers, likelihood);
    if (blocks > 1) recipe.launch(source, "join_blocks", 1, buffers, likelihood);
    return recipe;
}

std::optional<Recipe> plan_bags(const Problem& problem, const Gpu& gpu) {
    const TensorInfo table = problem.input(0), result = problem.output(0);
    if (!result.is_contiguous()) return std::nullopt;
    const int widest = full_width(table.dtype);
    const bool packs = is_packed({table.shape, {table.strides}}, 0, table, widest) && table.shape[1] % widest == 0 &&
                       result.alignment >= 16 && result.numel() >= gpu.threads();
    const int width = packs ? widest : 1;
    const Bags bags{.indices = {.count = static_cast<u64>(problem.input(1).shape[0]), .size = table.shape[0]},
                    .packs = make_divisor(table.shape[1] / width),
                    .bags = static_cast<u64>(result.shape[0]),
                    .offsets = static_cast<u64>(problem.input(2).shape[0]),
                    .table = strides_of(table),
                    .index_stride = stride_of(problem, 1),
                    .offset_stride = stride_of(problem, 2),
                    .factor_stride = stride_of(problem, 3),
                    .padding_index = problem.integer("padding_idx"),
                    .averages = problem.integer("mean") != 0};
    Source source = Addressing(needs_wide_index(problem)).source("bags.cu").type("Element", table.dtype);
    Recipe recipe;
    recipe.launch(
        source.constant("width", width), "embedding_bag", blocks_for(result.numel() / width),
        {error_record, operand(0), operand(1), operand(2), input_or_null(problem, 3), operand(problem.input_count())},
        bags);
    return recipe;
}

std::optional<Recipe> plan_triangle(const Problem& problem, const Gpu&) {
    constexpr i64 unroll = 4, far = std::numeric_limits<i64>::max();
    const TensorInfo x = problem.input(0), y = problem.output(0);
    Dims rows(x.rank(), 0), columns = rows;
    rows[x.rank() - 2] = columns[x.rank() - 1] = 1;
    const Loop loop = Loop{x.shape, {x.strides, y.strides, rows, columns}}.ordered_by(1).coalesced();
    const i64 diagonal = problem.integer("diagonal");
    const bool is_lower = problem.integer("lower") != 0;
    const Addressing addressing(needs_wide_index(problem), loop.rank());
    Recipe recipe;
    recipe.launch(addressing.source("triangle.cu").type("Element", bits_type(x.dtype)).constant("unroll", unroll),
                  "triangle", blocks_for(ceil_divide(loop.count(), unroll)), first_operands(2),
                  Band{static_cast<u64>(loop.count()), is_lower ? -far : diagonal, is_lower ? diagonal : far},
                  addressing.nest(loop));
    return recipe;
}

}  // namespace tenon::cuda_custom
