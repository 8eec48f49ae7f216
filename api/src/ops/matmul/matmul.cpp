#include <tenon/autocast.hpp>
#include <tenon/core/settings.hpp>
#include <tenon/ops.hpp>
#include <tenon/pointwise.hpp>

#include "ops/composite.hpp"
#include "ops/reduce/reduce_elements.hpp"
#include "tensor/image_order.hpp"
#include "tensor/promotion.hpp"

namespace tenon {
namespace {

using namespace internal;

const Op& matmul_bias_op = define_op({
    .name = "matmul_bias",
    .shape_rule =
        [](const Signature& signature) {
            const Layout& a = floating_input(signature);
            if (a.rank() != 2) fail("the operands must be matrices, but the first is ", a);
            Layouts product = base::matmul_op.shape_rule(signature);
            expect_input(signature, 2, "bias", a.dtype(), product[0]->shape()[1]);
            return product;
        },
    .decompose =
        [](const Call& call) {
            apply(base::matmul_op, call.inputs.part(0, 2), {}, call.outputs);
            output(call, 0) += input(call, 2);
        },
    .fusion = Fusion::first,
    .is_timed = true,
});

bool is_transposed(const Tensor& matrix) {
    return matrix.strides()[matrix.dim() - 2] == 1 && matrix.strides()[matrix.dim() - 1] > 1;
}

/// Libraries need a unit stride in each matrix, which the broadcast gradient of a sum lacks.
Tensor with_unit_stride(const Tensor& matrix) {
    const std::int64_t rows = matrix.strides()[matrix.dim() - 2];
    const std::int64_t columns = matrix.strides()[matrix.dim() - 1];
    return rows == 0 || columns == 0 || (rows != 1 && columns != 1) ? matrix.contiguous() : matrix;
}

/// A kernel may add its terms one by one in f32, and so lose more of each as the sum grows. Beyond this many, that
/// could outweigh the rounding of the factors.
bool is_too_deep(const Tensor& a) {
    if (!is_floating(a.dtype()) || a.dtype() == DType::f64) return false;
    const bool is_coarse = a.dtype() != DType::f32 || (tf32_allowed() && !a.device().is_cpu());
    return a.size(-1) > (is_coarse ? 1 << 18 : 1 << 15);
}

/// The product as a sum of those of blocks of its depth, which `sum` adds without such loss.
Tensor sum_of_blocks(const Tensor& a, const Tensor& b) {
    const std::int64_t rows = a.size(-2), depth = a.size(-1), columns = b.size(-1);
    // The blocks' results take at most an eighth of the factors' memory.
    const std::int64_t length = std::clamp<std::int64_t>(8 * rows * columns / (rows + columns), 4096, 1 << 15);
    const std::int64_t count = depth / length, whole = count * length;
    const Shape batch = a.shape().part(0, a.dim() - 2);
    const auto split = [&](const Tensor& factor, std::int64_t axis, const Shape& sizes) {
        Shape shape = batch;
        shape.append(sizes);
        return factor.slice(axis, 0, whole).view(shape);
    };
    const Tensor left = split(a, -1, {rows, count, length}).transpose(-2, -3);
    Tensor total = sum(widened(run(base::matmul_op, {left, split(b, -2, {count, length, columns})})), -3);
    if (whole < depth) total += run(base::matmul_op, {a.slice(-1, whole), b.slice(-2, whole)});
    return total.to(a.dtype()).contiguous();
}

/// `a b + bias`, outside autograd. The bias may be undefined.
Tensor product(const Tensor& a, const Tensor& b, const Tensor& bias = {}) {
    if (!is_too_deep(a) || a.numel() == 0 || b.numel() == 0 || a.dtype() != b.dtype())
        return bias.defined() ? run(matmul_bias_op, {a, b, bias}) : run(base::matmul_op, {a, b});
    const NoGrad no_grad;
    const Autocast as_given(std::nullopt);
    if (bias.defined() && (bias.dtype() != a.dtype() || bias.shape() != Shape(b.size(1))))
        fail("the bias must be ", Layout(a.dtype(), b.size(1), 1), ", but is ", bias.array().layout());
    const Tensor result = sum_of_blocks(a, b);
    return bias.defined() ? result += bias : result;
}

Tensor multiply(const Tensor& a, const Tensor& b);

/// `a b`, computed in the memory order of the operand whose gradient it is, so that no transposing copy follows.
Tensor multiply_into_order(const Tensor& a, const Tensor& b, bool transposed) {
    return transposed ? multiply(b.transpose(-1, -2), a.transpose(-1, -2)).transpose(-1, -2) : multiply(a, b);
}

/// The base op, for operands with equal batch axes.
Tensor multiply(const Tensor& a, const Tensor& b) {
    const Tensor none;
    return record(
        product(a, b),
        {.name = "matmul", .inputs = {a, b}, .saved = {b.requires_grad() ? a : none, a.requires_grad() ? b : none}},
        [a_is_transposed = is_transposed(a), b_is_transposed = is_transposed(b)](const Saved& saved,
                                                                                 const Tensor& incoming) {
            const Tensor grad = with_unit_stride(incoming);
            return Grads{
                saved.needs(0) ? multiply_into_order(grad, saved[1].transpose(-1, -2), a_is_transposed) : Tensor(),
                saved.needs(1) ? multiply_into_order(saved[0].transpose(-1, -2), grad, b_is_transposed) : Tensor()};
        });
}

Tensor sum_of_products(const Tensor& a, const Tensor& b) {
    if (!is_floating(a.dtype()) || a.dtype() != b.dtype() || a.numel() == 0 || Recorder::active() != nullptr)
        return product(a.detach().unsqueeze(0), b.detach().unsqueeze(1));
    return reduce_elements(a.dtype(), {a, b}, 0, [](Value x, Value y) { return group_sum(x * y); });
}

/// Of two vectors, whose gradients need no matrix product.
Tensor inner_product(const Tensor& a, const Tensor& b) {
    const Tensor none;
    return record(
        sum_of_products(a, b).reshape({}),
        {.name = "matmul", .inputs = {a, b}, .saved = {b.requires_grad() ? a : none, a.requires_grad() ? b : none}},
        [](const Saved& saved, const Tensor& grad) {
            return Grads{saved.needs(0) ? grad * saved[1] : Tensor(), saved.needs(1) ? grad * saved[0] : Tensor()};
        });
}

Tensor with_batch(const Tensor& matrices, Shape batch) {
    batch.append(matrices.shape().part(matrices.dim() - 2, matrices.dim()));
    return batch == matrices.shape() ? matrices : matrices.expand(batch);
}

/// Runs `function` on all leading axes of `input` merged into one, so that a batch is one large product.
template <class Function>
Tensor over_rows(const Tensor& input, Function&& function) {
    if (input.dim() == 2) return function(input);
    Shape shape = input.shape().part(0, input.dim() - 1);
    const Tensor rows = function(internal::regrouped(input, {shape.numel(), input.size(-1)}));
    shape.push_back(rows.size(1));
    return rows.reshape(shape);
}

Tensor linear_on_rows(const Tensor& x, const Tensor& weight, const Tensor& bias) {
    const Array columns =
        weight.array().view({weight.shape()[1], weight.shape()[0]}, {weight.strides()[1], weight.strides()[0]});
    const Tensor none;
    return record(product(x, Tensor(columns), bias),
                  {.name = "linear",
                   .inputs = {x, weight, bias},
                   .saved = {weight.requires_grad() ? x : none, x.requires_grad() ? weight : none}},
                  [](const Saved& saved, const Tensor& incoming) {
                      const Tensor grad = with_unit_stride(incoming);
                      return Grads{saved.needs(0) ? multiply(grad, saved[1]) : Tensor(),
                                   saved.needs(1) ? multiply(grad.t(), saved[0]) : Tensor(),
                                   saved.needs(2) ? sum(grad, 0) : Tensor()};
                  });
}

}  // namespace

Tensor matmul(const Tensor& left, const Tensor& right) {
    const Tensor a = autocast_down(left);
    const Tensor b = autocast_down(right);
    return named("matmul", [&] {
        if (a.dim() == 0 || b.dim() == 0 || a.size(-1) != b.size(b.dim() == 1 ? 0 : -2)) {
            fail("shapes ", a.shape(), " and ", b.shape(), " cannot be multiplied");
        }
        if (a.dim() == 1 && b.dim() == 1) return inner_product(a, b);
        if (b.dim() == 1) return matmul(a, b.unsqueeze(1)).squeeze(-1);
        if (b.dim() == 2) return over_rows(a, [&](const Tensor& rows) { return multiply(rows, b); });
        if (a.dim() == 1) return matmul(a.unsqueeze(0), b).squeeze(-2);
        Shape batch;
        try {
            batch = broadcast_shapes(a.shape().part(0, a.dim() - 2), b.shape().part(0, b.dim() - 2));
        } catch (const Error&) {
            fail("the batch axes of shapes ", a.shape(), " and ", b.shape(), " cannot be broadcast together");
        }
        return multiply(with_batch(a, batch), with_batch(b, batch));
    });
}

Tensor dot(const Tensor& a, const Tensor& b) {
    if (a.dim() != 1 || a.shape() != b.shape())
        fail("dot: shapes ", a.shape(), " and ", b.shape(), " are not vectors of one length");
    return named("dot", [&] { return matmul(a, b); });
}

Tensor linear(const Tensor& given_input, const Tensor& given_weight, const Tensor& given_bias) {
    const Tensor input = autocast_down(given_input);
    const Tensor weight = autocast_down(given_weight);
    const Tensor bias = autocast_down(given_bias);
    return named("linear", [&] {
        if (input.dim() == 0 || weight.dim() != 2 || input.size(-1) != weight.size(1)) {
            fail("input ", input.shape(), " does not match weight ", weight.shape(), ", which is [out, in]");
        }
        if (input.dtype() != weight.dtype())
            fail("the input is ", input.dtype(), ", but the weight is ", weight.dtype());
        return over_rows(input, [&](const Tensor& rows) { return linear_on_rows(rows, weight, bias); });
    });
}

}  // namespace tenon
