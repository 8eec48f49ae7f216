#include "interpret.hpp"

#include "array/recorder.hpp"

namespace tenon::internal {
namespace {

class Interpreter {
public:
    Interpreter(const Graph& graph, const Bindings& bindings)
        : graph_(graph), bindings_(bindings), places_(graph.buffers.size()), last_uses_(graph.buffers.size()) {
        for (const GraphNode& node : graph.nodes)
            for_each_buffer(node, [&](std::size_t number) { last_uses_[number] = &node; });
    }

    void run(const GraphNode& node) {
        const std::vector<Array> inputs = bound(node.inputs), outputs = bound(node.outputs);
        const NodeCall operands(inputs, node.attributes, outputs);
        apply(*node.op, operands.call().inputs, node.attributes, operands.call().outputs);
        for_each_buffer(node, [&](std::size_t number) {
            if (last_uses_[number] == &node) places_[number] = {};
        });
    }

private:
    Binding place_of(std::size_t number) const {
        const GraphBuffer& buffer = graph_.buffers[number];
        const Device device = buffer.stand_in->device();
        if (buffer.kind == GraphBuffer::Kind::temporary)
            return {Storage::placeholder(device, buffer.stand_in->bytes())};
        Binding place = buffer.constant ? Binding{buffer.constant} : bindings_[number];
        if (Recorder::active() != nullptr) return place;
        place.storage->materialise();
        return {alias_of(device, place.storage->own_buffer(), place.storage->bytes()), place.offset};
    }

    std::vector<Array> bound(std::vector<Array> operands) {
        for (Array& operand : operands) {
            if (!operand.storage()) continue;
            Binding& place = places_[number_of(operand)];
            if (!place.storage) place = place_of(number_of(operand));
            operand = Array(place.storage, operand.layout_ptr(), place.offset + operand.offset());
        }
        return operands;
    }

    const Graph& graph_;
    const Bindings& bindings_;
    std::vector<Binding> places_;
    std::vector<const GraphNode*> last_uses_;
};

}  // namespace

std::shared_ptr<Storage> alias_of(Device device, void* buffer, std::size_t bytes) {
    return std::make_shared<Storage>(device, buffer, bytes, nullptr);
}

void interpret(const Graph& graph, const Bindings& bindings) {
    Interpreter interpreter(graph, bindings);
    for (const GraphNode& node : graph.nodes) interpreter.run(node);
}

}  // namespace tenon::internal
