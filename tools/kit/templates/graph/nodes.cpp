// What each node becomes. Here it is a plan of Tenon's reference code in kernels/; yours will be a layer of your
// compiler's network. `tenon ops` describes the ops, and in a graph all their operands are row-major.
#include "nodes.hpp"

#include "kernels/kernels.hpp"

using namespace tenon::reference;

namespace {

/// `reshape` and `permute`. A view that is not claimed ends a part, so these two keep parts large.
class Rearrangement : public Plan {
public:
    explicit Rearrangement(const Problem& node) : source_{node.input(0).shape, {node.input(0).strides}} {
        if (node.op() == "permute") source_ = source_.over(node.integers("axes"));
    }

    void run(const Launch& launch) const override {
        for (std::int64_t element = 0, count = source_.count(); element < count; ++element)
            launch.output<float>(0)[element] = launch.input<float>(0)[source_.offset(0, element)];
    }

private:
    Loop source_;
};

}  // namespace

Prepare translation_of(std::string_view op) {
    if (op == "map") return prepare_map;
    if (op == "reduce") return prepare_reduce;
    if (op == "matmul") return prepare_matmul;
    if (op == "gather") return prepare_gather;
    if (op == "scatter_add") return prepare_scatter;
    return op == "reshape" || op == "permute" ? prepare_as<Rearrangement> : nullptr;
}
