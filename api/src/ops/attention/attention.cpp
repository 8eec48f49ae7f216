// Scaled dot-product attention. The decompositions round where fused kernels do: scores stay wide, and probabilities
// and their gradients take the operands' dtype before they are multiplied.
#include <tenon/ops.hpp>
#include <tenon/ops/attention.hpp>
#include <tenon/pointwise.hpp>

#include <cmath>

#include "ops/composite.hpp"
#include "tensor/axes.hpp"
#include "tensor/image_order.hpp"
#include "tensor/promotion.hpp"

namespace tenon {
namespace {

using namespace internal;

/// The inputs of both ops. The forward one ends after the seed.
enum Input { query_in, key_in, value_in, mask_in, seed_in, result_in, logsumexp_in, grad_in };

constexpr double infinity = std::numeric_limits<double>::infinity();

Shape with_last(Shape shape, std::int64_t size) {
    shape.back() = size;
    return shape;
}

/// Checks the inputs that both ops have, and gives the shape of the scores.
Shape checked_scores(const Signature& signature) {
    const Layout& query = floating_input(signature);
    const Layout& value = signature.input(value_in);
    if (query.rank() != 4 || value.rank() != 4) fail("the query ", query, " and the value ", value, " need 4 axes");
    const Shape keys{query.shape()[0], query.shape()[1], value.shape()[2], query.shape()[3]};
    expect_input(signature, key_in, "key", query.dtype(), keys);
    expect_input(signature, value_in, "value", query.dtype(), with_last(keys, value.shape()[3]));
    Shape scores = with_last(query.shape(), keys[2]);
    if (signature.has_input(mask_in)) {
        const bool is_bool = signature.input(mask_in).dtype() == DType::boolean;
        expect_input(signature, mask_in, "mask", is_bool ? DType::boolean : compute_type(query.dtype()), scores);
    }
    if (signature.attributes.real("dropout") != 0) expect_input(signature, seed_in, "seed", DType::i64, {});
    return scores;
}

/// In the axis order of `model`, so that heads which were split from one vector can be joined again without a copy.
LayoutPtr layout_like(const Layout& model, const Shape& shape) {
    return Layout::ordered_like(model.dtype(), shape, model);
}

Layouts forward_layouts(const Signature& signature) {
    const Shape scores = checked_scores(signature);
    const Layout& query = signature.input(query_in);
    const LayoutPtr for_each_query = Layout::contiguous(compute_type(query.dtype()), scores.part(0, 3));
    const bool adds_mask = signature.has_input(mask_in) && is_floating(signature.input(mask_in).dtype());
    return {layout_like(query, with_last(scores, signature.input(value_in).shape()[3])), for_each_query,
            adds_mask ? for_each_query : nullptr};
}

Layouts backward_layouts(const Signature& signature) {
    const Layouts forward = forward_layouts(signature);
    const DType wide = forward[1]->dtype();
    expect_input(signature, result_in, "result", forward[0]->dtype(), forward[0]->shape());
    expect_input(signature, logsumexp_in, "logsumexp", wide, forward[1]->shape());
    expect_input(signature, grad_in, "gradient", forward[0]->dtype(), forward[0]->shape());
    Layouts layouts;
    for (const Input at : {query_in, key_in, value_in})
        layouts.push_back(layout_like(signature.input(at), signature.input(at).shape()));
    const bool has_mask_gradient = signature.attributes.integer("mask_gradient") != 0;
    layouts.push_back(has_mask_gradient ? Layout::contiguous(wide, signature.input(mask_in).shape()) : nullptr);
    return layouts;
}

/// `a b^T` in the wide type.
Tensor wide_products(const Tensor& a, const Tensor& b) {
    return matmul(widened(a), widened(b).transpose(2, 3));
}

/// Scaled, and -inf where a query may not attend.
Tensor masked_scores(const Call& call) {
    const Tensor scores = wide_products(input(call, query_in), input(call, key_in));
    const Tensor mask = input(call, mask_in);
    const bool is_bool = mask.defined() && mask.dtype() == DType::boolean;
    const TensorOptions here{.device = scores.device()};
    const Operand is_earlier = call.attributes.integer("causal") != 0
                                   ? Operand(arange(scores.size(3), here) <= arange(scores.size(2), here).unsqueeze(1))
                                   : Operand(1);
    const Operand is_allowed = is_bool ? Operand(mask) : Operand(1);
    const Operand bias = mask.defined() && !is_bool ? Operand(mask) : Operand(0);
    map_elements(scores.dtype(),
                 {scores, Array::immediate(call.attributes.real("scale")), bias.tensor(), is_earlier.tensor(),
                  is_allowed.tensor()},
                 [](Value score, Value scale, Value shift, Value earlier, Value allowed) {
                     return where(earlier & allowed, score * scale + shift, -infinity);
                 },
                 {scores});
    return scores;
}

/// What dropout multiplies each of `scores` by.
Operand dropout_factors(const Call& call, const Tensor& scores) {
    const double p = call.attributes.real("dropout");
    if (p == 0) return 1;
    const Tensor factors = empty_like(scores);
    map_elements(scores.dtype(),
                 {call.inputs[seed_in], Array::immediate(std::int64_t{0}), Array::immediate(p),
                  Array::immediate(p < 1 ? 1 / (1 - p) : 0)},
                 [](Value seed, Value counter, Value rate, Value factor) {
                     return where(random(seed, counter, DType::f32) < rate.as(DType::f32), 0, factor);
                 },
                 {factors});
    return factors;
}

void decompose_forward(const Call& call) {
    const Tensor value = input(call, value_in);
    if (value.size(2) == 0) {
        output(call, 0).zero_();
        output(call, 1).fill_(-infinity);
        if (call.outputs[2]) output(call, 2).fill_(1);
        return;
    }
    const Tensor scores = masked_scores(call);
    const DType wide = scores.dtype();
    const Tensor largest = amax(scores, 3, true);
    const Tensor powers(
        map_elements(wide, {scores, largest}, [](Value score, Value top) { return exp(score - top); })[0]);
    const Tensor total = sum(powers, 3, true);
    // A query that sees no key is known by its maximum, which unlike its total is exact.
    map_elements(wide, {largest, total},
                 [](Value top, Value all) { return where(top == -infinity, top, top + log(all)); },
                 {output(call, 1).unsqueeze(3)});
    if (call.outputs[2]) {
        map_elements(wide, {largest, total, output(call, 1).unsqueeze(3)},
                     [](Value top, Value all, Value logsumexp) {
                         return where(top == -infinity, 1, exp(logsumexp - top) / all);
                     },
                     {output(call, 2).unsqueeze(3)});
    }
    const Arrays weights = map_elements(value.dtype(), {powers, largest, total, dropout_factors(call, scores).tensor()},
                                        [](Value power, Value top, Value all, Value factor) {
                                            return where(top == -infinity, 0, power / all) * factor;
                                        });
    apply(base::matmul_op, {weights[0], value}, {}, {call.outputs[0]});
}

void decompose_backward(const Call& call) {
    const Tensor grad = input(call, grad_in);
    const Tensor scores = masked_scores(call);
    const Tensor weights = empty_like(scores, {.dtype = grad.dtype()});
    const Tensor derivatives = empty_like(weights);
    // The mean of a row's derivatives under its probabilities equals the gradient times the result.
    const Tensor mean_derivative = sum(widened(grad) * widened(input(call, result_in)), 3, true);
    const Tensor weight_derivatives = wide_products(grad, input(call, value_in));
    const Tensor logsumexp = input(call, logsumexp_in).unsqueeze(3);
    const Operand factors = dropout_factors(call, scores);
    const auto differentiate = [&](double scale, const Tensor& destination) {
        map_elements(
            scores.dtype(),
            {scores, logsumexp, weight_derivatives, mean_derivative, factors.tensor(), Array::immediate(scale)},
            [](Value score, Value total, Value derivative, Value mean, Value factor, Value multiple) {
                const Value probability = exp(score - where(total == -infinity, 0, total));
                return Values{probability * factor, probability * (derivative * factor - mean) * multiple};
            },
            {weights, destination});
    };
    differentiate(call.attributes.real("scale"), derivatives);
    if (call.outputs[mask_in]) differentiate(1, output(call, mask_in));
    apply(base::matmul_op, {derivatives, call.inputs[key_in]}, {}, {call.outputs[query_in]});
    apply(base::matmul_op, {derivatives.transpose(2, 3), call.inputs[query_in]}, {}, {call.outputs[key_in]});
    apply(base::matmul_op, {weights.transpose(2, 3), grad}, {}, {call.outputs[value_in]});
}

const Op& forward_op = define_op({.name = "attention", .shape_rule = forward_layouts, .decompose = decompose_forward});

const Op& backward_op =
    define_op({.name = "attention_backward", .shape_rule = backward_layouts, .decompose = decompose_backward});

Tensor with_dense_rows(const Tensor& tensor) {
    return tensor.strides().back() == 1 ? tensor : tensor.contiguous();
}

/// Where a huge mask has swallowed part of a query's `logsumexp`, the backward op finds all its probabilities too large
/// by one factor. Every gradient is linear in them and in `grad`, so scaling that puts it right.
Tensor corrected(const Tensor& grad, const Tensor& logsumexp, const Tensor& correction) {
    if (!correction.defined()) return grad;
    return Tensor(map_elements(grad.dtype(), {grad, logsumexp.unsqueeze(3), correction.unsqueeze(3)},
                               [](Value derivative, Value total, Value factor) {
                                   return where(abs(total) < 64, derivative, derivative * factor);
                               })[0]);
}

/// The composite, for operands of four axes.
Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask,
              const AttentionOptions& options) {
    const auto width = static_cast<double>(std::max<std::int64_t>(query.size(3), 1));
    const Attributes attributes{{"scale", options.scale.value_or(1 / std::sqrt(width))},
                                {"causal", options.is_causal},
                                {"dropout", options.dropout_p}};
    const Tensor seed = options.dropout_p > 0 ? randint(0, INT64_MAX, {}, {.device = query.device()}) : Tensor();
    const Arrays results = apply(forward_op, {query, key, value, mask, seed}, attributes);
    const Tensor result(results[0]);
    return record(result,
                  {.name = "scaled_dot_product_attention",
                   .inputs = {query, key, value, mask},
                   .saved = {query, key, value, mask, seed, result, Tensor(results[1]), Tensor(results[2])},
                   .once_differentiable = true},
                  [attributes](const Saved& saved, const Tensor& grad) {
                      const Arrays arrays = apply(backward_op,
                                                  {saved[0], saved[1], saved[2], saved[3], saved[4], saved[5], saved[6],
                                                   with_dense_rows(corrected(grad, saved[6], saved[7]))},
                                                  attributes.with({"mask_gradient", saved.needs(mask_in)}));
                      Grads grads;
                      for (const Array& array : arrays) grads.push_back(Tensor(array));
                      return grads;
                  });
}

Shape leading_axes(const Tensor& tensor) {
    return tensor.shape().part(0, tensor.dim() - 2);
}

/// Checks the three operands against each other, and gives the axes over which they broadcast.
Shape checked_batch(const Tensor& query, const Tensor& key, const Tensor& value) {
    const auto refuse = [&] {
        fail("query ", query.shape(), ", key ", key.shape(), " and value ", value.shape(),
             " do not fit [..., L, E], [..., S, E] and [..., S, V]");
    };
    if (std::min({query.dim(), key.dim(), value.dim()}) < 2) refuse();
    if (query.size(-1) != key.size(-1) || key.size(-2) != value.size(-2)) refuse();
    if (key.dtype() != query.dtype() || value.dtype() != query.dtype())
        fail("the query is ", query.dtype(), ", the key ", key.dtype(), " and the value ", value.dtype());
    Shape batch = leading_axes(query);
    try {
        batch = broadcast_shapes(broadcast_shapes(batch, leading_axes(key)), leading_axes(value));
    } catch (const Error&) {
        refuse();
    }
    return batch;
}

/// `matrices` broadcast to `[batch..., rows, columns]`, with the batch as exactly two axes.
Tensor as_heads(const Tensor& matrices, Shape batch, std::int64_t rows, std::int64_t columns) {
    const std::int64_t heads = batch.empty() ? 1 : batch.back();
    const Shape merged{batch.empty() ? 1 : batch.part(0, batch.size() - 1).numel(), heads, rows, columns};
    batch.append(Shape(rows, columns));
    const Tensor whole = matrices.shape() == batch ? matrices : matrices.expand(batch);
    return batch == merged ? whole : internal::regrouped(whole, merged);
}

Tensor checked_mask(const Tensor& mask, const Tensor& query, const Shape& batch, std::int64_t keys) {
    if (!mask.defined()) return mask;
    if (mask.dtype() != DType::boolean && !is_floating(mask.dtype()))
        fail("attn_mask must be bool or floating, but is ", mask.array().layout());
    const Tensor converted = is_floating(mask.dtype()) ? mask.to(compute_type(query.dtype())) : mask;
    try {
        return as_heads(converted, batch, query.size(-2), keys);
    } catch (const OutOfMemory&) {
        throw;
    } catch (const Error&) {
        Shape scores = batch;
        scores.append(Shape(query.size(-2), keys));
        fail("attn_mask ", mask.shape(), " does not broadcast to the scores, which are ", scores);
    }
}

}  // namespace

Tensor scaled_dot_product_attention(const Tensor& given_query, const Tensor& given_key, const Tensor& given_value,
                                    const AttentionOptions& options) {
    require_floating("scaled_dot_product_attention", given_query, "query");
    return named("scaled_dot_product_attention", [&] {
        const Tensor query = autocast_down(given_query);
        const Tensor key = autocast_down(given_key);
        const Tensor value = autocast_down(given_value);
        Shape shape = checked_batch(query, key, value);
        if (!(options.dropout_p >= 0 && options.dropout_p <= 1))
            fail("dropout_p must be in [0, 1], but is ", options.dropout_p);
        if (options.scale && !std::isfinite(*options.scale)) fail("the scale is ", *options.scale);

        const auto heads = [&](const Tensor& x) { return as_heads(with_dense_rows(x), shape, x.size(-2), x.size(-1)); };
        const Tensor mask = checked_mask(options.attn_mask, query, shape, key.size(-2));
        const Tensor result = attend(heads(query), heads(key), heads(value), mask, options);
        shape.append(Shape(query.size(-2), value.size(-1)));
        return shape == result.shape() ? result : result.reshape(shape);
    });
}

}  // namespace tenon
