#include "model.hpp"

#include <openvino/op/parameter.hpp>

#include <algorithm>

#include "ops.hpp"

namespace openvino {

ov::element::Type type_of(DType dtype) {
    return dtype == DType::f32 ? ov::element::f32 : dtype == DType::i64 ? ov::element::i64 : ov::element::boolean;
}

Model::Model(const Graph& part) : part_(part), values_(part.value_count()), producers_(part.value_count()) {
    ov::ParameterVector parameters;
    for (const int value : part.inputs()) {
        const TensorInfo tensor = part.value(value);
        const ov::Shape shape(tensor.shape.begin(), tensor.shape.end());
        if (part.is_constant(value)) {
            values_[value] = make<ov::op::v0::Constant>(type_of(tensor.dtype), shape, part.data<void>(value));
        } else {
            values_[value] =
                parameters.emplace_back(std::make_shared<ov::op::v0::Parameter>(type_of(tensor.dtype), shape));
        }
    }
    for (const Node& node : part.nodes()) {
        const ov::OutputVector results = translate(*this, node);
        for (int at = 0; at < node.output_count(); ++at) {
            if (node.output_value(at) < 0) continue;
            values_[node.output_value(at)] = results.at(at);
            producers_[node.output_value(at)] = &node;
        }
    }
    ov::OutputVector results;
    for (const int value : part.outputs()) results.push_back(values_[value]);
    model_ = std::make_shared<ov::Model>(results, parameters);
}

Value Model::compact_input(const Node& node, int index) const {
    const Node* producer = producers_[node.input_value(index)];
    return producer != nullptr && producer->op() == "broadcast_to" ? input(*producer, 0) : input(node, index);
}

// No op that computes or drops an i64 is claimed, so all the elements of one input are the indices.
void Model::check_indices(const Node& node, int index, std::int64_t axis_size, bool wraps) {
    int value = node.input_value(index);
    while (producers_[value] != nullptr) value = producers_[value]->input_value(0);
    const auto input = static_cast<int>(std::ranges::find(part_.inputs(), value) - part_.inputs().begin());
    index_checks_.push_back({input, part_.value(value).numel(), axis_size, wraps});
}

}  // namespace openvino
