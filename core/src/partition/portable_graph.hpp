// A graph as a graph compiler is shown it: each value is made once and has no strides, and views are ops.
#pragma once

#include "graph/graph.hpp"

namespace tenon::internal {

/// The number of a value, or `no_value` for an operand that is left out.
using ValueId = std::int32_t;
inline constexpr ValueId no_value = -1;

struct PortableGraph {
    static constexpr std::size_t none = SIZE_MAX;

    struct Value {
        /// Where its elements lie in the graph that this one came from.
        Array home;
        std::size_t producer = none;
        bool is_constant = false;
    };

    struct Node {
        const Op* op = nullptr;
        Attributes attributes;
        std::vector<ValueId> inputs;
        std::vector<ValueId> outputs;
        /// Its place in that graph. A view has none.
        std::size_t origin = none;
    };

    std::vector<Value> values;
    std::vector<Node> nodes;
    std::vector<ValueId> inputs;
    std::vector<ValueId> outputs;

    ValueId add_input(Array home, bool is_constant);

    /// Adds the node with an output for each of `homes`, and returns it.
    const Node& add_node(Node node, const std::vector<Array>& homes);
};

/// The nodes of `graph` that `is_shown` marks. `is_constant` is by buffer number.
PortableGraph make_portable(const Graph& graph, const std::vector<bool>& is_shown,
                            const std::vector<bool>& is_constant);

}  // namespace tenon::internal
