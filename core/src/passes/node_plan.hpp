// What this thread's backend would do with a node.
#pragma once

#include "dispatch/plan.hpp"
#include "graph/graph.hpp"

namespace tenon::internal {

/// Null if the node's operands overlap in a way that its op does not allow.
std::shared_ptr<const Plan> plan_for(const GraphNode& node);
std::shared_ptr<const Plan> plan_for(const Op& op, const Signature& signature, Device device);

/// The kernel that would run the node whole, or null.
const Kernel* kernel_for(const GraphNode& node);

/// A line for each node, with its operands and its kernel.
std::string describe_kernels(const Graph& graph);

}  // namespace tenon::internal
