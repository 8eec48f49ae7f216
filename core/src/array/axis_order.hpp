// An axis order lists the axes from the outermost in memory to the innermost.
#pragma once

#include <tenon/core/layout.hpp>

namespace tenon::internal {

/// Axes of size 1 and broadcast axes say nothing about the order, and stay where they are.
Axes memory_order(const Layout& layout);

}  // namespace tenon::internal
