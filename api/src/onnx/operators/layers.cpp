#include "layers.hpp"

#include "operators.hpp"

namespace tenon::onnx {
namespace {

bool is_number(const OnnxNode& node, std::size_t index, Int most_axes) {
    return node.is_known(index) && node.input(index).numel() == 1 && node.input(index).dim() <= most_axes;
}

bool broadcasts_to(const Shape& shape, const Shape& target) {
    for (Int back = 1; back <= std::ssize(shape); ++back) {
        if (back > std::ssize(target) || (shape[-back] != 1 && shape[-back] != target[-back])) return false;
    }
    return true;
}

Results attention(const OnnxNode& node) {
    enum { divisor = 4, factors_end = 8 };
    const Tensor query = node.input(0), keys = node.input(1), value = node.input(2), mask = node.optional_input(3);
    const Int rank = query.dim(), axis = node.integer("axis", node.version() < 13 ? 1 : -1);
    if (!is_floating(query.dtype()) || rank < 3 || keys.dim() != rank || value.dim() != rank || keys.numel() == 0 ||
        (axis != -1 && axis != rank - 1))
        return {};
    Shape scores = query.shape();
    scores.back() = keys.size(-1);
    if (mask.defined() && !broadcasts_to(mask.shape(), scores)) return {};
    double scale = 1;
    for (std::size_t index = divisor; index < factors_end; ++index) {
        if (!node.has_input(index)) continue;
        if (!is_number(node, index, rank)) return {};
        scale *= index == divisor ? 1 / node.real_of(index) : node.real_of(index);
    }
    if (!(scale > 0) || std::isinf(scale)) return {};
    return scaled_dot_product_attention(query, keys.transpose(-1, -2), value, {.attn_mask = mask, .scale = scale});
}

Results normalized(const OnnxNode& node) {
    const Tensor x = node.input(0), weight = node.optional_input(1), bias = node.optional_input(2);
    const auto fits = [&](const Tensor& vector) { return !vector.defined() || vector.shape() == Shape(x.size(-1)); };
    if (!is_floating(x.dtype()) || x.dim() == 0 || !fits(weight) || !fits(bias) || !is_number(node, 3, x.dim()))
        return {};
    return layer_norm(x, x.size(-1), {weight, bias, node.real_of(3)});
}

Results dense(const OnnxNode& node) {
    const Tensor x = node.input(0), weight = node.input(1), bias = node.input(2);
    if (!is_floating(x.dtype()) || weight.dim() != 2 || bias.shape() != Shape(weight.size(1))) return {};
    return linear(x, weight.t(), bias);
}

}  // namespace

const Operator attention_layer{"attention", 1, attention};
const Operator layer_norm_layer{"layer_norm", 1, normalized};
const Operator gelu_layer{"gelu", 1, [](const OnnxNode& node) -> Results { return gelu(node.input(0)); }};
const Operator silu_layer{"silu", 1, [](const OnnxNode& node) -> Results { return silu(node.input(0)); }};
const Operator linear_layer{"linear", 1, dense};

}  // namespace tenon::onnx
