// A part of Tenon's graph as an ov::Model.
#pragma once

#include <openvino/core/model.hpp>
#include <openvino/op/constant.hpp>
#include <tenon/plugin/graph.hpp>

namespace openvino {

using namespace tenon::plugin;
using tenon::DType;
using Value = ov::Output<ov::Node>;

ov::element::Type type_of(DType dtype);

template <class Op, class... Arguments>
Value make(Arguments&&... arguments) {
    return std::make_shared<Op>(std::forward<Arguments>(arguments)...)->output(0);
}

inline Value number(double value) {
    return ov::op::v0::Constant::create(ov::element::f32, {}, std::vector{static_cast<float>(value)});
}

inline Value integers(const Dims& values) {
    return ov::op::v0::Constant::create(ov::element::i64, {values.size()}, values);
}

/// OpenVINO reads zeros at an index that is out of range, where Tenon has to fail.
struct IndexCheck {
    int input;
    std::int64_t count;
    std::int64_t axis_size;
    bool wraps;
};

class Model {
public:
    explicit Model(const Graph& part);

    /// Its parameters are the part's inputs that are not constant.
    const std::shared_ptr<ov::Model>& get() const { return model_; }
    const std::vector<IndexCheck>& index_checks() const { return index_checks_; }

    // The rest is for the translation of a node.

    Value input(const Node& node, int index) const { return values_[node.input_value(index)]; }

    /// The input as it was before any `broadcast_to`, for an op that broadcasts by itself.
    Value compact_input(const Node& node, int index) const;

    /// Has each run check the indices that are this input.
    void check_indices(const Node& node, int index, std::int64_t axis_size, bool wraps);

private:
    const Graph& part_;
    std::vector<Value> values_;
    std::vector<const Node*> producers_;
    std::vector<IndexCheck> index_checks_;
    std::shared_ptr<ov::Model> model_;
};

}  // namespace openvino
