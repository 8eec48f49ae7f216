// The ops that the plugin claims, and what OpenVINO calls them.
#pragma once

#include "model.hpp"

namespace openvino {

bool claims(const Graph& graph, const Node& node);

/// The outputs of a claimed node, up to the last one that is read.
ov::OutputVector translate(Model& model, const Node& node);

bool claims_map(const Node& node);
ov::OutputVector translate_map(const Model& model, const Node& node);

}  // namespace openvino
