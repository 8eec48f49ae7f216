// The graph that a text stands for, in the form that `to_string` gives.
#pragma once

#include "graph/text.hpp"

namespace tenon::internal {

/// Its buffers are on the CPU. Lines may be indented.
Graph parse_graph(const std::string& text);

}  // namespace tenon::internal
