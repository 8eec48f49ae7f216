// Quantised matrices: choosing their codes, reading them back, and the product with one.
#include <tenon/ops.hpp>
#include <tenon/ops/quantized.hpp>
#include <tenon/pointwise.hpp>

#include "ops/attention/attention.hpp"
#include "ops/composite.hpp"
#include "tensor/axes.hpp"
#include "tensor/promotion.hpp"

namespace tenon {
namespace {

using namespace internal;

constexpr std::int64_t group_size = QuantizedMatrix::group_size;

/// The levels of int4 lie closer together near 0, where most weights are. `step` is a code less 8.
Value level_of(Value step) {
    return step * (abs(step) + 11) * 0.5;
}

Value nearest_step(Value level) {
    const Value size = round(sqrt(2 * abs(level) + 30.25) - 5.5);
    return where(level < 0, -minimum(size, 8), minimum(size, 7));
}

Tensor reciprocal_or_zero(const Tensor& x) {
    return where(abs(x) < 1e-37, 0, 1 / x);
}

void check_matrix(const Layout& codes, const Layout& scales) {
    const std::int64_t group_bytes = codes.dtype() == DType::i8 ? group_size : group_size / 2;
    if (scales.dtype() != DType::bf16 || scales.rank() != 2 ||
        (codes.dtype() != DType::i8 && codes.dtype() != DType::u8) ||
        codes.shape() != Shape(scales.shape()[0], scales.shape()[1] * group_bytes)) {
        fail("the codes ", codes, " and the scales ", scales,
             " are not i8[out, 32 groups] or u8[out, 16 groups], and bf16[out, groups]");
    }
}

/// `Module::to` converts scales as it does any floating buffer.
Tensor stored_scales(const QuantizedMatrix& weight) {
    return weight.scales.detach().to(DType::bf16);
}

QuantizedMatrix quantize_to_8_bits(const Tensor& groups) {
    // Rounding to bf16 must not push the largest weight beyond 127.
    const Tensor scales = (amax(abs(groups), 2, true) * ((1 + 0x1p-8) / 127)).to(DType::bf16);
    const Tensor codes = round(groups * reciprocal_or_zero(scales.to(DType::f32))).to(DType::i8);
    return {codes.flatten(1), scales.squeeze(2)};
}

/// Tries the largest weight of each group at several levels near either end, fits a scale to the levels that all its
/// weights then get, and keeps the one that leaves the least squared error.
Tensor best_4_bit_scales(const Tensor& groups) {
    const Tensor highest = amax(groups, 2, true), lowest = amin(groups, 2, true);
    const Tensor extreme = where(highest > -lowest, highest, lowest);
    const Tensor shares = groups * reciprocal_or_zero(extreme);
    const Tensor levels = empty_like(shares), products = empty_like(shares);
    Tensor best_scale = zeros_like(extreme), best_gain = zeros_like(extreme);
    for (const double level : {-76.0, -70.7, -81.3, -86.6, 58.5, 63.0, 67.6}) {
        map_elements(DType::f32, {shares, Array::immediate(level)},
                     [](Value share, Value top) {
                         const Value nearest = level_of(nearest_step(share * top));
                         return Values{nearest * nearest, nearest * share};
                     },
                     {levels, products});
        map_elements(DType::f32, {sum(levels, 2, true), sum(products, 2, true), best_scale, best_gain},
                     [](Value squares, Value overlap, Value old_scale, Value old_gain) {
                         const Value scale = overlap / maximum(squares, 1), gain = scale * overlap;
                         return Values{where(gain > old_gain, scale, old_scale), maximum(gain, old_gain)};
                     },
                     {best_scale, best_gain});
    }
    return (best_scale * extreme).to(DType::bf16);
}

QuantizedMatrix quantize_to_4_bits(const Tensor& groups) {
    const Tensor scales = best_4_bit_scales(groups);
    const Tensors halves = groups.chunk(2, 2);
    const Tensor codes = empty(halves[0].shape(), {DType::u8, groups.device()});
    map_elements(DType::f32, {halves[0], halves[1], reciprocal_or_zero(scales.to(DType::f32))},
                 [](Value low, Value high, Value factor) {
                     return nearest_step(low * factor) + 8 + 16 * (nearest_step(high * factor) + 8);
                 },
                 {codes});
    return {codes.flatten(1), scales.squeeze(2)};
}

Layouts product_layouts(const Signature& signature) {
    const Layout &x = floating_input(signature), &scales = signature.input(2);
    check_matrix(signature.input(1), scales);
    if (x.rank() != 2 || x.shape()[1] != scales.shape()[1] * group_size)
        fail("the input ", x, " is not a matrix of ", scales.shape()[1] * group_size, " columns");
    return {Layout::contiguous(x.dtype(), {x.shape()[0], scales.shape()[0]})};
}

/// The attribute tells the oracle of `tenon check` what a kernel may round.
void decompose_product(const Call& call) {
    const Tensor x = input(call, 0), weight = dequantize({input(call, 1), input(call, 2)}, x.dtype());
    apply(base::matmul_op, {x, weight.t()}, {{"quantized_group", group_size}}, call.outputs);
}

const Op& product_op = define_op({.name = "quantized_linear",
                                  .shape_rule = product_layouts,
                                  .decompose = decompose_product,
                                  .fusion = Fusion::first});

Tensor multiply_rows(const Tensor& x, const Tensor& codes, const Tensor& scales) {
    return record(run(product_op, {with_dense_rows(x), codes, scales}),
                  {.name = "quantized_linear", .inputs = {x}, .saved = {codes, scales}},
                  [](const Saved& saved, const Tensor& grad) {
                      return Grads{matmul(grad, dequantize({saved[0], saved[1]}, grad.dtype()))};
                  });
}

}  // namespace

QuantizedMatrix quantize(const Tensor& weight, Quantization format) {
    require_floating("quantize", weight, "weight");
    return named("quantize", [&] {
        if (weight.dim() != 2 || weight.numel() == 0)
            fail("the weight must be a matrix with elements, but has shape ", weight.shape());
        const Tensor wide = weight.detach().to(DType::f32);
        if (!(amax(abs(wide)).item() < 1e38)) fail("the weight is not finite");
        const std::int64_t padding = (group_size - weight.size(1) % group_size) % group_size;
        const Tensor padded = padding > 0 ? pad(wide, {0, padding}) : wide;
        const Tensor groups = padded.contiguous().reshape({weight.size(0), -1, group_size});
        return format == Quantization::int8 ? quantize_to_8_bits(groups) : quantize_to_4_bits(groups);
    });
}

Tensor dequantize(const QuantizedMatrix& weight, DType dtype) {
    return named("dequantize", [&] {
        const Tensor scales = stored_scales(weight);
        check_matrix(weight.codes.array().layout(), scales.array().layout());
        if (!is_floating(dtype)) fail("the dtype must be floating, but is ", dtype);
        const std::int64_t rows = scales.size(0), groups = scales.size(1);
        const Tensor result = empty({rows, groups, group_size}, {dtype, scales.device()});
        if (weight.codes.dtype() == DType::i8) {
            map_elements(DType::f32, {weight.codes.reshape(result.shape()), scales.unsqueeze(2)},
                         [](Value code, Value scale) { return code * scale; }, {result});
        } else {
            // Without operations on bits, which a device may lack.
            map_elements(DType::f32,
                         {weight.codes.reshape({rows, groups, 1, group_size / 2}),
                          arange(2, {DType::f32, scales.device()}).unsqueeze(1), scales.reshape({rows, groups, 1, 1})},
                         [](Value pair, Value half, Value scale) {
                             const Value high = floor(pair * 0.0625);
                             return level_of(where(half > 0, high, pair - 16 * high) - 8) * scale;
                         },
                         {result.view({rows, groups, 2, group_size / 2})});
        }
        return result.view({rows, groups * group_size});
    });
}

Tensor quantized_linear(const Tensor& input, const QuantizedMatrix& weight, const Tensor& bias) {
    require_floating("quantized_linear", input);
    return named("quantized_linear", [&] {
        const Tensor x = autocast_down(input), scales = stored_scales(weight);
        check_matrix(weight.codes.array().layout(), scales.array().layout());
        const std::int64_t padding = x.dim() == 0 ? -1 : scales.size(1) * group_size - x.size(-1);
        if (padding < 0 || padding >= group_size)
            fail("input ", x.shape(), " does not match a weight of ", scales.size(1), " groups of ", group_size);
        Shape shape = x.shape().part(0, x.dim() - 1);
        const Tensor rows = x.reshape({shape.numel(), x.size(-1)});
        shape.push_back(scales.size(0));
        const Tensor y =
            multiply_rows(padding > 0 ? pad(rows, {0, padding}) : rows, weight.codes, scales).reshape(shape);
        if (!bias.defined()) return y;
        const Tensor shift = autocast_down(bias);
        if (shift.shape() != Shape(scales.size(0)) || shift.dtype() != y.dtype())
            fail("the bias must be ", y.dtype(), Shape(scales.size(0)), ", but is ", shift.array().layout());
        return y + shift;
    });
}

}  // namespace tenon
