// A function's ops as plain values, for code outside this library.
#include <tenon/core/error.hpp>
#include <tenon/trace.hpp>

#include "compile/tracer.hpp"

namespace tenon::internal {
namespace {

class DecomposingTracer final : public Recorder {
public:
    DecomposingTracer(Tracer& tracer, bool (*keeps)(const Op&, const Call&)) : tracer_(tracer), keeps_(keeps) {}

    Arrays add_op(const Op& op, const Signature& signature) override {
        std::vector<GraphNode>& nodes = tracer_.graph.nodes;
        const std::size_t before = nodes.size();
        Arrays outputs = tracer_.add_op(op, signature);
        // With operands that overlap, it has come by here again on copies of them.
        if (nodes.size() != before + 1 || op.decompose == nullptr || keeps_(op, NodeCall(nodes.back()).call()))
            return outputs;
        nodes.pop_back();
        const std::vector<ArrayRef> destinations(outputs.begin(), outputs.end());
        op.decompose({signature.inputs, signature.attributes, destinations});
        return outputs;
    }

    bool add_upload(const Array& target, const void* source) override { return tracer_.add_upload(target, source); }
    std::optional<Device> device() const override { return tracer_.device(); }

    void before_host_access(const Storage& /*storage*/, Storage::Access /*access*/) override {
        fail("the function reads a tensor's values, or moves one to another device, which a graph cannot hold");
    }

private:
    Tracer& tracer_;
    bool (*keeps_)(const Op&, const Call&);
};

}  // namespace

RecordedOps record_ops(const std::function<Tensors(const Tensors&)>& function, const std::vector<LayoutPtr>& arguments,
                       Device device, bool (*keeps)(const Op&, const Call&)) {
    Tracer tracer;
    RecordedOps recording;
    {
        DecomposingTracer recorder(tracer, keeps);
        const Recorder::Scope scope(&recorder);
        Tensors tensors;
        for (const LayoutPtr& layout : arguments) {
            tensors.emplace_back(tracer.add_argument(layout, device));
            recording.arguments.push_back(tracer.stand_in_for(tensors.back().array()));
        }
        for (const Tensor& result : function(tensors)) recording.results.push_back(tracer.stand_in_for(result.array()));
    }
    tracer.require_no_survivors();
    for (const GraphNode& node : tracer.graph.nodes)
        recording.steps.push_back({node.op, node.attributes, node.inputs, node.outputs});
    for (const Binding& binding : tracer.captured) recording.captured.push_back(binding.storage);
    return recording;
}

}  // namespace tenon::internal
