// The families of ONNX's own operators, and what their functions share.
#pragma once

#include <tenon/ops.hpp>

#include <cmath>

#include "../file/element_types.hpp"
#include "../operator.hpp"

namespace tenon::onnx {

using Family = std::span<const Operator>;

extern const Family attention_operators, control_operators, convolution_operators, elementwise_operators,
    indexing_operators, matmul_operators, norm_operators, pooling_operators, quantization_operators, random_operators,
    recurrent_operators, reduce_operators, resize_operators, shape_operators, signal_operators, vision_operators;

using Int = std::int64_t;

/// For the lambdas in the tables.
using N = const OnnxNode&;

/// From [-rank, rank) to [0, rank).
inline Int wrapped(Int axis, Int rank) {
    if (axis < -rank || axis >= rank) fail("axis ", axis, " is out of range for ", rank, " axes");
    return axis < 0 ? axis + rank : axis;
}

/// Sizes, strides and the like, which sums and products of a few must not overflow.
inline Int checked(Int value, Int least, std::string_view what) {
    if (value < least || value > 1 << 30) fail(what, " cannot be ", value);
    return value;
}

inline Int positive(const OnnxNode& node, std::string_view name, std::optional<Int> otherwise = {}) {
    return checked(node.integer(name, otherwise), 1, name);
}

/// An attribute of `count` values from `least` on, which is also their default.
inline Shape per_axis(const OnnxNode& node, std::string_view name, Int count, Int least) {
    const Shape values = node.has(name) ? node.integers(name) : Shape::filled(count, least);
    if (std::ssize(values) != count) fail(name, " needs ", count, " values, but is ", values);
    for (const Int value : values) checked(value, least, name);
    return values;
}

/// A list that is an attribute in earlier versions, and an input in later ones.
inline Shape list_of(const OnnxNode& node, std::string_view name, std::size_t input) {
    return node.has(name) ? node.integers(name) : node.integers_of(input);
}

/// The position of a text attribute among `choices`, of which the first is the default.
inline Int choice(const OnnxNode& node, std::string_view name, std::initializer_list<const char*> choices) {
    const std::string text = node.text(name, *choices.begin());
    const auto* found = std::ranges::find(choices, text);
    if (found == choices.end()) lack("the ", name, " '", text, "'");
    return found - choices.begin();
}

inline DType dtype_in(const OnnxNode& node, std::string_view name, DType otherwise) {
    return node.integer(name, 0) != 0 ? dtype_of_number(node.integer(name)) : otherwise;
}

inline Axes axes_from(Int first, Int stop) {
    Axes axes;
    for (Int axis = first; axis < stop; ++axis) axes.push_back(axis);
    return axes;
}

/// A vector, shaped to broadcast along one axis.
inline Tensor along(const Tensor& vector, Int axis, Int rank) {
    Shape shape = Shape::filled(rank, 1);
    shape[axis] = vector.numel();
    return vector.reshape(shape);
}

inline Tensor positions(Int count, const Tensor& beside) {
    return arange(count, {.device = beside.device()});
}

inline TensorOptions like(const Tensor& model) {
    return {model.dtype(), model.device()};
}

/// ONNX keeps an integer's dtype where PyTorch widens it. A floating one is left to autocast.
inline Tensor typed_as(const Tensor& result, const Tensor& input) {
    return is_floating(input.dtype()) ? result : result.to(input.dtype());
}

inline Tensor widened(const Tensor& values) {
    return values.defined() ? values.to(compute_type(values.dtype())) : values;
}

/// `pad` with ONNX's amounts: those before each of the last axes, and then those after.
inline Tensor padded(const Tensor& input, const Shape& amounts, const PadOptions& options = {}) {
    Shape pairs;
    for (Int axis = std::ssize(amounts) / 2 - 1; axis >= 0; --axis) {
        const Shape pair(amounts[axis], amounts[axis + std::ssize(amounts) / 2]);
        pairs.append(pair);
    }
    while (!pairs.empty() && pairs[-1] == 0 && pairs[-2] == 0) pairs.resize(pairs.size() - 2);
    return pairs.empty() ? input : pad(input, pairs, options);
}

/// The convolution of a node's attributes.
Tensor convolve(const OnnxNode& node, const Tensor& input, const Tensor& weight, const Tensor& bias);

}  // namespace tenon::onnx
