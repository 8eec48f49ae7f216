// The buffers that some nodes read and write.
#pragma once

#include <algorithm>
#include <set>

#include "graph/graph.hpp"

namespace tenon::internal {

class Footprint {
public:
    void add(const GraphNode& node) {
        for_each_buffer(node.inputs, [&](std::size_t number) { read_.insert(number); });
        for_each_buffer(node.outputs, [&](std::size_t number) { written_.insert(number); });
    }

    bool feeds(const GraphNode& node) const { return meets(written_, node.inputs); }

    /// Whether a node cannot change places with these.
    bool conflicts_with(const GraphNode& node) const {
        return feeds(node) || meets(written_, node.outputs) || meets(read_, node.outputs);
    }

private:
    static bool meets(const std::set<std::size_t>& numbers, const std::vector<Array>& arrays) {
        return std::ranges::any_of(
            arrays, [&](const Array& array) { return array.storage() && numbers.contains(number_of(array)); });
    }

    std::set<std::size_t> read_;
    std::set<std::size_t> written_;
};

}  // namespace tenon::internal
