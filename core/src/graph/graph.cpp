#include "graph.hpp"

#include <tenon/core/error.hpp>

#include <cstring>

#include "dispatch/overlap.hpp"

namespace tenon::internal {

bool is_same_view(const Array& a, const Array& b) {
    if (!a.defined() || !b.defined()) return a.defined() == b.defined();
    if (a.storage() != b.storage() || a.dtype() != b.dtype()) return false;
    if (a.is_immediate()) return std::memcmp(a.own_address(), b.own_address(), size_of(a.dtype())) == 0;
    return a.offset() == b.offset() && a.layout().addresses_like(b.layout());
}

std::size_t find_view(const std::vector<Array>& arrays, const Array& wanted) {
    return std::ranges::find_if(arrays, [&](const Array& each) { return is_same_view(each, wanted); }) - arrays.begin();
}

void replace_storages(const Replacements& replacements, std::vector<Array>& arrays) {
    for (Array& array : arrays) {
        const auto found = replacements.find(array.storage().get());
        if (found != replacements.end()) array = Array(found->second, array.layout_ptr(), array.offset());
    }
}

bool holds(const std::vector<Array>& arrays, const Array& wanted) {
    return std::ranges::find(arrays, wanted.storage(), &Array::storage) != arrays.end();
}

Array add_temporary(Graph& graph, LayoutPtr layout, Device device) {
    auto storage = Storage::placeholder(device, layout->extent_bytes());
    graph.numbers.emplace(storage.get(), graph.buffers.size());
    graph.buffers.push_back({.stand_in = storage, .region = graph.buffers.size()});
    return {std::move(storage), std::move(layout)};
}

bool share_a_region(const Graph& graph, const std::vector<Array>& first, const std::vector<Array>& second) {
    return std::ranges::any_of(first, [&](const Array& a) {
        return a.storage() && std::ranges::any_of(second, [&](const Array& b) {
                   return b.storage() && graph.region_of(a) == graph.region_of(b);
               });
    });
}

bool are_ordered(const Graph& graph, const GraphNode& a, const GraphNode& b) {
    // A kernel may use an opaque input as scratch space.
    const auto shares_scratch = [&](const Array& array) {
        return array.storage() && array.layout().writer() != nullptr && share_a_region(graph, {array}, b.inputs);
    };
    return share_a_region(graph, a.inputs, b.outputs) || share_a_region(graph, a.outputs, b.outputs) ||
           share_a_region(graph, a.outputs, b.inputs) || std::ranges::any_of(a.inputs, shares_scratch);
}

std::shared_ptr<const Plan> plan_for(const GraphNode& node) {
    const std::vector<ArrayRef> inputs(node.inputs.begin(), node.inputs.end());
    const std::vector<ArrayRef> outputs(node.outputs.begin(), node.outputs.end());
    const Signature signature{inputs, node.attributes, outputs};
    return named(node.op->name, [&] {
        const Overlaps overlaps = find_overlaps(*node.op, signature);
        return overlaps.unsafe_inputs.empty() ? find_plan({*node.op, node.dispatch, signature, overlaps.aliases})
                                              : nullptr;
    });
}

const Kernel* kernel_for(const GraphNode& node) {
    const std::shared_ptr<const Plan> plan = plan_for(node);
    return plan && plan->action() == Plan::Action::kernel ? &plan->prepared().kernel() : nullptr;
}

}  // namespace tenon::internal
