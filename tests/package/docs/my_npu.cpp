// The manual's graph compiler, which takes a part that is one product.
#include "plugins/whole-graphs.inc"

#include "kernels.hpp"

bool claims_node(const Graph& /*graph*/, const Node& node) {
    return node.op() == "matmul";
}

std::unique_ptr<Plan> compile_part(const Graph& part) {
    const Node& node = part.nodes().front();
    const bool is_one_product = part.nodes().size() == 1 &&
                                std::ranges::equal(part.inputs(), std::array{node.input_value(0), node.input_value(1)});
    return is_one_product ? tenon::reference::prepare_matmul(node) : nullptr;
}
