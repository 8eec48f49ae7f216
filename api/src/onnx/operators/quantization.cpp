// Quantised tensors, and their products. Convolutions are computed in floating point.
#include <tenon/autocast.hpp>

#include "operators.hpp"

namespace tenon::onnx {
namespace {

/// A scale or zero point, shaped to broadcast: it is one number, one for each position along the axis, or one for each
/// block of those.
Tensor spread(const OnnxNode& node, const Tensor& given, const Tensor& x) {
    if (given.numel() == 1) return given.reshape({});
    const Int axis = wrapped(node.integer("axis", 1), x.dim()), block = node.integer("block_size", 0);
    return block == 0 ? along(given, axis, x.dim())
                      : index_select(given, axis, floor_divide(positions(x.size(axis), x), block));
}

Tensor rounded_to(DType dtype, const Tensor& x, const Operand& zero) {
    // An i32's limit is not among the f32.
    const Tensor whole = size_of(dtype) > 2 ? round(x).to(DType::f64) : round(x).to(DType::f32);
    return clamp(whole + zero, lowest_whole(dtype), highest_whole(dtype)).to(dtype);
}

Results quantized(const OnnxNode& node) {
    const Tensor x = node.input(0), zero = node.optional_input(2), scale = spread(node, node.input(1), x);
    const DType dtype = dtype_in(node, "output_dtype", zero.defined() ? zero.dtype() : DType::u8);
    const DType precision = dtype_in(node, "precision", is_floating(scale.dtype()) ? scale.dtype() : DType::f32);
    return rounded_to(dtype, x.to(precision) / scale.to(precision),
                      zero.defined() ? Operand(spread(node, zero, x)) : Operand(0));
}

Results dequantized(const OnnxNode& node) {
    const Tensor x = node.input(0), scale = spread(node, node.input(1), x);
    const Tensor whole = node.has_input(2) ? x.to(DType::f32) - spread(node, node.input(2), x) : x.to(DType::f32);
    return (whole * scale.to(DType::f32)).to(dtype_in(node, "output_dtype", scale.dtype()));
}

Results quantized_by_range(const OnnxNode& node) {
    const Tensor x = node.input(0), low = minimum(min(x), 0), range = maximum(max(x), 0) - low;
    const Tensor scale = where(range == 0, 1, range / 255), zero = rounded_to(DType::u8, -low / scale, 0);
    return {rounded_to(DType::u8, x / scale, zero), scale, zero};
}

/// An operand less its zero point, which may be a vector along `axis`.
Tensor centred(const OnnxNode& node, std::size_t input, std::size_t zero, Int axis, DType dtype) {
    const Tensor x = node.input(input).to(dtype);
    if (!node.has_input(zero)) return x;
    return x - (node.input(zero).dim() == 1 && x.dim() > 1 ? along(node.input(zero), axis, x.dim()) : node.input(zero));
}

/// The zero point of `matrices`, in their shape with a depth of 1. A vector lies along `axis`.
Tensor zero_point(const OnnxNode& node, std::size_t index, const Tensor& matrices, Int axis) {
    const Tensor zero = node.has_input(index) ? node.input(index) : zeros({}, like(matrices));
    Shape shape = matrices.shape();
    shape[-3 - axis] = 1;
    return (zero.dim() == 1 ? along(zero, axis, matrices.dim()) : zero).expand(shape);
}

/// Input 0 and input `second`, less their zero points, multiplied as `matmul` does.
Tensor integer_product(const OnnxNode& node, std::size_t second, std::size_t second_zero) {
    static const Op& product_op = *find_op("integer_matmul");
    const Tensor left = node.input(0), right = node.input(second);
    if (left.dim() == 0 || right.dim() == 0)
        fail("shapes ", left.shape(), " and ", right.shape(), " cannot be multiplied");
    const Tensor a = left.dim() == 1 ? left.unsqueeze(0) : left, b = right.dim() == 1 ? right.unsqueeze(1) : right;
    const Shape batch = broadcast_shapes(a.shape().part(0, a.dim() - 2), b.shape().part(0, b.dim() - 2));
    const auto in_batch = [&](const Tensor& x) {
        Shape shape = batch;
        shape.append(x.shape().part(x.dim() - 2, x.dim()));
        return x.expand(shape);
    };
    const Tensor product(apply(product_op, {in_batch(a), in_batch(b), in_batch(zero_point(node, 2, a, -2)),
                                            in_batch(zero_point(node, second_zero, b, -1))})[0]);
    const Tensor rows = left.dim() == 1 ? product.squeeze(-2) : product;
    return right.dim() == 1 ? rows.squeeze(-1) : rows;
}

Results multiplied(const OnnxNode& node) {
    return integer_product(node, 1, 3);
}

/// `sums` times the two operands' scales, quantised as inputs 6 and 7 say.
Tensor requantized(const OnnxNode& node, const Tensor& sums, Int first_axis, Int second_axis) {
    const auto scale = [&](std::size_t input, Int axis) {
        const Tensor given = node.input(input).to(DType::f32);
        return given.numel() == 1 ? given.reshape({}) : given.dim() == 1 ? along(given, axis, sums.dim()) : given;
    };
    const Tensor factor = scale(1, first_axis) * scale(4, second_axis) / scale(6, first_axis);
    return rounded_to(node.input(7).dtype(), sums.to(DType::f32) * factor, node.input(7).reshape({}));
}

Results linear_product(const OnnxNode& node) {
    return requantized(node, integer_product(node, 3, 5), -2, -1);
}

Results convolved(const OnnxNode& node) {
    return convolve(node, centred(node, 0, 2, 0, DType::f64), centred(node, 1, 3, 0, DType::f64), {}).to(DType::i32);
}

/// In f32, whose rounding is far below a step of the result.
Results linear_convolution(const OnnxNode& node) {
    const Autocast exact(std::nullopt);
    const Tensor bias = node.has_input(8) ? node.input(8).to(DType::f32) : Tensor();
    return requantized(
        node, round(convolve(node, centred(node, 0, 2, 0, DType::f32), centred(node, 3, 5, 0, DType::f32), bias)), 0,
        1);
}

constexpr Operator rows[] = {
    {"ConvInteger", 10, convolved},
    {"DequantizeLinear", 10, dequantized, {.settings = {1}}},
    {"DynamicQuantizeLinear", 11, quantized_by_range},
    {"MatMulInteger", 10, multiplied},
    {"QLinearConv", 10, linear_convolution, {.settings = {1, 4, 6}}},
    {"QLinearMatMul", 10, linear_product, {.settings = {1, 4, 6}}},
    {"QuantizeLinear", 10, quantized, {.settings = {1}}},
};

}  // namespace

const Family quantization_operators = rows;

}  // namespace tenon::onnx
