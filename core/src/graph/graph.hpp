// Ops in order, over views of numbered buffers. A graph is a plain value: it has no memory, and knows no plugin.
#pragma once

#include <tenon/core/op.hpp>

#include <unordered_map>
#include <vector>

namespace tenon::internal {

/// One use of an op. Each operand is a view of a buffer's stand-in, an immediate, or undefined if it is left out.
struct GraphNode {
    const Op* op = nullptr;
    Attributes attributes;
    std::vector<Array> inputs;
    std::vector<Array> outputs;

    /// That of its operands.
    Device device() const;
};

/// No two buffers that are written share memory with any other.
struct GraphBuffer {
    enum class Kind {
        temporary,
        /// It exists before a run, which may also write to it.
        input,
        /// A run makes it, and the caller keeps it.
        output,
    };

    Kind kind = Kind::temporary;
    std::shared_ptr<Storage> stand_in;

    /// The content of an input that belongs to the graph itself.
    std::shared_ptr<Storage> constant = {};
};

/// The number of the buffer that an operand with a storage lies in.
inline std::size_t number_of(const Array& array) {
    return array.storage()->number();
}

struct Graph {
    std::vector<GraphNode> nodes;
    std::vector<GraphBuffer> buffers;

    /// What nodes refer to by number, and has to live as long as they may run.
    std::vector<std::shared_ptr<const void>> kept = {};

    const GraphBuffer& buffer_of(const Array& array) const { return buffers[number_of(array)]; }

    bool is_temporary(const Array& array) const {
        return array.storage() && buffer_of(array).kind == GraphBuffer::Kind::temporary;
    }

    /// Returns its stand-in.
    const std::shared_ptr<Storage>& add_buffer(Device device, std::size_t bytes,
                                               GraphBuffer::Kind kind = GraphBuffer::Kind::temporary);

    Array add_temporary(LayoutPtr layout, Device device);

    /// Drops the nodes that a pass has left without an op.
    void drop_empty_nodes();
};

/// Calls `visit` with the buffer's number for each of `operands` that has one.
template <class Visit>
void for_each_buffer(const std::vector<Array>& operands, Visit&& visit) {
    for (const Array& operand : operands) {
        if (operand.storage()) visit(number_of(operand));
    }
}

/// The same for a node's inputs and then its outputs.
template <class Visit>
void for_each_buffer(const GraphNode& node, Visit&& visit) {
    for_each_buffer(node.inputs, visit);
    for_each_buffer(node.outputs, visit);
}

/// A node's operands in the form that ops take. It borrows them.
class NodeCall {
public:
    NodeCall(const std::vector<Array>& inputs, const Attributes& attributes, const std::vector<Array>& outputs);
    explicit NodeCall(const GraphNode& node) : NodeCall(node.inputs, node.attributes, node.outputs) {}

    Call call() const { return {inputs_, attributes_, outputs_}; }
    Signature signature() const { return {inputs_, attributes_, outputs_}; }

private:
    SmallVector<ArrayRef, 8> inputs_;
    const Attributes& attributes_;
    SmallVector<ArrayRef, 4> outputs_;
};

/// Whether two arrays are the same elements in the same order, or the same immediate.
bool is_same_view(const Array& a, const Array& b);

/// The position of that view among `arrays`, or their count.
std::size_t find_view(const std::vector<Array>& arrays, const Array& wanted);

/// Whether one of `arrays` has the storage of `wanted`.
bool holds(const std::vector<Array>& arrays, const Array& wanted);

/// Whether an array of the one list lies in the same buffer as one of the other.
bool share_a_buffer(const std::vector<Array>& first, const std::vector<Array>& second);

/// Whether two nodes cannot change places, because one writes what the other uses.
bool are_ordered(const GraphNode& a, const GraphNode& b);

using Replacements = std::unordered_map<const Storage*, std::shared_ptr<Storage>>;

/// Moves each array whose storage has a replacement to the same place in that.
void replace_storages(const Replacements& replacements, std::vector<Array>& arrays);

}  // namespace tenon::internal
