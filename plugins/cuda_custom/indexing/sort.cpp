#include "sort.hpp"

#include <utility>

#include "planning/geometry.hpp"
#include "planning/planners.hpp"

namespace tenon::cuda_custom {

void add_sort(Recipe& recipe, const Sorting& sorting) {
    const TensorInfo& input = sorting.tensors[0];
    const AxisLayout layout(sorting.tensors, sorting.axis);
    const Addressing addressing(needs_wide_index(sorting.tensors), layout.starts.rank());
    const Source source = addressing.source("sort.cu").type("Element", input.dtype);

    // The passes go back and forth between two arrays of entries.
    const std::size_t entries_size = input.numel() * (size_of(input.dtype) == 8 || addressing.is_wide() ? 16 : 8);
    Binding to = layout.length > first_sorted_run ? recipe.reserve(entries_size) : Binding{};
    Binding from = layout.length > 2 * first_sorted_run ? recipe.reserve(entries_size) : Binding{};

    SortPass pass{.count = static_cast<u64>(input.numel()),
                  .length = make_divisor(layout.length),
                  .wrap_size = sorting.wrap_size,
                  .is_descending = sorting.is_descending};
    for (i64 sorted = first_sorted_run; pass.is_last == 0; sorted *= 2) {
        pass.is_last = sorted >= layout.length;
        recipe.launch(source, "sort", blocks_for(input.numel()),
                      {sorting.bindings[0], sorting.bindings[1], sorting.bindings[2], from, to}, pass, layout.strides,
                      addressing.nest(layout.starts));
        pass.run = sorted;
        std::swap(from, to);
    }
}

std::optional<Recipe> plan_sort(const Problem& problem, const Gpu&) {
    Recipe recipe;
    add_sort(recipe, {.tensors = problem.operands(),
                      .bindings = {operand(0), operand(1), operand(2)},
                      .axis = problem.integer("axis"),
                      .is_descending = problem.integer("descending") != 0});
    return recipe;
}

}  // namespace tenon::cuda_custom
