// Where each buffer of a graph lives during a call.
#pragma once

#include "arena.hpp"
#include "graph.hpp"

namespace tenon::internal {

/// Whether a buffer has an offset in the arena. The others, arguments and most externals, have memory of their own.
inline bool is_in_arena(const GraphBuffer& buffer) {
    return buffer.kind == GraphBuffer::Kind::temporary || buffer.is_kept_in_arena;
}

/// Lets a node write over an input that nothing reads afterwards, where its op and kernel allow that.
void reuse_inputs(Graph& graph);

/// An offset for each buffer, and then for each node's workspace.
ArenaLayout plan_memory(const Graph& graph, const std::vector<std::size_t>& workspace_bytes);

/// For each node from `first` up to `stop`, the fewest earlier ones there that it has to wait for, counted from
/// `first`.
std::vector<std::vector<std::int32_t>> find_waits(const Graph& graph, const ArenaLayout& arena,
                                                  const std::vector<std::size_t>& workspace_bytes, std::size_t first,
                                                  std::size_t stop);

}  // namespace tenon::internal
