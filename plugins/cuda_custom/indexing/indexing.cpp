// `gather`, `scatter` and `scatter_add`.
#include <utility>

#include "elementwise/map.hpp"
#include "planning/planners.hpp"
#include "sort.hpp"

namespace tenon::cuda_custom {
namespace {

/// The unsigned type of the same size, in which elements are copied and integers wrap.
const char* bits_type(DType dtype) {
    const std::size_t size = size_of(dtype);
    return size == 1 ? "u8" : size == 2 ? "u16" : size == 4 ? "u32" : "u64";
}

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

void add_atomic_scatter(Recipe& recipe, const Problem& problem) {
    const TensorInfo indices = problem.input(1);
    const TensorInfo output = problem.output(0);
    Loop loop{indices.shape, {indices.strides, problem.input(2).strides, output.strides}};
    const AxisStrides strides = take_strides(loop, problem.integer("axis"), {2});
    loop = in_order_of(loop, output);

    const Addressing addressing(needs_wide_index(problem.operands()), loop.rank());
    const char* element = is_floating(output.dtype) ? name_of(output.dtype) : bits_type(output.dtype);
    recipe.launch(addressing.source("scatter_atomic.cu").type("Element", element), "scatter_atomic",
                  blocks_for(loop.count()), {error_record, operand(1), operand(2), operand(3)}, indexing_of(problem),
                  strides, addressing.nest(loop));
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
    const TensorInfo order{DType::i64, distinct.shape, row_major_strides(distinct.shape)};
    const Binding order_binding = recipe.reserve(order.numel() * sizeof(i64));
    add_sort(recipe, {.tensors = {distinct, order, order},
                      .bindings = {operand(1), Binding{}, order_binding},
                      .axis = axis,
                      .wrap_size = indexing.wraps != 0 ? indexing.size : 0});

    Dims ranks(indices.rank(), 0);
    ranks[axis] = 1;
    Loop loop{
        indices.shape,
        {indices.strides, problem.input(2).strides, output.strides, broadcast_strides(order, indices.shape), ranks}};
    const AxisStrides strides = take_strides(loop, axis, {0, 1, 2, 3});
    loop = in_order_of(loop, output);

    const Addressing addressing(needs_wide_index(problem.operands()), loop.rank());
    Source source = addressing.source("scatter_sorted.cu").flag("adds", adds);
    source.type("Element", adds ? name_of(output.dtype) : bits_type(output.dtype));
    recipe.launch(source, "scatter_sorted", blocks_for(loop.count()),
                  {error_record, operand(1), operand(2), operand(3), order_binding}, indexing, strides,
                  addressing.nest(loop));
}

}  // namespace

std::optional<Recipe> plan_gather(const Problem& problem, const Gpu&) {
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
    Recipe recipe;
    recipe.launch(addressing.source("gather.cu").type("Element", bits_type(output.dtype)).constant("width", width),
                  "gather", blocks_for(loop.count() / width), {error_record, operand(0), operand(1), operand(2)},
                  indexing_of(problem), strides, addressing.nest(loop));
    return recipe;
}

std::optional<Recipe> plan_scatter(const Problem& problem, const Gpu&) {
    const TensorInfo output = problem.output(0);
    const bool adds = problem.op() == "scatter_add";
    Recipe recipe;
    if (output.alias != 0) add_copy(recipe, problem.input(0), operand(0), output, operand(3));
    if (adds && !(problem.requires_determinism() && is_floating(output.dtype))) {
        add_atomic_scatter(recipe, problem);
    } else {
        add_sorted_scatter(recipe, problem, adds);
    }
    return recipe;
}

}  // namespace tenon::cuda_custom
