#include "node_plan.hpp"

#include <tenon/core/error.hpp>

#include "dispatch/execute.hpp"
#include "dispatch/overlap.hpp"

namespace tenon::internal {

std::shared_ptr<const Plan> plan_for(const Op& op, const Signature& signature, Device device) {
    const Dispatch how = Dispatch::on(Backend::on(device));
    return named(op.name, [&] {
        const Overlaps overlaps = find_overlaps(op, signature);
        return overlaps.unsafe_inputs.empty() ? find_plan({op, how, signature, overlaps.aliases}) : nullptr;
    });
}

std::shared_ptr<const Plan> plan_for(const GraphNode& node) {
    return plan_for(*node.op, NodeCall(node).signature(), node.device());
}

const Kernel* kernel_for(const GraphNode& node) {
    const std::shared_ptr<const Plan> plan = plan_for(node);
    return plan && plan->action() == Plan::Action::kernel ? &plan->prepared().kernel() : nullptr;
}

std::string describe_kernels(const Graph& graph) {
    std::string text;
    for (const GraphNode& node : graph.nodes)
        text += text_of("  ", describe_call(*node.op, *plan_for(node), NodeCall(node).call()), "\n");
    return text;
}

}  // namespace tenon::internal
