// A graph as text, a node to a line:
//
//     inputs %0 %1
//     outputs %3
//     %2 f32[4, 4] = matmul(%0 f32[4, 4], %1 f32[4, 4]/[1, 4]+64)
//     %3 f32[4, 4] = map(%2 f32[4, 4], f64 0.5) program="f32 input 0; input 1; mul 0 1" results=[2]
//
// Strides follow a slash unless they are row-major, and an offset in bytes a plus. Buffers are numbered as they are
// met. A line `sizes %1:256` gives the bytes of those that are larger than their views need.
#pragma once

#include <string>

#include "graph.hpp"

namespace tenon::internal {

/// Graphs that do the same to buffers of the same sizes give the same text, and no others do.
std::string to_string(const Graph& graph);

/// The name of a TENON_OP value, or an empty text if there is none.
std::string_view opcode_name(int opcode);

}  // namespace tenon::internal
