// A gather whose result is only scattered, as are the messages of a graph network, becomes part of that scatter.
#include "ops/core_ops.hpp"

#include <optional>

#include "node_plan.hpp"
#include "ops/program_words.hpp"
#include "passes.hpp"

namespace tenon::internal {
namespace {

bool is_product(const GraphNode& node) {
    if (node.op != &base::map_op || node.inputs.size() != 2 || node.outputs.size() != 1) return false;
    const DType dtype = node.outputs[0].dtype();
    const auto is_plain = [&](const Array& input) { return input.storage() && input.dtype() == dtype; };
    const std::vector<plugin::Instruction> steps = decode_program(node.attributes.integers("program"));
    return std::ranges::all_of(node.inputs, is_plain) && steps.size() == 3 && steps[0].opcode == TENON_OP_INPUT &&
           steps[1].opcode == TENON_OP_INPUT && steps[0].a != steps[1].a && steps[2].opcode == TENON_OP_MUL &&
           steps[2].a != steps[2].b && node.attributes.integers("results")[0] == 2;
}

class GatherFuser {
public:
    explicit GatherFuser(Graph& graph) : graph_(graph), uses_(graph.buffers.size()), writers_(graph.buffers.size()) {
        for (const GraphNode& node : graph.nodes) for_each_buffer(node, [&](std::size_t number) { ++uses_[number]; });
    }

    void run() {
        for (std::size_t at = 0; at < graph_.nodes.size(); ++at) {
            if (graph_.nodes[at].op == &base::scatter_add_op) fuse_into(graph_.nodes[at]);
            for_each_buffer(graph_.nodes[at].outputs, [&](std::size_t number) { writers_[number] = at; });
        }
        graph_.drop_empty_nodes();
    }

private:
    /// The node that makes `value` for this one use, if its inputs have not been written since.
    GraphNode* maker_of(const Array& value) const {
        if (!graph_.is_temporary(value) || uses_[number_of(value)] != 2 || !writers_[number_of(value)]) return nullptr;
        const std::size_t at = *writers_[number_of(value)];
        GraphNode& node = graph_.nodes[at];
        bool is_current = node.outputs.size() == 1 && is_same_view(node.outputs[0], value);
        for_each_buffer(node.inputs, [&](std::size_t number) { is_current &= writers_[number] < at; });
        return is_current ? &node : nullptr;
    }

    GraphNode* gather_of(const Array& value) const {
        GraphNode* node = maker_of(value);
        return node != nullptr && node->op == &base::gather_op ? node : nullptr;
    }

    void fuse_into(GraphNode& scatter) {
        GraphNode* gather = gather_of(scatter.inputs[2]);
        GraphNode* product = gather == nullptr ? maker_of(scatter.inputs[2]) : nullptr;
        Array factors;
        for (std::size_t side = 0; side < 2 && gather == nullptr && product != nullptr && is_product(*product);
             ++side) {
            gather = gather_of(product->inputs[side]);
            factors = product->inputs[1 - side];
        }
        if (gather == nullptr || gather->outputs[0].shape() != scatter.inputs[2].shape() ||
            gather->attributes.integer("axis") != scatter.attributes.integer("axis"))
            return;

        GraphNode fused{&base::gather_add_op,
                        scatter.attributes.with({"wrap_picks", gather->attributes.integer("wrap")}),
                        {scatter.inputs[0], scatter.inputs[1], gather->inputs[0], gather->inputs[1], factors},
                        scatter.outputs};
        if (kernel_for(fused) == nullptr) return;
        scatter = std::move(fused);
        *gather = GraphNode();
        if (product != nullptr) *product = GraphNode();
    }

    Graph& graph_;
    /// For each buffer, how many operands read or write it, and the last node so far to write it.
    std::vector<int> uses_;
    std::vector<std::optional<std::size_t>> writers_;
};

}  // namespace

void fuse_gathers(Graph& graph) {
    GatherFuser(graph).run();
}

}  // namespace tenon::internal
