// The attention ops. The decompositions round where fused kernels do: scores stay wide, and probabilities
// and their gradients take the operands' dtype before they are multiplied.
#include "attention.hpp"

#include <tenon/ops.hpp>
#include <tenon/pointwise.hpp>

#include <cmath>

#include "dispatch/kernel_choice.hpp"
#include "ops/composite.hpp"
#include "tensor/promotion.hpp"

namespace tenon::internal {
namespace {

/// The inputs of the ops. The forward ones end after the seed. What `attention_dropout` has kept comes last.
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

Tensor causal_mask(const Tensor& scores) {
    const TensorOptions here{.device = scores.device()};
    return arange(scores.size(3), here) <= arange(scores.size(2), here).unsqueeze(1);
}

/// Scaled, and -inf where a query may not attend.
Tensor masked_scores(const Call& call) {
    const Tensor scores = wide_products(input(call, query_in), input(call, key_in));
    const Tensor mask = input(call, mask_in);
    const bool is_bool = mask.defined() && mask.dtype() == DType::boolean;
    const Operand is_earlier = call.attributes.integer("causal") != 0 ? Operand(causal_mask(scores)) : Operand(1);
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
Operand dropout_factors(ArrayRef seed_array, const Attributes& attributes, const Tensor& scores) {
    const double p = attributes.real("dropout");
    if (p == 0) return 1;
    const Tensor factors = empty_like(scores);
    map_elements(
        scores.dtype(),
        {seed_array, Array::immediate(std::int64_t{0}), Array::immediate(p), Array::immediate(p < 1 ? 1 / (1 - p) : 0)},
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
    const Arrays weights =
        map_elements(value.dtype(),
                     {powers, largest, total, dropout_factors(input(call, seed_in), call.attributes, scores).tensor()},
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
    const Operand factors = dropout_factors(input(call, seed_in), call.attributes, scores);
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

const Op& forward_op =
    define_op({.name = "attention", .shape_rule = forward_layouts, .decompose = decompose_forward, .is_timed = true});

const Op& backward_op = define_op(
    {.name = "attention_backward", .shape_rule = backward_layouts, .decompose = decompose_backward, .is_timed = true});

Layouts dropout_layouts(const Signature& signature) {
    checked_scores(signature);
    return {nullptr};
}

/// Lets a kernel draw the dropout once for both passes.
const Op& dropout_op = define_op(
    {.name = "attention_dropout", .shape_rule = dropout_layouts, .decompose = [](const Call&) {}, .opaque_output = 0});

/// Undefined unless a kernel wants to keep it. Its partners are then asked first, which must not take either pass
/// away from a plugin that the user has named earlier.
Tensor kept_dropout(List<ArrayRef> inputs, const Attributes& attributes) {
    const Device device = inputs[query_in]->device();
    if (is_outranked(dropout_op, forward_op, device) || is_outranked(dropout_op, backward_op, device)) return {};
    return Tensor(apply(dropout_op, inputs, attributes)[0]);
}

/// Only kernels that may have a use for `kept` see an operand there.
Arrays apply_with(const Op& op, SmallVector<ArrayRef, grad_in + 2> inputs, const Tensor& kept,
                  const Attributes& attributes) {
    if (kept.defined()) inputs.push_back(kept);
    return apply(op, inputs, attributes);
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

/// The backward op in ordinary ops, which store all scores.
Grads differentiable_gradients(const Saved& saved, const Tensor& grad, const Attributes& attributes) {
    const Tensor query = widened(saved[query_in]), key = widened(saved[key_in]), mask = saved[mask_in];
    const double scale = attributes.real("scale");
    Tensor scores = wide_products(query, key) * scale;
    if (mask.defined()) scores = mask.dtype() == DType::boolean ? where(mask, scores, -infinity) : scores + mask;
    if (attributes.integer("causal") != 0) scores = where(causal_mask(scores), scores, -infinity);
    const Tensor sees_nothing = all(scores == -infinity, 3, true);
    const Tensor probabilities = where(sees_nothing, 0, softmax(where(sees_nothing, 0, scores), 3));
    const Tensor weights = probabilities * dropout_factors(saved[seed_in], attributes, scores);
    const Tensor terms = weights * wide_products(grad, saved[value_in]);
    const Tensor by_score = terms - probabilities * sum(terms, 3, true);
    return {matmul(by_score, key) * scale, matmul(by_score.transpose(2, 3), query) * scale,
            matmul(weights.transpose(2, 3), widened(grad)), saved.needs(mask_in) ? by_score : Tensor()};
}

}  // namespace

Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask,
              const AttentionOptions& options) {
    const auto width = static_cast<double>(std::max<std::int64_t>(query.size(3), 1));
    const Attributes attributes{{"scale", options.scale.value_or(1 / std::sqrt(width))},
                                {"causal", options.is_causal},
                                {"dropout", options.dropout_p}};
    const Tensor seed = options.dropout_p > 0 ? randint(0, INT64_MAX, {}, {.device = query.device()}) : Tensor();
    const bool is_drawn_twice =
        seed.defined() && grad_enabled() && (query.requires_grad() || key.requires_grad() || value.requires_grad());
    const Tensor kept = is_drawn_twice ? kept_dropout({query, key, value, mask, seed}, attributes) : Tensor();
    const Arrays results = apply_with(forward_op, {query, key, value, mask, seed}, kept, attributes);
    const Tensor result(results[0]);
    return record(result,
                  {.name = "scaled_dot_product_attention",
                   .inputs = {query, key, value, mask},
                   .saved = {query, key, value, mask, seed, result, Tensor(results[1]), Tensor(results[2]), kept}},
                  [attributes](const Saved& saved, const Tensor& grad) {
                      if (grad_enabled()) return differentiable_gradients(saved, grad, attributes);
                      const Tensor rows = with_dense_rows(corrected(grad, saved[6], saved[7]));
                      const Arrays arrays = apply_with(
                          backward_op, {saved[0], saved[1], saved[2], saved[3], saved[4], saved[5], saved[6], rows},
                          saved[8], attributes.with({"mask_gradient", saved.needs(mask_in)}));
                      Grads grads;
                      for (const Array& array : arrays) grads.push_back(Tensor(array));
                      return grads;
                  });
}

}  // namespace tenon::internal
