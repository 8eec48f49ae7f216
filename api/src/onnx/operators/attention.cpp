// Attention and rotary embeddings.
#include "operators.hpp"

namespace tenon::onnx {
namespace {

enum { mask_input = 3, past_key_input, past_value_input, lengths_input };

/// `[N, heads, L, E]`, from that or from `[N, L, heads * E]`.
Tensor by_heads(const OnnxNode& node, const Tensor& x, const char* count) {
    if (x.dim() == 4) return x;
    const Int heads = positive(node, count);
    return x.reshape({x.size(0), x.size(1), heads, x.size(2) / heads}).transpose(1, 2);
}

Tensor shaped_as(const Tensor& by_head, const Tensor& input) {
    return input.dim() == 4 ? by_head : by_head.transpose(1, 2).flatten(2);
}

/// What is added to the scores for the mask, the lengths and the windows; undefined if there is none of them.
Tensor bias_of(const OnnxNode& node, const Tensor& query, Int keys, bool is_causal) {
    Tensor bias = node.optional_input(mask_input);
    const Tensor zero = zeros({}, like(query));
    if (bias.defined()) {
        bias = bias.dtype() == DType::boolean ? where(bias, zero, -INFINITY) : bias.to(query.dtype());
        bias = padded(bias, {0, keys - bias.size(-1)}, {.value = -INFINITY});
    }
    const Int left = node.integer("left_window_size", -1),
              right = is_causal ? 0 : node.integer("right_window_size", -1);
    if (left < 0 && right < 0 && !node.has_input(lengths_input)) return bias;

    const auto hide = [&](const Tensor& is_hidden) {
        bias = where(is_hidden, -INFINITY, bias.defined() ? bias : zero);
    };
    const Tensor key_places = positions(keys, query);
    Tensor places = positions(query.size(2), query).unsqueeze(1);
    if (node.has_input(past_key_input)) places = places + node.input(past_key_input).size(2);
    if (node.has_input(lengths_input)) {
        const Tensor lengths = along(node.input(lengths_input), 0, 4);
        hide(key_places >= lengths);
        if (!node.has_input(past_key_input)) places = places + lengths - query.size(2);
    }
    if (left >= 0) hide(places - key_places > left);
    if (right >= 0) hide(key_places - places > right);
    return bias;
}

/// With the scores written out, for a cap on them or for the output that shows them.
std::pair<Tensor, Tensor> attend_in_steps(const OnnxNode& node, const Tensor& query, const Tensor& key,
                                          const Tensor& value, const Tensor& bias, double scale) {
    const auto shared = [&](const Tensor& x) {
        return repeat_interleave(widened(x), query.size(1) / std::max<Int>(x.size(1), 1), 1);
    };
    const double cap = node.real("softcap", 0);
    Tensors stages{matmul(widened(query), shared(key).transpose(2, 3)) * scale};
    stages.push_back(cap > 0 ? tanh(stages[0] / cap) * cap : stages[0]);
    stages.push_back(bias.defined() ? stages[1] + bias : stages[1]);
    const Tensor is_blind = all(stages[2] == -INFINITY, -1, true);
    stages.push_back(where(is_blind, 0, softmax(where(is_blind, 0, stages[2]), -1)));
    const Tensor& shown = stages[wrapped(node.integer("qk_matmul_output_mode", 0), std::ssize(stages))];
    return {matmul(stages[3], shared(value)).to(query.dtype()), shown.to(query.dtype())};
}

Results attention(const OnnxNode& node) {
    const Tensor query = by_heads(node, node.input(0), "q_num_heads");
    const auto with_past = [&](std::size_t input, std::size_t past) {
        const Tensor fresh = by_heads(node, node.input(input), "kv_num_heads");
        return node.has_input(past) ? cat({node.input(past), fresh}, 2) : fresh;
    };
    const Tensor key = with_past(1, past_key_input), value = with_past(2, past_value_input);
    const double scale = node.real("scale", 1 / std::sqrt(static_cast<double>(query.size(3))));
    const bool is_causal = node.integer("is_causal", 0) != 0;
    if (node.wants(3) || node.real("softcap", 0) > 0) {
        const auto [output, shown] =
            attend_in_steps(node, query, key, value, bias_of(node, query, key.size(2), is_causal), scale);
        return {shaped_as(output, node.input(0)), key, value, shown};
    }
    const bool is_triangle = is_causal && !node.has_input(past_key_input) && !node.has_input(lengths_input);
    const Tensor output =
        scaled_dot_product_attention(query, key, value.to(query.dtype()),
                                     {.attn_mask = bias_of(node, query, key.size(2), is_causal && !is_triangle),
                                      .is_causal = is_triangle,
                                      .scale = scale,
                                      .enable_gqa = true});
    return {shaped_as(output, node.input(0)), key, value};
}

Results rotated(const OnnxNode& node) {
    const Tensor x = by_heads(node, node.input(0), "num_heads");
    const Int given = node.integer("rotary_embedding_dim", 0), size = given > 0 ? given : x.size(3);
    const auto table = [&](std::size_t input) {
        const Tensor rows = node.has_input(3) ? embedding(node.input(3), node.input(input)) : node.input(input);
        return rows.slice(-1, 0, size / 2).unsqueeze(1);
    };
    const Tensor cosines = table(1), sines = table(2);
    const bool interleaves = node.integer("interleaved", 0) != 0;
    const Tensor first = interleaves ? x.slice(3, 0, size, 2) : x.slice(3, 0, size / 2);
    const Tensor second = interleaves ? x.slice(3, 1, size, 2) : x.slice(3, size / 2, size);
    const Tensors halves{first * cosines - second * sines, first * sines + second * cosines};
    const Tensor turned = interleaves ? stack(halves, 4).flatten(3) : cat(halves, 3);
    return shaped_as(size == x.size(3) ? turned : cat({turned, x.slice(3, size)}, 3), node.input(0));
}

constexpr Operator rows[] = {
    {"Attention", 23, attention, {.settings = {mask_input}}},
    {"RotaryEmbedding", 23, rotated, {.settings = {1, 2}}},
};

}  // namespace

const Family attention_operators = rows;

}  // namespace tenon::onnx
