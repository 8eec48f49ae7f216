// An axis order lists the axes from the outermost in memory to the innermost.
#pragma once

#include <tenon/core/layout.hpp>

namespace tenon::internal {

/// Axes of size 1 and broadcast axes say nothing about the order, and stay where they are.
Axes memory_order(const Layout& layout);

/// The place of each axis in `order`, which is the permutation that undoes it.
inline Axes inverse_of(const Axes& order) {
    Axes inverse = order;
    for (std::size_t at = 0; at < order.size(); ++at) inverse[order[at]] = static_cast<std::int64_t>(at);
    return inverse;
}

}  // namespace tenon::internal
