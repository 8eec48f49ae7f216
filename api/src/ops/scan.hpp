// Running combinations along an axis, made of maps.
#pragma once

#include <tenon/core/formula.hpp>
#include <tenon/tensor.hpp>

namespace tenon::internal {

/// For each position along `axis`, the combination of all up to it. An element is one of each of `parts`, which have
/// one shape. `combine` must be associative: it takes an earlier element's parts and then a later one's, and gives
/// their combination's. It is computed in the dtype of the first part, without a gradient.
Tensors scan(const Tensors& parts, std::int64_t axis, const expression::Formula& combine);

template <std::size_t Count, class Combine>
Tensors scan(const Tensor (&parts)[Count], std::int64_t axis, Combine /*combine*/) {
    return scan(Tensors(parts, parts + Count), axis, expression::formula_of<Combine, 2 * Count>);
}

}  // namespace tenon::internal
