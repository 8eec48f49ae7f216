// A graph as a call recorded it, and how later calls' ops are compared with it.
#pragma once

#include "dispatch/request.hpp"
#include "variables.hpp"

namespace tenon::internal {

/// Calls have the same graph if they differ only in their storages and their words.
struct RecordedGraph {
    Graph graph;

    /// For each node, which outputs were given as destinations.
    std::vector<SmallVector<bool, 4>> destinations;

    Dispatch dispatch;

    /// Whether node `at` is that use of the op. `numbers` has the buffer of each input and then each destination, and
    /// new outputs would be numbered from `next_number`.
    bool has_node(std::size_t at, const Op& op, const Signature& signature, List<std::size_t> numbers,
                  std::size_t next_number) const;

    /// Whether that node, which it has, also has the same offsets.
    bool has_offsets(std::size_t at, const Signature& signature) const;

    /// Whether both have the same first `count` nodes.
    bool starts_like(const RecordedGraph& other, std::size_t count) const;

    /// Those nodes, with other words.
    RecordedGraph start(std::size_t count, const Words& words) const;
};

}  // namespace tenon::internal
