// One run of a model: the values in its slots, and the running of nodes.
#pragma once

#include "graph.hpp"

namespace tenon::onnx {

/// What a node gave when its inputs were last known. Shape arithmetic is done again only where a shape has changed.
struct Remembered {
    std::vector<std::shared_ptr<const Known>> inputs;
    std::vector<std::pair<DType, Shape>> outlines;
    Values outputs;
};

/// By the nodes' numbers.
using Memory = std::vector<std::shared_ptr<const Remembered>>;

class Frame {
public:
    /// `mode` is whether the model trains, if that is not what its file says.
    Frame(Values slots, Memory& memory, Device device, std::optional<bool> mode)
        : slots_(std::move(slots)), memory_(memory), device_(device), mode_(mode) {}

    Values run(const Graph& graph, Values inputs);

    /// Nothing for `no_slot`.
    const Value& operator[](Slot slot) const;

    Device device() const { return device_; }
    std::optional<bool> mode() const { return mode_; }
    OnnxNode view(const Node& node) const { return {*this, node, device_}; }

private:
    Values evaluate(const Node& node);
    Values recall(const Node& node);
    Values compute(const Node& node) const;

    Values slots_;
    Memory& memory_;
    Device device_;
    std::optional<bool> mode_;
};

}  // namespace tenon::onnx
