#include "graph.hpp"

#include <algorithm>
#include <cstring>

namespace tenon::internal {

Device GraphNode::device() const {
    for (const std::vector<Array>* operands : {&outputs, &inputs}) {
        for (const Array& operand : *operands) {
            if (operand.storage()) return operand.device();
        }
    }
    return current_device();
}

const std::shared_ptr<Storage>& Graph::add_buffer(Device device, std::size_t bytes, GraphBuffer::Kind kind) {
    buffers.push_back({kind, Storage::stand_in(device, bytes, buffers.size())});
    return buffers.back().stand_in;
}

Array Graph::add_temporary(LayoutPtr layout, Device device) {
    const std::size_t bytes = layout->extent_bytes();
    return {add_buffer(device, bytes), std::move(layout)};
}

void Graph::drop_empty_nodes() {
    std::erase_if(nodes, [](const GraphNode& node) { return node.op == nullptr; });
}

NodeCall::NodeCall(const std::vector<Array>& inputs, const Attributes& attributes, const std::vector<Array>& outputs)
    : attributes_(attributes) {
    inputs_.append(inputs);
    outputs_.append(outputs);
}

bool is_same_view(const Array& a, const Array& b) {
    if (!a.defined() || !b.defined()) return a.defined() == b.defined();
    if (a.storage() != b.storage() || a.dtype() != b.dtype()) return false;
    if (a.is_immediate()) return std::memcmp(a.own_address(), b.own_address(), size_of(a.dtype())) == 0;
    return a.offset() == b.offset() && a.layout().addresses_like(b.layout());
}

std::size_t find_view(const std::vector<Array>& arrays, const Array& wanted) {
    return std::ranges::find_if(arrays, [&](const Array& each) { return is_same_view(each, wanted); }) - arrays.begin();
}

bool holds(const std::vector<Array>& arrays, const Array& wanted) {
    return std::ranges::find(arrays, wanted.storage(), &Array::storage) != arrays.end();
}

bool share_a_buffer(const std::vector<Array>& first, const std::vector<Array>& second) {
    return std::ranges::any_of(first, [&](const Array& each) { return each.storage() && holds(second, each); });
}

bool are_ordered(const GraphNode& a, const GraphNode& b) {
    // A kernel may use an opaque input as scratch space.
    const auto shares_scratch = [&](const Array& array) {
        return array.storage() && array.layout().writer() != nullptr && holds(b.inputs, array);
    };
    return share_a_buffer(a.inputs, b.outputs) || share_a_buffer(a.outputs, b.outputs) ||
           share_a_buffer(a.outputs, b.inputs) || std::ranges::any_of(a.inputs, shares_scratch);
}

void replace_storages(const Replacements& replacements, std::vector<Array>& arrays) {
    for (Array& array : arrays) {
        const auto found = replacements.find(array.storage().get());
        if (found != replacements.end()) array = Array(found->second, array.layout_ptr(), array.offset());
    }
}

}  // namespace tenon::internal
