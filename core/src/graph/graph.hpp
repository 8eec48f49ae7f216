// A recorded function: the kernels that it would run, in order, over buffers that have no memory yet.
#pragma once

#include <unordered_map>

#include "dispatch/plan.hpp"

namespace tenon::internal {

/// One use of an op that a kernel or the host will run. An operand that is left out is undefined.
struct GraphNode {
    const Op* op = nullptr;
    Attributes attributes;
    std::vector<Array> inputs;
    std::vector<Array> outputs;
    Dispatch dispatch;
};

/// A storage of the recorded function. Nodes refer to its stand-in, so that the graph keeps none of the user's alive.
struct GraphBuffer {
    enum class Kind {
        temporary,
        argument,
        /// It outlives a call: a parameter, a captured tensor, or something that the function left in one.
        external,
    };

    Kind kind = Kind::temporary;
    std::shared_ptr<Storage> stand_in;
    std::weak_ptr<Storage> original;
    /// The original's `Storage::epoch` when it was recorded.
    std::uint64_t epoch = 0;
    /// An external that the function itself made, such as a gradient, may be a part of the first arena.
    bool is_kept_in_arena = false;
    /// A temporary that is a result may be given new memory in each call, which the caller then keeps.
    bool is_handed_out = false;
    /// Buffers that may share memory have one region.
    std::size_t region = 0;
};

struct Graph {
    std::vector<GraphNode> nodes;
    std::vector<GraphBuffer> buffers;
    std::unordered_map<const Storage*, std::size_t> numbers;
    std::vector<Array> arguments;
    std::vector<Array> results;
    /// Externals that belong to the graph itself: values that the function built from host memory.
    std::vector<Array> constants;
    /// A hash of what was recorded, numbers and constants included, before any pass changed it.
    std::size_t fingerprint = 0;

    /// The number of an array's buffer. The array must have a storage.
    std::size_t number_of(const Array& array) const { return numbers.at(array.storage().get()); }
    const GraphBuffer& buffer_of(const Array& array) const { return buffers[number_of(array)]; }
    std::size_t region_of(const Array& array) const { return buffer_of(array).region; }
};

/// Whether two arrays are the same elements in the same order, or the same immediate.
bool is_same_view(const Array& a, const Array& b);

/// The position of that view among `arrays`, or their count.
std::size_t find_view(const std::vector<Array>& arrays, const Array& wanted);

/// Whether one of `arrays` has the storage of `wanted`.
bool holds(const std::vector<Array>& arrays, const Array& wanted);

/// A new temporary, for a pass that adds nodes.
Array add_temporary(Graph& graph, LayoutPtr layout, Device device);

using Replacements = std::unordered_map<const Storage*, std::shared_ptr<Storage>>;

/// Moves each array whose storage has a replacement to the same place in that.
void replace_storages(const Replacements& replacements, std::vector<Array>& arrays);

/// Whether an array of the one list may share memory with one of the other.
bool share_a_region(const Graph& graph, const std::vector<Array>& first, const std::vector<Array>& second);

/// Whether two nodes cannot change places, because one writes what the other uses.
bool are_ordered(const Graph& graph, const GraphNode& a, const GraphNode& b);

/// Null if the node's operands overlap in a way that its op does not allow.
std::shared_ptr<const Plan> plan_for(const GraphNode& node);

/// The kernel that would run the node whole, or null.
const Kernel* kernel_for(const GraphNode& node);

/// Drops the nodes whose results nothing reads.
void remove_dead_work(Graph& graph);

/// Lets a node that repeats an earlier one share its results.
void remove_repeated_work(Graph& graph);

/// Lets a kernel whose result is only copied write to the copy's place.
void remove_copies(Graph& graph);

/// Merges chains of `map` nodes, so that what passes between them never reaches memory.
void fuse_maps(Graph& graph);

/// Replaces groups of nodes by one `map`, `map_reduce` or `region`, where the backend takes that.
void fuse_groups(Graph& graph);

/// Where a region reads an earlier one's result only to compare it with a number, or to find the maxima that were
/// pooled, lets the earlier one store the answer instead: a bit for each element, or a byte for each window.
void narrow_saved(Graph& graph);

/// Makes one `map_each` of many small maps that have one program.
void gather_maps(Graph& graph);

}  // namespace tenon::internal
