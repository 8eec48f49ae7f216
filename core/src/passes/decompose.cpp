// The pass that turns ops as the user applied them into ops that the backend has kernels for.
#include <tenon/core/base_ops.hpp>
#include <tenon/core/error.hpp>

#include "array/recorder.hpp"
#include "dispatch/apply.hpp"
#include "dispatch/execute.hpp"
#include "dispatch/kernel_choice.hpp"
#include "passes.hpp"

namespace tenon::internal {
namespace {

/// Thrown through a decomposition that cannot be recorded. It is no std::exception, so that none catches it.
struct NeedsToRun {};

class Decomposer final : public Recorder {
public:
    Decomposer(Graph& graph, Device device) : graph_(graph), how_(Dispatch::on(Backend::on(device))) {}

    void add_whole_or_parts(GraphNode node) {
        const std::size_t count = nodes_.size();
        try {
            const NodeCall operands(node);
            named(node.op->name, [&] { add(*node.op, operands.signature()); });
        } catch (const NeedsToRun&) {
            nodes_.resize(count);
            nodes_.push_back(std::move(node));
        }
    }

    std::vector<GraphNode> take_nodes() { return std::move(nodes_); }

    Arrays add_op(const Op& op, const Signature& signature) override {
        for (const List<ArrayRef>& operands : {signature.inputs, signature.destinations}) {
            for (const ArrayRef operand : operands) {
                if (operand && operand->storage() && !is_own(*operand)) throw NeedsToRun();
            }
        }
        if (op.is_collective || Dispatch::on(backend_for(signature)) != how_) throw NeedsToRun();
        return add(op, signature);
    }

    std::shared_ptr<Storage> add_storage(Device device, std::size_t bytes) override {
        if (device != this->device()) throw NeedsToRun();
        return graph_.add_buffer(device, bytes);
    }

    bool add_upload(const Array& target, const void* source) override {
        const Array constant = constant_like(target, source);
        const Array stand_in(graph_.add_buffer(target.device(), constant.storage()->bytes(), GraphBuffer::Kind::input),
                             target.layout_ptr());
        graph_.buffers.back().constant = constant.storage();
        base::copy(stand_in, target);  // which may go on to be changed in place
        return true;
    }

    void before_host_access(const Storage& /*storage*/, Storage::Access /*access*/) override { throw NeedsToRun(); }
    void before_waiting() override { throw NeedsToRun(); }
    std::optional<Device> device() const override { return how_.backend->device(); }

private:
    bool is_own(const Array& array) const {
        return number_of(array) < graph_.buffers.size() && graph_.buffer_of(array).stand_in == array.storage();
    }

    Arrays add(const Op& op, const Signature& signature) {
        const Overlaps overlaps = signature.destinations.empty() ? Overlaps() : find_overlaps(op, signature);
        if (!overlaps.unsafe_inputs.empty()) return apply_to_copies(op, signature, overlaps);
        Dispatch how = how_;
        how.is_provisional = &op == &base::map_op;  // most maps are fused away
        const std::shared_ptr<const Plan> plan = find_plan({op, how, signature, overlaps.aliases});

        Arrays outputs = outputs_for(op, signature, plan->outputs(), how.backend->device());
        GraphNode node{&op, signature.attributes, {}, {outputs.begin(), outputs.end()}};
        for (const ArrayRef input : signature.inputs) node.inputs.push_back(input ? *input : Array());
        if (plan->action() == Plan::Action::kernel || plan->action() == Plan::Action::run_on_host) {
            nodes_.push_back(std::move(node));
        } else {
            execute(op, *plan, NodeCall(node).call(), Array());
        }
        return outputs;
    }

    Graph& graph_;
    Dispatch how_;
    std::vector<GraphNode> nodes_;
};

}  // namespace

void decompose(Graph& graph) {
    if (graph.nodes.empty()) return;
    Decomposer decomposer(graph, graph.nodes[0].device());
    const Recorder::Scope scope(&decomposer);
    for (GraphNode& node : graph.nodes) decomposer.add_whole_or_parts(std::move(node));
    graph.nodes = decomposer.take_nodes();
}

std::vector<GraphNode> parts_of(Graph& graph, const GraphNode& node) {
    Decomposer decomposer(graph, node.device());
    const Recorder::Scope scope(&decomposer);
    try {
        const DecompositionScope decomposing;
        node.op->decompose(NodeCall(node).call());
    } catch (const NeedsToRun&) {
        return {node};
    }
    return decomposer.take_nodes();
}

}  // namespace tenon::internal
