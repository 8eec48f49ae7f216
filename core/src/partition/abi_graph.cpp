#include "abi_graph.hpp"

namespace tenon::internal {

AbiGraph::AbiGraph(const PortableGraph& graph, const Kernel& kernel, const Dispatch& dispatch) {
    std::vector<bool> is_read(graph.values.size());
    for (const ValueId output : graph.outputs) is_read[output] = true;
    for (const PortableGraph::Node& node : graph.nodes) {
        for (const ValueId input : node.inputs) {
            if (input != no_value) is_read[input] = true;
        }
    }
    for (const PortableGraph::Value& value : graph.values) add_value(value);
    for (const PortableGraph::Node& node : graph.nodes) add_node(node, is_read, kernel, dispatch);

    const DeviceState& device = dispatch.backend->device().state();
    raw_ = {.struct_size = sizeof(tenon_graph),
            .device = device.handle(),
            .device_index = device.index(),
            .flags = dispatch.flags,
            .thread_count = dispatch.thread_count,
            .value_count = static_cast<std::int32_t>(value_list_.size()),
            .node_count = static_cast<std::int32_t>(node_list_.size()),
            .input_count = static_cast<std::int32_t>(graph.inputs.size()),
            .output_count = static_cast<std::int32_t>(graph.outputs.size()),
            .values = value_list_.data(),
            .nodes = node_list_.data(),
            .inputs = graph.inputs.data(),
            .outputs = graph.outputs.data()};
}

void AbiGraph::add_value(const PortableGraph::Value& value) {
    const LayoutPtr layout = Layout::contiguous(value.home.dtype(), value.home.shape());
    // It starts one element in, so that no better alignment is promised.
    const std::size_t element = size_of(layout->dtype());
    arrays_.emplace_back(Storage::stand_in(value.home.device(), element + layout->extent_bytes(), 0), layout, element);
    tensors_.push_back(AbiProblem::tensor_of(*layout, alignment_of(arrays_.back()), -1));
    values_.push_back(
        {.struct_size = sizeof(tenon_graph_value), .tensor = &tensors_.back(), .is_constant = value.is_constant});
    value_list_.push_back(&values_.back());
}

void AbiGraph::add_node(const PortableGraph::Node& node, const std::vector<bool>& is_read, const Kernel& kernel,
                        const Dispatch& dispatch) {
    const auto operand = [&](ValueId value) { return value != no_value ? ArrayRef(arrays_[value]) : ArrayRef(); };
    std::vector<ArrayRef> inputs, outputs;
    for (const ValueId input : node.inputs) inputs.push_back(operand(input));
    Layouts layouts;
    std::vector<ValueId>& read_outputs = outputs_.emplace_back();
    for (const ValueId output : node.outputs) {
        outputs.push_back(operand(output));
        layouts.push_back(output != no_value ? arrays_[output].layout_ptr() : nullptr);
        read_outputs.push_back(output != no_value && is_read[output] ? output : no_value);
    }
    Aliases aliases;
    aliases.resize(outputs.size(), -1);
    problems_.emplace_back(kernel, Request{*node.op, dispatch, {inputs, node.attributes, outputs}, aliases}, layouts);
    nodes_.push_back({.struct_size = sizeof(tenon_graph_node),
                      .problem = problems_.back().raw(),
                      .inputs = node.inputs.data(),
                      .outputs = read_outputs.data()});
    node_list_.push_back(&nodes_.back());
}

}  // namespace tenon::internal
