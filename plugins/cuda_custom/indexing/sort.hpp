// What scatters borrow from `sort`.
#pragma once

#include "planning/recipe.hpp"

namespace tenon::cuda_custom {

struct Sorting {
    /// The input, the values and the positions.
    std::vector<TensorInfo> tensors;
    /// The same three. That of the values may be null.
    std::vector<Binding> bindings;
    i64 axis = 0;
    bool is_descending = false;
    /// If the input holds indices, the size of their axis, and whether negative ones count from its end.
    std::optional<i64> index_size;
    bool wraps = false;
};

/// Adds the launches of a stable sort.
void add_sort(Recipe& recipe, const Sorting& sorting);

}  // namespace tenon::cuda_custom
