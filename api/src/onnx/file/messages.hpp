// A model's skeleton as C++ values, in which values still go by their names.
#pragma once

#include <tenon/onnx.hpp>

#include "model_file.hpp"

namespace tenon::onnx {

struct GraphMessage;

/// A single number or text is a list of one.
struct AttributeMessage {
    std::string name;
    /// Within a function, the name of the caller's attribute that this one stands for.
    std::string reference = {};
    std::vector<std::int64_t> integers = {};
    std::vector<double> reals = {};
    std::vector<std::string> texts = {};
    /// Its position among the file's tensors.
    std::optional<std::size_t> tensor = {};
    std::shared_ptr<const GraphMessage> graph = {};
};

struct NodeMessage {
    std::string name;
    std::string op;
    /// Empty for ONNX's own.
    std::string domain;
    std::string overload;
    std::vector<std::string> inputs;
    std::vector<std::string> outputs;
    std::vector<AttributeMessage> attributes;
};

struct PortMessage {
    OnnxPort port;
    /// What Tenon would need to pass it in or out, and lacks.
    std::string lacking;
};

struct GraphMessage {
    std::vector<NodeMessage> nodes;
    std::vector<std::size_t> initializers;
    std::vector<PortMessage> inputs;
    std::vector<PortMessage> outputs;
    bool has_sparse_tensors = false;
};

/// Versions by domain.
using Opsets = std::map<std::string, std::int64_t>;

/// Its name, operands and default attributes are held as those of a node.
struct FunctionMessage {
    NodeMessage signature;
    std::vector<NodeMessage> nodes;
    Opsets opsets;
};

struct ModelMessage {
    GraphMessage graph;
    Opsets opsets;
    std::vector<FunctionMessage> functions;
};

ModelMessage parse_model(std::string_view skeleton);

}  // namespace tenon::onnx
