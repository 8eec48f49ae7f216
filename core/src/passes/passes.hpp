// The passes that rewrite a graph, in the order in which they run. Each takes time about linear in the nodes. Those
// that ask a backend ask the one that this thread would dispatch to.
#pragma once

#include "graph/graph.hpp"

namespace tenon::internal {

/// Replaces each op that no kernel takes by its decomposition, unless that needs values or another device.
void decompose(Graph& graph);

/// The nodes of one node's decomposition, whether or not a kernel takes it whole. `graph` gains only their temporaries.
std::vector<GraphNode> parts_of(Graph& graph, const GraphNode& node);

/// Drops the nodes whose results nothing reads.
void remove_dead_work(Graph& graph);

/// Lets a node that repeats an earlier one share its results, unless they would have to wait while memory use peaks.
void remove_repeated_work(Graph& graph);

/// Lets a kernel whose result is only copied write to the copy's place.
void remove_copies(Graph& graph);

/// Makes one `gather_add` of a gather, perhaps a product, and their `scatter_add`, where the backend takes that.
void fuse_gathers(Graph& graph);

/// Gives a map that overwrites a whole temporary a new one, since a `map_reduce` cannot work in place. `reuse_inputs`
/// joins the two again where it can.
void separate_overwrites(Graph& graph);

/// Merges chains of `map` nodes, so that what passes between them never reaches memory.
void fuse_maps(Graph& graph);

/// Cuts maps into the slabs in which other maps use their temporaries, and merges what then can be.
void split_maps(Graph& graph);

/// Replaces groups of nodes by one `map`, `map_reduce` or `region`, where the backend takes that.
void fuse_groups(Graph& graph);

/// Makes one `map_each` of many small maps that have one program.
void gather_maps(Graph& graph);

/// Runs a node later if its results are larger than its inputs and would only wait while the memory use peaks. With a
/// small batch, that is so for the gradients of the last layers' weights.
void postpone_large_results(Graph& graph);

/// While more than `limit` bytes would be needed, runs a cheap node twice instead of keeping its result across the
/// peak.
void recompute_beyond(Graph& graph, std::size_t limit);

/// Lets a node write over an input that nothing reads afterwards, where its op and kernel allow that.
void reuse_inputs(Graph& graph);

}  // namespace tenon::internal
