#include "recorded_graph.hpp"

#include <algorithm>

namespace tenon::internal {
namespace {

/// `number` is that of the buffer of `given`, if it has one.
bool is_alike(const Op& op, const Array& recorded, ArrayRef given, std::size_t number) {
    if (!recorded.defined() || !given) return !recorded.defined() && !given;
    if (recorded.layout_ptr() != given->layout_ptr() && recorded.layout() != given->layout()) return false;
    const Storage *ours = recorded.storage().get(), *theirs = given->storage().get();
    if (ours == nullptr || theirs == nullptr)
        return ours == theirs && (takes_variables(op) || word_of(recorded) == word_of(given));
    return ours->number() == number && ours->bytes() == theirs->bytes() &&
           (recorded.offset() - given->offset()) % offset_modulus == 0;
}

}  // namespace

bool RecordedGraph::has_node(std::size_t at, const Op& op, const Signature& signature, List<std::size_t> numbers,
                             std::size_t next_number) const {
    if (at >= graph.nodes.size()) return false;
    const GraphNode& node = graph.nodes[at];
    const auto& [inputs, attributes, given] = signature;
    if (node.op != &op || node.inputs.size() != inputs.size() || node.outputs.size() < given.size()) return false;
    for (std::size_t input = 0; input < inputs.size(); ++input) {
        if (!is_alike(op, node.inputs[input], inputs[input], numbers[input])) return false;
    }
    for (std::size_t output = 0; output < node.outputs.size(); ++output) {
        const Array& recorded = node.outputs[output];
        const bool is_given = output < given.size() && given[output];
        if (is_given != destinations[at][output]) return false;
        if (is_given ? !is_alike(op, recorded, given[output], numbers[inputs.size() + output])
                     : recorded.defined() && number_of(recorded) != next_number++)
            return false;
    }
    return node.attributes == attributes;
}

bool RecordedGraph::has_offsets(std::size_t at, const Signature& signature) const {
    const auto agree = [](List<ArrayRef> given, const std::vector<Array>& recorded) {
        return std::equal(given.begin(), given.end(), recorded.begin(),
                          [](ArrayRef a, const Array& b) { return !a || a->offset() == b.offset(); });
    };
    return agree(signature.inputs, graph.nodes[at].inputs) && agree(signature.destinations, graph.nodes[at].outputs);
}

bool RecordedGraph::starts_like(const RecordedGraph& other, std::size_t count) const {
    for (std::size_t at = 0; at < count; ++at) {
        const GraphNode &ours = graph.nodes[at], &theirs = other.graph.nodes[at];
        const auto are_alike = [&](const Array& a, const Array& b) {
            return is_alike(*ours.op, a, b, b.storage() ? number_of(b) : 0);
        };
        if (ours.op != theirs.op || ours.attributes != theirs.attributes ||
            destinations[at] != other.destinations[at] || !std::ranges::equal(ours.inputs, theirs.inputs, are_alike) ||
            !std::ranges::equal(ours.outputs, theirs.outputs, are_alike)) {
            return false;
        }
    }
    return true;
}

RecordedGraph RecordedGraph::start(std::size_t count, const Words& words) const {
    const auto stop = static_cast<std::ptrdiff_t>(count);
    RecordedGraph part{{{graph.nodes.begin(), graph.nodes.begin() + stop}},
                       {destinations.begin(), destinations.begin() + stop},
                       dispatch};
    const std::uint64_t* word = words.data();
    for (GraphNode& node : part.graph.nodes) {
        for (std::vector<Array>* operands : {&node.inputs, &node.outputs}) {
            for (Array& operand : *operands) {
                if (word_of(operand) != *word) operand = with_word(operand, *word);
                ++word;
                if (!operand.storage()) continue;
                part.graph.buffers.resize(std::max(part.graph.buffers.size(), number_of(operand) + 1));
                part.graph.buffers[number_of(operand)].stand_in = operand.storage();
            }
        }
    }
    return part;
}

}  // namespace tenon::internal
