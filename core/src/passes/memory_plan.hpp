// Where each buffer of a graph lives during a call.
#pragma once

#include "arena.hpp"
#include "graph/graph.hpp"

namespace tenon::internal {

/// Whether a buffer has an offset in the arena. The others, such as arguments, have memory of their own.
inline bool is_in_arena(const GraphBuffer& buffer) {
    return (buffer.kind == GraphBuffer::Kind::temporary && !buffer.is_handed_out) || buffer.is_kept_in_arena;
}

/// Runs a node later if its results are larger than its inputs and would only wait while the memory use peaks. With a
/// small batch, that is so for the gradients of the last layers' weights.
void postpone_large_results(Graph& graph);

/// While the arena would be above `limit`, runs a cheap node twice instead of keeping its result across the peak.
void recompute_beyond(Graph& graph, std::size_t limit);

/// Lets a node write over an input that nothing reads afterwards, where its op and kernel allow that.
void reuse_inputs(Graph& graph);

/// On the CPU, lets nodes write each result that is a whole buffer where the caller gets it, which saves a copy and its
/// memory. A device's graph holds addresses, so there results are always copied.
void hand_out_results(Graph& graph);

/// For each node, the bytes of its kernel's workspace.
std::vector<std::size_t> workspaces_of(const Graph& graph);

/// One for each buffer, empty if it is not in the arena, and then one for each node's workspace.
std::vector<Lifetime> arena_lifetimes(const Graph& graph, const std::vector<std::size_t>& workspace_bytes);

/// The most that the buffers among those need at once.
std::size_t peak_bytes(const Graph& graph);

/// An offset for each lifetime. Up to `ample_bytes`, memory is spent on letting a GPU's small steps run side by side,
/// or on keeping each CPU thread's data in its own cache.
ArenaLayout plan_memory(const Graph& graph, const std::vector<std::size_t>& workspace_bytes, std::size_t ample_bytes);

/// For each node from `first` up to `stop`, the fewest earlier ones there that it has to wait for, counted from
/// `first`.
std::vector<std::vector<std::int32_t>> find_waits(const Graph& graph, const ArenaLayout& arena,
                                                  const std::vector<std::size_t>& workspace_bytes, std::size_t first,
                                                  std::size_t stop);

}  // namespace tenon::internal
