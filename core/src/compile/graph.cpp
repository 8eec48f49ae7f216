#include "graph.hpp"

#include <tenon/core/error.hpp>

#include <cstring>

#include "../overlap.hpp"

namespace tenon::internal {

bool is_same_view(const Array& a, const Array& b) {
    if (!a.defined() || !b.defined()) return a.defined() == b.defined();
    if (a.storage() != b.storage() || a.dtype() != b.dtype()) return false;
    if (a.is_immediate()) return std::memcmp(a.address(), b.address(), size_of(a.dtype())) == 0;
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

bool are_ordered(const Graph& graph, const GraphNode& a, const GraphNode& b) {
    const auto is_among = [&](const Array& wanted, const std::vector<Array>& arrays) {
        return wanted.storage() && std::ranges::any_of(arrays, [&](const Array& array) {
                   return array.storage() && graph.region_of(array) == graph.region_of(wanted);
               });
    };
    const auto is_written = [&](const Array& array) { return is_among(array, b.outputs); };
    const auto is_used = [&](const Array& array) { return is_among(array, b.inputs); };
    // A kernel may use an opaque input as scratch space.
    const auto shares_scratch = [&](const Array& array) {
        return array.storage() && array.layout().writer() != nullptr && is_used(array);
    };
    return std::ranges::any_of(a.inputs, is_written) || std::ranges::any_of(a.outputs, is_written) ||
           std::ranges::any_of(a.outputs, is_used) || std::ranges::any_of(a.inputs, shares_scratch);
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

}  // namespace tenon::internal
