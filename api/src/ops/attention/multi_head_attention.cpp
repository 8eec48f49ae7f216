// Multi-head attention, made of ordinary ops.
#include <tenon/ops.hpp>
#include <tenon/ops/attention.hpp>

#include <cmath>

namespace tenon {
namespace {

void check_operands(const Tensor& query, const Tensor& key, const Tensor& value, bool batch_first) {
    const std::int64_t rank = query.dim();
    const std::int64_t batch_axis = batch_first ? 0 : 1;
    const bool fits = (rank == 2 || rank == 3) && key.dim() == rank && value.dim() == rank &&
                      key.shape().part(0, rank - 1) == value.shape().part(0, rank - 1) &&
                      (rank == 2 || query.size(batch_axis) == key.size(batch_axis));
    if (fits) return;
    fail("query ", query.shape(), ", key ", key.shape(), " and value ", value.shape(), " do not fit ",
         batch_first ? "[N, L, E], [N, S, K] and [N, S, V]" : "[L, N, E], [S, N, K] and [S, N, V]",
         ", with or without N");
}

Tensors thirds(const char* role, const Tensor& packed, std::int64_t width) {
    if (!packed.defined()) return Tensors(3);
    if (packed.dim() == 0 || packed.size(0) != 3 * width)
        fail("the query has ", width, " features, so ", role, " needs ", 3 * width, " rows, but is ", packed.shape());
    return split(packed, {width, width, width});
}

/// The projected query, key and value. For self-attention they are views of one product.
Tensors project(const Tensors& operands, const MultiheadProjections& projections) {
    const std::int64_t width = operands[0].size(-1);
    const Tensor& packed = projections.in_proj_weight;
    Tensors weights{projections.q_proj_weight, projections.k_proj_weight, projections.v_proj_weight};
    for (const Tensor& weight : weights) {
        if (weight.defined() == packed.defined())
            fail("it needs either in_proj_weight, or q_proj_weight, k_proj_weight and v_proj_weight");
    }
    if (packed.defined()) weights = thirds("in_proj_weight", packed, width);
    const Tensors biases = thirds("in_proj_bias", projections.in_proj_bias, width);
    if (packed.defined() && operands[0].is_same(operands[1]) && operands[0].is_same(operands[2]))
        return split(linear(operands[0], packed, projections.in_proj_bias), {width, width, width}, -1);

    Tensors projected;
    for (std::size_t at = 0; at < 3; ++at) {
        const Shape wanted{width, operands[at].size(-1)};
        if (weights[at].shape() != wanted) {
            constexpr const char* roles[] = {"query", "key", "value"};
            fail("the ", roles[at], " ", operands[at].shape(), " needs a weight of ", wanted, ", but has one of ",
                 weights[at].shape());
        }
        projected.push_back(linear(operands[at], weights[at], biases[at]));
    }
    return projected;
}

/// What a mask adds to the scores.
Tensor as_bias(const char* role, const Tensor& mask, DType dtype) {
    if (is_floating(mask.dtype())) return mask.to(dtype);
    if (mask.dtype() != DType::boolean) fail(role, " must be bool or floating, but is ", mask.array().layout());
    return masked_fill(zeros_like(mask, {.dtype = dtype}), mask, -INFINITY);
}

/// The sum of both masks, which broadcasts to `scores`, `[N, heads, L, S]`; undefined if there is neither.
Tensor joint_bias(const MultiheadCallOptions& options, const Shape& scores, bool is_batched, DType dtype) {
    Tensor bias;
    if (const Tensor& mask = options.attn_mask; mask.defined()) {
        const Shape shared = scores.part(2, 4);
        const Shape separate{scores[0] * scores[1], scores[2], scores[3]};
        if (mask.shape() != shared && mask.shape() != separate)
            fail("attn_mask must be ", shared, " or ", separate, ", but is ", mask.shape());
        bias = as_bias("attn_mask", mask, dtype).reshape(mask.dim() == 2 ? shared : scores);
    }
    if (const Tensor& mask = options.key_padding_mask; mask.defined()) {
        const Shape wanted = is_batched ? Shape(scores[0], scores[3]) : Shape(scores[3]);
        if (mask.shape() != wanted) fail("key_padding_mask must be ", wanted, ", but is ", mask.shape());
        const Tensor padding = as_bias("key_padding_mask", mask, dtype).reshape({scores[0], 1, 1, scores[3]});
        bias = bias.defined() ? bias + padding : padding;
    }
    return bias;
}

Tensor hide_later_keys(const Tensor& scores) {
    const TensorOptions here{.device = scores.device()};
    return masked_fill(scores, arange(scores.size(-1), here) > arange(scores.size(-2), here).unsqueeze(1), -INFINITY);
}

/// Appends the keys and values of `bias_k`, `bias_v` and `add_zero_attn`, which every query sees.
void add_open_keys(Tensors& heads, AttentionOptions& options, const MultiheadProjections& projections) {
    if (projections.bias_k.defined() != projections.bias_v.defined())
        fail("it needs both bias_k and bias_v, or neither");
    const std::int64_t added = (projections.bias_k.defined() ? 1 : 0) + (projections.add_zero_attn ? 1 : 0);
    if (added == 0) return;
    if (std::exchange(options.is_causal, false)) {
        const Tensor causal =
            hide_later_keys(zeros({heads[0].size(2), heads[1].size(2)}, {.device = heads[0].device()}));
        options.attn_mask = options.attn_mask.defined() ? options.attn_mask + causal : causal;
    }
    if (options.attn_mask.defined()) options.attn_mask = pad(options.attn_mask, {0, added});
    for (const std::size_t at : {1, 2}) {
        Tensor& each = heads[at];
        if (const Tensor& bias = at == 1 ? projections.bias_k : projections.bias_v; bias.defined()) {
            const Tensor by_head = bias.to(each.dtype()).reshape({1, each.size(1), 1, each.size(3)});
            each = cat({each, by_head.expand({each.size(0), -1, -1, -1})}, 2);
        }
        if (projections.add_zero_attn) each = pad(each, {0, 0, 0, 1});
    }
}

/// Attention with its weights kept.
OutputAndWeights attend_in_the_open(const Tensors& heads, const AttentionOptions& options) {
    const auto width = static_cast<double>(heads[0].size(3));
    Tensor scores = matmul(heads[0] * (1 / std::sqrt(width)), heads[1].transpose(2, 3));
    if (options.attn_mask.defined()) scores = scores + options.attn_mask;
    if (options.is_causal) scores = hide_later_keys(scores);
    const Tensor weights = dropout(softmax(scores, 3), options.dropout_p).to(heads[2].dtype());
    return {matmul(weights, heads[2]), weights};
}

}  // namespace

OutputAndWeights multi_head_attention_forward(const Tensor& query, const Tensor& key, const Tensor& value,
                                              const MultiheadProjections& projections,
                                              const MultiheadCallOptions& options) {
    return named("multi_head_attention_forward", [&] {
        check_operands(query, key, value, projections.batch_first);
        const std::int64_t count = projections.num_heads;
        if (count < 1 || query.size(-1) % count != 0)
            fail("the query's ", query.size(-1), " features cannot form num_heads=", count);
        const bool is_batched = query.dim() == 3;
        const bool batch_first = projections.batch_first || !is_batched;

        Tensors heads = project({query, key, value}, projections);
        for (Tensor& each : heads) {
            if (!is_batched) each = each.unsqueeze(0);
            each = each.reshape({each.size(0), each.size(1), count, each.size(2) / count})
                       .permute(batch_first ? Axes(0, 2, 1, 3) : Axes(1, 2, 0, 3));
        }
        const Shape scores{heads[0].size(0), count, heads[0].size(2), heads[1].size(2)};
        AttentionOptions attention{.attn_mask = joint_bias(options, scores, is_batched, compute_type(heads[0].dtype())),
                                   .dropout_p = projections.dropout_p,
                                   .is_causal = options.is_causal};
        add_open_keys(heads, attention, projections);
        OutputAndWeights result =
            options.need_weights
                ? attend_in_the_open(heads, attention)
                : OutputAndWeights{scaled_dot_product_attention(heads[0], heads[1], heads[2], attention), {}};

        const Tensor joined = result.output.permute(batch_first ? Axes(0, 2, 1, 3) : Axes(2, 0, 1, 3));
        result.output = linear(joined.reshape(query.shape()), projections.out_proj_weight, projections.out_proj_bias);
        if (options.need_weights && options.average_attn_weights) result.weights = mean(result.weights, 1);
        if (options.need_weights && !is_batched) result.weights = result.weights.squeeze(0);
        return result;
    });
}

}  // namespace tenon
