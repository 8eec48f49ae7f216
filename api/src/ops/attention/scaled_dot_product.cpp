// From the operands and options of `scaled_dot_product_attention` to those of its op.
#include <tenon/ops.hpp>

#include <cmath>

#include "attention.hpp"
#include "tensor/axes.hpp"
#include "tensor/image_order.hpp"
#include "tensor/promotion.hpp"

namespace tenon {
namespace {

using namespace internal;

Shape leading_axes(const Tensor& tensor) {
    return tensor.shape().part(0, tensor.dim() - 2);
}

/// How many query heads share a key head.
std::int64_t checked_group(const Tensor& query, const Tensor& key, const Tensor& value) {
    if (std::min({query.dim(), key.dim(), value.dim()}) < 3 || key.size(-3) != value.size(-3) || key.size(-3) == 0 ||
        query.size(-3) % key.size(-3) != 0) {
        fail("with enable_gqa, the heads of the query ", query.shape(), " must be a multiple of those that the key ",
             key.shape(), " and the value ", value.shape(), " both have");
    }
    return std::max<std::int64_t>(query.size(-3) / key.size(-3), 1);
}

/// Checks the three operands against each other, and gives the axes over which they broadcast.
Shape checked_batch(const Tensor& query, const Tensor& key, const Tensor& value, std::int64_t group) {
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
        Shape shared = broadcast_shapes(leading_axes(key), leading_axes(value));
        if (group > 1) shared.back() *= group;
        batch = broadcast_shapes(batch, shared);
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

/// One integer for each sequence, or for all, ready to broadcast against the scores.
Tensor per_sequence(const char* role, const Tensor& values, const Shape& batch, Device device) {
    const bool fits = values.dim() == 0 || (values.dim() == 1 && !batch.empty() && values.size(0) == batch[0]);
    if (!fits || !is_index_type(values.dtype())) {
        fail(role, " must be one integer, or one for each sequence of the batch ", batch, ", but are ",
             values.array().layout());
    }
    const Tensor here = values.to(device).to(DType::i64);
    return values.dim() == 0 ? here : here.reshape(along_axis(std::ssize(batch) + 2, 0, batch[0]));
}

/// `options.attn_mask`, which also hides the keys that lengths and positions rule out.
Tensor with_positions(const AttentionOptions& options, bool is_causal, const Tensor& query, const Shape& batch,
                      std::int64_t key_count) {
    if (!is_causal && !options.window && !options.key_lengths.defined()) return options.attn_mask;
    const Device device = query.device();
    const Tensor keys = arange(key_count, {.device = device});
    Tensor queries = arange(query.size(-2), {.device = device}).unsqueeze(1);
    if (options.query_positions.defined())
        queries = queries + per_sequence("query_positions", options.query_positions, batch, device);
    Tensor allowed;
    const auto require = [&](const Tensor& condition) {
        allowed = allowed.defined() ? allowed & condition : condition;
    };
    if (is_causal) require(keys <= queries);
    if (options.window) require(abs(queries - keys) < *options.window);
    if (options.key_lengths.defined()) require(keys < per_sequence("key_lengths", options.key_lengths, batch, device));
    const Tensor& given = options.attn_mask;
    if (!given.defined()) return allowed;
    return given.dtype() == DType::boolean ? allowed & given : where(allowed, given, -INFINITY);
}

/// The heads of each group as further queries of one head, so that no key is copied.
Tensor stack_heads(const Tensor& x, std::int64_t group) {
    return regrouped(x, {x.size(0), x.size(1) / group, x.size(2) * group, x.size(3)});
}

/// The same for a mask, whose copy must not grow along the axes where it is shared.
Tensor stack_mask(const Tensor& mask, std::int64_t group) {
    if (!mask.defined()) return mask;
    Tensor distinct = mask;
    if (!mask.requires_grad() && mask.strides()[0] == 0) distinct = distinct.slice(0, 0, 1);
    if (!mask.requires_grad() && mask.strides()[1] == 0) distinct = distinct.slice(1, 0, group);
    return stack_heads(distinct, group)
        .expand({mask.size(0), mask.size(1) / group, mask.size(2) * group, mask.size(3)});
}

Tensor attend_in_groups(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask,
                        const AttentionOptions& options, std::int64_t group) {
    if (group == 1) return attend(query, key, value, mask, options);
    // A kernel skips half of a causal square, which is worth more than the copies.
    if (options.is_causal)
        return attend(query, repeat_interleave(key, group, 1), repeat_interleave(value, group, 1), mask, options);
    const Tensor result = attend(stack_heads(query, group), key, value, stack_mask(mask, group), options);
    return regrouped(result, {query.size(0), query.size(1), query.size(2), value.size(3)});
}

}  // namespace

Tensor scaled_dot_product_attention(const Tensor& given_query, const Tensor& given_key, const Tensor& given_value,
                                    const AttentionOptions& options) {
    require_floating("scaled_dot_product_attention", given_query, "query");
    return named("scaled_dot_product_attention", [&] {
        const Tensor query = autocast_down(given_query);
        const Tensor key = autocast_down(given_key);
        const Tensor value = autocast_down(given_value);
        const std::int64_t group = options.enable_gqa ? checked_group(query, key, value) : 1;
        Shape shape = checked_batch(query, key, value, group);
        if (!(options.dropout_p >= 0 && options.dropout_p <= 1))
            fail("dropout_p must be in [0, 1], but is ", options.dropout_p);
        if (options.scale && !std::isfinite(*options.scale)) fail("the scale is ", *options.scale);
        if (options.attn_mask.defined() && kind_of(options.attn_mask.dtype()) == 1)
            fail("attn_mask must be bool or floating, but is ", options.attn_mask.array().layout());
        if (options.window && *options.window < 1) fail("the window is ", *options.window);

        // The op's own causal mask starts at the first key.
        const bool is_shifted = options.is_causal && options.query_positions.defined();
        const AttentionOptions rest{
            .dropout_p = options.dropout_p, .is_causal = options.is_causal && !is_shifted, .scale = options.scale};
        const Tensor mask =
            checked_mask(with_positions(options, is_shifted, query, shape, key.size(-2)), query, shape, key.size(-2));
        Shape shared = shape;
        if (group > 1) shared.back() /= group;
        const auto heads = [](const Tensor& x, const Shape& batch) {
            return as_heads(with_dense_rows(x), batch, x.size(-2), x.size(-1));
        };
        const Tensor result =
            attend_in_groups(heads(query, shape), heads(key, shared), heads(value, shared), mask, rest, group);
        shape.append(Shape(query.size(-2), value.size(-1)));
        return shape == result.shape() ? result : result.reshape(shape);
    });
}

}  // namespace tenon
