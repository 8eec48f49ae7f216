// Gathers, scatters and `searchsorted`.
#include <array>
#include <bit>
#include <utility>

#include "elementwise/map.hpp"
#include "planning/planners.hpp"
#include "sort.hpp"

namespace tenon::cuda_custom {
namespace {

Indexing indexing_of(const Problem& problem) {
    const i64 axis = problem.integer("axis");
    const TensorInfo indices = problem.input(1);
    return {.count = static_cast<u64>(indices.numel()),
            .length = static_cast<u64>(indices.shape[axis]),
            .size = problem.input(0).shape[axis],
            .wraps = problem.integer("wrap") != 0};
}

/// Moves the stride along `axis` of each of `operands` out of the loop, for a kernel that picks its own place there.
AxisStrides take_strides(Loop& loop, i64 axis, std::initializer_list<int> operands) {
    AxisStrides strides{};
    for (const int number : operands) strides.of[number] = std::exchange(loop.strides[number][axis], 0);
    return strides;
}

/// The same iterations, such that neighbouring threads tend to reach neighbouring elements of `tensor`.
Loop in_order_of(Loop loop, const TensorInfo& tensor) {
    loop.strides.push_back(tensor.strides);
    loop = loop.ordered_by(static_cast<int>(loop.strides.size()) - 1);
    loop.strides.pop_back();
    return loop.coalesced();
}

void add_atomic_scatter(Recipe& recipe, const Problem& problem, const Gpu& gpu) {
    const TensorInfo indices = problem.input(1);
    const TensorInfo output = problem.output(0);
    Loop loop{indices.shape, {indices.strides, problem.input(2).strides, output.strides}};
    const AxisStrides strides = take_strides(loop, problem.integer("axis"), {2});
    loop = in_order_of(loop, output);

    const Addressing addressing(needs_wide_index(problem), loop.rank());
    const bool adds = problem.op() == "scatter_add";
    Source source = addressing.source("scatter_atomic.cu");
    source.type("Element", adds && !is_floating(output.dtype) ? bits_type(output.dtype) : name_of(output.dtype));
    source.constant("kind", adds                              ? "Reduction::sum"
                            : problem.integer("largest") != 0 ? "Reduction::max"
                                                              : "Reduction::min");
    const bool has_bins = adds && output.extent() <= most_bins && loop.count() >= 2 * gpu.threads();
    Step& step = recipe.launch(source, has_bins ? "scatter_into_bins" : "scatter_atomic",
                               has_bins ? 4 * gpu.multiprocessors : blocks_for(loop.count()),
                               {error_record, operand(1), operand(2), operand(3)}, indexing_of(problem), strides,
                               addressing.nest(loop));
    if (has_bins) step.parameters.push_back(words_of(Range{0, static_cast<u64>(output.extent())}));
}

/// Adds a sort of `indices`, which are operand 1, and returns where their order is, in row-major layout.
Binding add_index_sort(Recipe& recipe, const TensorInfo& indices, i64 axis, const Indexing& indexing) {
    const TensorInfo order{DType::i64, indices.shape, row_major_strides(indices.shape)};
    const Binding binding = recipe.reserve(order.numel() * sizeof(i64));
    add_sort(recipe, {.tensors = {indices, order, order},
                      .bindings = {operand(1), Binding{}, binding},
                      .axis = axis,
                      .index_size = indexing.size,
                      .wraps = indexing.wraps != 0});
    return binding;
}

/// Adds the launches that fill `table` with the last rank of each of `indices`, which are operand 1, and returns it.
Binding add_claims(Recipe& recipe, const TensorInfo& indices, const TensorInfo& table, i64 axis, Indexing indexing) {
    Dims ranks(indices.rank(), 0);
    ranks[axis] = 1;
    Loop loop{indices.shape, {indices.strides, table.strides, ranks}};
    const AxisStrides strides = take_strides(loop, axis, {1});
    loop = loop.ordered_by(0).coalesced();
    indexing.count = static_cast<u64>(loop.count());
    const Addressing addressing(needs_wide_index(std::array{indices, table}), loop.rank());
    const Binding binding = recipe.reserve(table.numel() * sizeof(u32));
    for (const char* entry : {"enter_claims", "settle_claims"}) {
        recipe.launch(addressing.source("scatter_claims.cu"), entry, blocks_for(loop.count()), {operand(1), binding},
                      indexing, strides, addressing.nest(loop));
    }
    return binding;
}

void add_sorted_scatter(Recipe& recipe, const Problem& problem, bool adds) {
    const i64 axis = problem.integer("axis");
    const Indexing indexing = indexing_of(problem);
    const TensorInfo indices = problem.input(1);
    const TensorInfo output = problem.output(0);

    // Lines of indices that merely repeat, as they do when whole rows are scattered, are sorted once.
    TensorInfo distinct = indices;
    for (int other = 0; other < indices.rank(); ++other) {
        if (other != axis && indices.strides[other] == 0) distinct.shape[other] = 1;
    }
    // A table with the last rank for each target is quicker than a sort, unless it is far larger than the job.
    const bool is_short = !adds && indexing.length <= 64;
    Dims targets = distinct.shape;
    targets[axis] = indexing.size;
    const i64 table_size = distinct.numel() / distinct.shape[axis] * indexing.size;
    const bool claims =
        !adds && !is_short && table_size <= 8 * indices.numel() + (1 << 22) && indexing.length < 1U << 31;
    const TensorInfo order{DType::i64, claims ? targets : distinct.shape,
                           row_major_strides(claims ? targets : distinct.shape)};
    const Binding order_binding = claims     ? add_claims(recipe, distinct, order, axis, indexing)
                                  : is_short ? Binding{}
                                             : add_index_sort(recipe, distinct, axis, indexing);
    Dims order_strides = order.strides;
    for (int other = 0; other < order.rank(); ++other) order_strides[other] *= order.shape[other] > 1 ? 1 : 0;

    Dims ranks(indices.rank(), 0);
    ranks[axis] = 1;
    Loop loop{indices.shape, {indices.strides, problem.input(2).strides, output.strides, order_strides, ranks}};
    const AxisStrides strides = take_strides(loop, axis, {0, 1, 2, 3});
    loop = in_order_of(loop, output);

    const Addressing addressing(needs_wide_index(problem), loop.rank());
    Source source = addressing.source("scatter_sorted.cu").flag("adds", adds).flag("is_claimed", claims);
    source.flag("is_sorted", !claims && !is_short)
        .type("Element", adds ? name_of(output.dtype) : bits_type(output.dtype));
    recipe.launch(source, "scatter_sorted", blocks_for(loop.count()),
                  {error_record, operand(1), operand(2), operand(3), order_binding}, indexing, strides,
                  addressing.nest(loop));
}

/// Sorting pays once an output is too large for the cache, and its rows get several terms each.
constexpr i64 cached_bytes_per_multiprocessor = 128 << 10;

/// Adds a `scatter_add` or `gather_add` in no fixed order, if it moves whole rows of f32.
bool add_row_sums(Recipe& recipe, const Problem& problem, const Gpu& gpu) {
    enum { output_at, index_at, table_at, picks_at, factors_at };
    const TensorInfo indices = problem.input(index_at), table = problem.input(table_at), output = problem.output(0);
    const bool has_picks = problem.has_input(picks_at), has_factors = problem.has_input(factors_at);
    const i64 axis = problem.integer("axis"), terms = indices.shape[axis];
    Loop loop{indices.shape, {output.strides, indices.strides, table.strides}};
    for (const int at : {picks_at, factors_at})
        loop.strides.push_back(problem.has_input(at) ? broadcast_strides(problem.input(at), loop.shape)
                                                     : Dims(loop.rank()));
    const Loop row = loop.without({axis}).ordered_by(output_at).coalesced();
    if (output.dtype != DType::f32 || row.strides != std::vector<Dims>{{1}, {0}, {1}, {0}, {0}}) return false;

    const auto step = [&](int at) { return static_cast<u64>(loop.strides[at][axis]); };
    const bool is_aligned = std::min(output.alignment, table.alignment) >= 16;
    const int width = is_aligned && (row.count() | step(output_at) | step(table_at)) % 4 == 0 ? 4 : 1;
    const RowSums rows{make_divisor(row.count() / width),
                       indexing_of(problem),
                       {.size = table.shape[axis], .wraps = has_picks && problem.integer("wrap_picks") != 0},
                       step(output_at),
                       step(index_at),
                       step(table_at),
                       step(picks_at),
                       step(factors_at)};
    const bool sorts = output.numel() * 4 > gpu.multiprocessors * cached_bytes_per_multiprocessor &&
                       terms >= 2 * output.shape[axis] && row.count() >= 32;
    const TensorInfo line{DType::i64, {terms}, {indices.strides[axis]}};
    const Binding order = sorts ? add_index_sort(recipe, line, 0, rows.targets) : Binding{};

    Source source = Addressing(needs_wide_index(problem)).source("add_rows.cu").type("Element", table.dtype);
    source.constant("width", width)
        .flag("is_sorted", sorts)
        .flag("has_picks", has_picks)
        .flag("has_factors", has_factors);
    source.macro("CAN_ADD_VECTORS", width == 4 && gpu.compiler_version >= 12010 ? "1" : "0");
    recipe.launch(source, "add_rows", blocks_for(ceil_divide(terms, row_batch) * (row.count() / width)),
                  {error_record, operand(problem.input_count()), operand(index_at), operand(table_at),
                   has_picks ? operand(picks_at) : Binding{}, has_factors ? operand(factors_at) : Binding{}, order},
                  rows);
    return true;
}

/// A recipe that has put the base into the output.
Recipe starting_from_base(const Problem& problem) {
    Recipe recipe;
    const TensorInfo output = problem.output(0);
    if (output.alias != 0) add_copy(recipe, problem.input(0), operand(0), output, operand(problem.input_count()));
    return recipe;
}

}  // namespace

std::optional<Recipe> plan_gather(const Problem& problem, const Gpu& gpu) {
    const std::vector<TensorInfo> tensors = problem.operands();
    const TensorInfo &source = tensors[0], &output = tensors[2];
    Loop loop{output.shape, {source.strides, tensors[1].strides, output.strides}};
    const AxisStrides strides = take_strides(loop, problem.integer("axis"), {0});
    loop = loop.ordered_by(2).coalesced();

    int width = full_width(output.dtype);
    const bool copies_rows =
        loop.strides[1].back() == 0 && loop.shape.back() % width == 0 && strides.of[0] % width == 0;
    if (!copies_rows || !is_packed(loop, 0, source, width) || !is_packed(loop, 2, output, width)) width = 1;

    const Addressing addressing(needs_wide_index(tensors), loop.rank());
    const int unroll = loop.count() / width < gpu.threads() ? 1 : width == 1 ? 8 : 2;
    Source kernel = addressing.source("gather.cu").type("Element", bits_type(output.dtype));
    Recipe recipe;
    recipe.launch(kernel.constant("width", width).constant("unroll", unroll), "gather",
                  blocks_for(ceil_divide(loop.count() / width, unroll)),
                  {error_record, operand(0), operand(1), operand(2)}, indexing_of(problem), strides,
                  addressing.nest(loop));
    return recipe;
}

std::optional<Recipe> plan_scatter(const Problem& problem, const Gpu& gpu) {
    const bool adds = problem.op() == "scatter_add";
    Recipe recipe = starting_from_base(problem);
    if (!adds || (problem.requires_determinism() && is_floating(problem.output(0).dtype))) {
        add_sorted_scatter(recipe, problem, adds);
    } else if (!add_row_sums(recipe, problem, gpu)) {
        add_atomic_scatter(recipe, problem, gpu);
    }
    return recipe;
}

std::optional<Recipe> plan_scatter_extreme(const Problem& problem, const Gpu& gpu) {
    Recipe recipe = starting_from_base(problem);
    add_atomic_scatter(recipe, problem, gpu);
    return recipe;
}

std::optional<Recipe> plan_search(const Problem& problem, const Gpu&) {
    const std::vector<TensorInfo> tensors = problem.operands();
    const TensorInfo &sorted = tensors[0], &places = tensors[2];
    Loop loop{places.shape, {sorted.strides, tensors[1].strides, places.strides}};
    const AxisStrides strides = take_strides(loop, places.rank() - 1, {0});
    loop = loop.coalesced();

    const Addressing addressing(needs_wide_index(tensors), loop.rank());
    Source source =
        addressing.source("search.cu").type("Element", sorted.dtype).type("Value", compute_type(sorted.dtype));
    Recipe recipe;
    recipe.launch(source.flag("is_right", problem.integer("right") != 0), "search", blocks_for(loop.count()),
                  first_operands(3),
                  Indexing{.count = static_cast<u64>(loop.count()),
                           .length = std::bit_floor<u64>(sorted.shape.back()),
                           .size = sorted.shape.back()},
                  strides, addressing.nest(loop));
    return recipe;
}

std::optional<Recipe> plan_gather_add(const Problem& problem, const Gpu& gpu) {
    Recipe recipe = starting_from_base(problem);
    if (problem.requires_determinism() || !add_row_sums(recipe, problem, gpu)) return std::nullopt;
    return recipe;
}

}  // namespace tenon::cuda_custom
