#include "step.hpp"

#include <tenon/core/error.hpp>
#include <tenon/core/observer.hpp>

#include "dispatch/execute.hpp"
#include "dispatch/profile.hpp"
#include "graph/interpret.hpp"
#include "passes/node_plan.hpp"
#include "process/log.hpp"

namespace tenon::internal {

Step::Step(const GraphNode& node) : node_(&node), plan_(plan_for(node)) {
    if (!plan_) fail(node.op->name, ": compiling made its operands overlap");
    if (plan_->action() != Plan::Action::kernel) return;
    kernel_ = &plan_->prepared();
    workspace_bytes_ = plan_->workspace() ? plan_->workspace()->extent_bytes() : 0;
    places_ = kernel_->places_of(NodeCall(node).call());
    std::uint32_t position = 0;
    for (const std::vector<Array>* operands : {&node.inputs, &node.outputs}) {
        for (const Array& operand : *operands) {
            if (operand.storage() && is_visible_to(kernel_->kernel(), operand.layout()))
                in_buffers_.push_back({position, number_of(operand)});
            ++position;
        }
    }
}

void Step::launch(const Addresses& addresses, Address workspace, void* stream) const {
    Prepared::Places places = places_;
    for (const auto& [position, number] : in_buffers_) {
        places.buffers[position] = addresses[number].buffer;
        places.offsets[position] += addresses[number].offset;
    }
    places.workspace = workspace;
    named(node_->op->name, [&] { kernel_->launch(places, stream); });
}

void Step::execute(const Addresses& addresses) const {
    const auto bound = [&](std::vector<Array> operands) {
        for (Array& operand : operands) {
            if (!operand.storage()) continue;
            const auto [buffer, offset] = addresses[number_of(operand)];
            operand = Array(alias_of(operand.device(), buffer, offset + operand.storage()->bytes()),
                            operand.layout_ptr(), offset + operand.offset());
        }
        return operands;
    };
    const std::vector<Array> inputs = bound(node_->inputs), outputs = bound(node_->outputs);
    named(node_->op->name, [&] {
        const Array workspace = plan_->workspace() ? Array::empty(plan_->workspace(), plan_->device()) : Array();
        internal::execute(*node_->op, *plan_, NodeCall(inputs, node_->attributes, outputs).call(), workspace);
    });
}

bool are_kernels_watched() {
    return ObserverScope::current() != nullptr || is_profiling() || logs(TENON_LOG_DEBUG);
}

}  // namespace tenon::internal
