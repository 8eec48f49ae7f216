#include "frame.hpp"

#include <tenon/autocast.hpp>
#include <tenon/compile.hpp>

namespace tenon::onnx {

const Value& Frame::operator[](Slot slot) const {
    static const Value nothing;
    return slot == no_slot ? nothing : slots_[slot];
}

Values Frame::run(const Graph& graph, Values inputs) {
    if (inputs.size() != graph.inputs.size())
        fail("its ", graph.name, " takes ", graph.inputs.size(), " inputs, not ", inputs.size());
    for (std::size_t at = 0; at < inputs.size(); ++at) slots_[graph.inputs[at]] = std::move(inputs[at]);
    for (const Node& node : graph.nodes) {
        try {
            Values outputs = evaluate(node);
            for (std::size_t at = 0; at < node.outputs.size(); ++at) {
                if (node.outputs[at] == no_slot) continue;
                if (at >= outputs.size()) fail("it has no output number ", at);
                slots_[node.outputs[at]] = std::move(outputs[at]);
            }
        } catch (Error& error) {
            error.locate_in(node.label);
            throw;
        }
        for (const Slot slot : node.released) slots_[slot] = {};
    }
    Values outputs;
    for (const Slot slot : graph.outputs) outputs.push_back(slots_[slot]);
    return outputs;
}

Values Frame::evaluate(const Node& node) {
    if (node.op->traits.control != nullptr) return node.op->traits.control(*this, node);
    const auto is_known = [&](Slot slot) { return slots_[slot].known != nullptr; };
    Values outputs = has_known_inputs(node, is_known) ? recall(node) : compute(node);
    return outputs.empty() && !node.graphs.empty() ? run(node.graphs[0], {}) : outputs;
}

Values Frame::recall(const Node& node) {
    Remembered now;
    for (std::size_t at = 0; at < node.inputs.size(); ++at) {
        const Value& input = (*this)[node.inputs[at]];
        if (node.op->traits.outlines.has(at)) {
            now.outlines.emplace_back(input.anywhere().dtype(), input.anywhere().shape());
        } else {
            now.inputs.push_back(input.known);
        }
    }
    std::shared_ptr<const Remembered>& last = memory_[node.number];
    if (last && last->inputs == now.inputs && last->outlines == now.outlines) return last->outputs;
    internal::run_unrecorded([&] {
        const Autocast exact(std::nullopt);
        for (const Tensor& output : node.op->compute({*this, node, Device::cpu()}).tensors)
            now.outputs.push_back(output.defined() ? Value::known_as(output) : Value());
    });
    last = std::make_shared<Remembered>(std::move(now));
    return last->outputs;
}

Values Frame::compute(const Node& node) const {
    const OnnxOperator* own = node.op->traits.own;
    Values outputs;
    for (const Tensor& output : own != nullptr ? (*own)(view(node)) : node.op->compute(view(node)).tensors) {
        // A view of a constant could reach the caller, who may write to it.
        const Value& first = (*this)[node.input(0)];
        const bool is_view =
            output.defined() && first.known && first.on(device_).array().storage() == output.array().storage();
        outputs.push_back({is_view ? output.clone() : output});
    }
    return outputs;
}

}  // namespace tenon::onnx
