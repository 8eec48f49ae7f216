// A portable graph in the structs of the C ABI.
#pragma once

#include <tenon/plugin/graph.h>

#include <deque>

#include "dispatch/abi_problem.hpp"
#include "portable_graph.hpp"

namespace tenon::internal {

/// It borrows from the graph.
class AbiGraph {
public:
    AbiGraph(const PortableGraph& graph, const Kernel& kernel, const Dispatch& dispatch);

    const tenon_graph* raw() const { return &raw_; }
    void set_data(ValueId value, const void* data) { values_[value].data = data; }

private:
    void add_value(const PortableGraph::Value& value);
    void add_node(const PortableGraph::Node& node, const std::vector<bool>& is_read, const Kernel& kernel,
                  const Dispatch& dispatch);

    // Deques, because the structs point into them.
    std::deque<Array> arrays_;
    std::deque<tenon_tensor> tensors_;
    std::deque<tenon_graph_value> values_;
    std::deque<AbiProblem> problems_;
    std::deque<std::vector<ValueId>> outputs_;
    std::deque<tenon_graph_node> nodes_;
    std::vector<const tenon_graph_value*> value_list_;
    std::vector<const tenon_graph_node*> node_list_;
    tenon_graph raw_{};
};

}  // namespace tenon::internal
