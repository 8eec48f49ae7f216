#include "ops.hpp"

#include <openvino/op/ops.hpp>

#include <algorithm>
#include <cmath>
#include <utility>

namespace openvino {
namespace {

using namespace ov::op;

template <class List>
List as(const Dims& values) {
    return List(values.begin(), values.end());
}

Value reshaped(const Value& value, const Dims& shape) {
    return make<v1::Reshape>(value, integers(shape), false);
}

Value reshape(Model& model, const Node& node) {
    return reshaped(model.input(node, 0), node.output(0).shape);
}

Value permute(Model& model, const Node& node) {
    return make<v1::Transpose>(model.input(node, 0), integers(node.integers("axes")));
}

Value slice(Model& model, const Node& node) {
    const Dims start = node.integers("start");
    Dims stop = node.output(0).shape;
    std::ranges::transform(start, stop, stop.begin(), std::plus());
    return make<v8::Slice>(model.input(node, 0), integers(start), integers(stop), integers(Dims(start.size(), 1)));
}

Value broadcast_to(Model& model, const Node& node) {
    return make<v3::Broadcast>(model.input(node, 0), integers(node.output(0).shape));
}

Value concat(Model& model, const Node& node) {
    ov::OutputVector pieces;
    for (int at = 0; at < node.input_count(); ++at) pieces.push_back(model.input(node, at));
    return make<v0::Concat>(pieces, node.integer("axis"));
}

Value reduce(Model& model, const Node& node) {
    const Value x = model.input(node, 0), axes = integers(node.integers("axes"));
    if (node.text("kind") == "sum") return make<v1::ReduceSum>(x, axes, true);
    return node.text("kind") == "max" ? make<v1::ReduceMax>(x, axes, true) : make<v1::ReduceMin>(x, axes, true);
}

Value matmul(Model& model, const Node& node) {
    const Value product = make<v0::MatMul>(model.input(node, 0), model.input(node, 1));
    return node.has_input(2) ? make<v1::Add>(product, model.compact_input(node, 2)) : product;
}

Value gather(Model& model, const Node& node) {
    const std::int64_t axis = node.integer("axis"), count = node.input(1).shape[axis];
    model.check_indices(node, 1, node.input(0).shape[axis], node.integer("wrap") != 0);
    const Value source = model.input(node, 0), index = model.compact_input(node, 1);
    if (std::cmp_equal(index.get_shape()[axis], count) && std::cmp_equal(ov::shape_size(index.get_shape()), count))
        return make<v8::Gather>(source, reshaped(index, {count}), integers({axis}));
    return make<v6::GatherElements>(source, model.input(node, 1), axis);
}

Value softmax(Model& model, const Node& node) {
    if (node.integer("log") != 0) return make<v5::LogSoftmax>(model.input(node, 0), node.integer("axis"));
    return make<v8::Softmax>(model.input(node, 0), node.integer("axis"));
}

Value convolution(Model& model, const Node& node) {
    const Value x = model.input(node, 0), weight = model.input(node, 1);
    const auto stride = as<ov::Strides>(node.integers("stride")), dilation = as<ov::Strides>(node.integers("dilation"));
    const auto padding = as<ov::CoordinateDiff>(node.integers("padding"));
    const std::int64_t groups = node.integer("groups");
    Dims grouped = node.input(1).shape, channels(grouped.size(), 1);
    channels[1] = grouped[0];
    grouped[0] /= groups;
    grouped.insert(grouped.begin(), groups);
    const Value y = groups == 1
                        ? make<v1::Convolution>(x, weight, stride, padding, padding, dilation)
                        : make<v1::GroupConvolution>(x, reshaped(weight, grouped), stride, padding, padding, dilation);
    return node.has_input(2) ? make<v1::Add>(y, reshaped(model.input(node, 2), channels)) : y;
}

Value max_pool(Model& model, const Node& node) {
    const Dims window = node.integers("window"), stride = node.integers("stride"), dilation = node.integers("dilation");
    const Dims before = node.integers("padding");
    Dims after;  // as far as the last window reaches, which settles `ceil_mode`
    for (std::size_t axis = 0; axis < window.size(); ++axis) {
        const std::int64_t end =
            (node.output(0).shape[axis + 2] - 1) * stride[axis] + (window[axis] - 1) * dilation[axis];
        after.push_back(std::max<std::int64_t>(0, end + 1 - before[axis] - node.input(0).shape[axis + 2]));
    }
    return make<v8::MaxPool>(model.input(node, 0), as<ov::Strides>(stride), as<ov::Strides>(dilation),
                             as<ov::Shape>(before), as<ov::Shape>(after), as<ov::Shape>(window));
}

Value avg_pool(Model& model, const Node& node) {
    const auto padding = as<ov::Shape>(node.integers("padding"));
    return make<v1::AvgPool>(model.input(node, 0), as<ov::Strides>(node.integers("stride")), padding, padding,
                             as<ov::Shape>(node.integers("window")), node.integer("count_include_pad") == 0);
}

Value layer_norm(Model& model, const Node& node) {
    const Value x = model.input(node, 0), axis = integers({1});
    Value y = make<v6::MVN>(x, axis, true, static_cast<float>(node.real("eps")), MVNEpsMode::INSIDE_SQRT);
    if (!node.has_output(1)) {  // RMS norm
        const Value mean_square = make<v1::ReduceMean>(make<v1::Multiply>(x, x), axis, true);
        y = make<v1::Divide>(x, make<v0::Sqrt>(make<v1::Add>(mean_square, number(node.real("eps")))));
    }
    if (node.has_input(1)) y = make<v1::Multiply>(y, model.compact_input(node, 1));
    return node.has_input(2) ? make<v1::Add>(y, model.compact_input(node, 2)) : y;
}

/// What is added to the scores, if anything.
std::optional<Value> attention_bias(Model& model, const Node& node) {
    std::optional<Value> bias;
    if (node.has_input(3)) bias = model.compact_input(node, 3);
    if (bias && node.input(3).dtype == DType::boolean) bias = make<v1::Select>(*bias, number(0), number(-INFINITY));
    if (node.integer("causal") == 0) return bias;
    const std::size_t queries = node.input(0).shape[2], keys = node.input(1).shape[2];
    std::vector<float> later(queries * keys);
    for (std::size_t at = 0; at < later.size(); ++at) later[at] = at % keys > at / keys ? -INFINITY : 0;
    const Value causal = v0::Constant::create(ov::element::f32, {1, 1, queries, keys}, later);
    return bias ? make<v1::Add>(*bias, causal) : causal;
}

Value attention(Model& model, const Node& node) {
    const std::optional<Value> bias = attention_bias(model, node);
    const Value products = make<v0::MatMul>(model.input(node, 0), model.input(node, 1), false, true);
    Value scores = make<v1::Multiply>(products, number(node.real("scale")));
    if (bias) scores = make<v1::Add>(scores, *bias);
    Value y = make<v0::MatMul>(make<v8::Softmax>(scores, 3), model.input(node, 2));
    if (!node.has_input(3)) return y;
    // A query that sees no key gets zeros, where softmax gives NaN.
    const Value sees_keys =
        make<v1::ReduceLogicalOr>(make<v1::NotEqual>(*bias, number(-INFINITY)), integers({3}), true);
    return make<v1::Select>(sees_keys, y, number(0));
}

bool is_f32(const Node& node) {
    return node.input(0).dtype == DType::f32 && node.output(0).dtype == DType::f32;
}

/// OpenVINO computes i64 in 32 bits, so that may only pass through to a gather.
bool keeps_all_elements(const Node& node) {
    return is_f32(node) || node.output(0).dtype == DType::boolean || node.output(0).dtype == DType::i64;
}

struct Rule {
    Value (*translate)(Model&, const Node&);
    bool (*accepts)(const Node&) = is_f32;
};

const std::map<std::string_view, Rule> rules{
    {"reshape", {reshape, keeps_all_elements}},
    {"permute", {permute, keeps_all_elements}},
    {"broadcast_to", {broadcast_to, keeps_all_elements}},
    {"slice", {slice}},
    {"concat", {concat}},
    {"reduce", {reduce, [](const Node& node) { return is_f32(node) && node.text("kind") != "prod"; }}},
    {"matmul", {matmul}},
    {"matmul_bias", {matmul}},
    {"gather", {gather, [](const Node& node) { return is_f32(node) && node.input(0).numel() <= INT32_MAX; }}},
    {"softmax", {softmax}},
    {"convolution", {convolution}},
    {"max_pool", {max_pool}},
    {"avg_pool", {avg_pool, [](const Node& node) { return is_f32(node) && node.integer("ceil_mode") == 0; }}},
    {"layer_norm", {layer_norm}},
    {"attention", {attention, [](const Node& node) { return is_f32(node) && node.real("dropout") == 0; }}},
};

}  // namespace

bool claims(const Graph& /*graph*/, const Node& node) {
    if (node.op() == "map") return claims_map(node);
    for (int at = 1; at < node.output_count(); ++at) {
        if (node.output_value(at) >= 0) return false;  // statistics that a backward pass reads
    }
    return rules.contains(node.op()) && rules.at(node.op()).accepts(node);
}

ov::OutputVector translate(Model& model, const Node& node) {
    if (node.op() == "map") return translate_map(model, node);
    return {rules.at(node.op()).translate(model, node)};
}

}  // namespace openvino
