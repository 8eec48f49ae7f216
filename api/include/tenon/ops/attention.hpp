// Attention.
#pragma once

#include <tenon/tensor.hpp>

#pragma GCC visibility push(default)
namespace tenon {

/// Options of `scaled_dot_product_attention`.
struct AttentionOptions {
    /// Broadcasts to the scores, `[..., L, S]`. If bool, true means "may attend"; if floating, it is added, and gets a
    /// gradient.
    Tensor attn_mask = {};
    /// Applied whenever it is not 0, so pass 0 in evaluation.
    double dropout_p = 0;
    /// Query `i` attends to keys 0 to `i` only. It may be combined with a mask.
    bool is_causal = false;
    /// 1 / sqrt(E) if left out.
    std::optional<double> scale = {};
    /// Lets the key and value have fewer heads, along axis -3. Each serves a run of the query's heads.
    bool enable_gqa = false;
    /// Integers, `[N]` along the first axis or 0-d. A sequence's keys from its length on are hidden.
    Tensor key_lengths = {};
    /// Likewise: the key at which each sequence's first query stands, for `is_causal` and `window`. It is 0 if left
    /// out.
    Tensor query_positions = {};
    /// A query sees only the keys that are fewer than this many places from it.
    std::optional<std::int64_t> window = {};
};

/// `softmax(query key^T scale) value` for query `[..., L, E]`, key `[..., S, E]` and value `[..., S, V]`, whose leading
/// axes broadcast. A query that may attend to no key gives zeros.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options = {});

/// Options of `rotary_embedding`.
struct RotaryOptions {
    /// Pair `i` of `n` turns by `base^(-i / n)` radians for each position.
    double base = 10000;
    /// Whether pairs are neighbours, as in GPT-J, instead of `i` and `i + n`, as in Hugging Face's Llama.
    bool interleaved = false;
    /// `[n]` radians for each position, in place of `base`'s. Features after the first `2 n` stay as they are.
    Tensor frequencies = {};
};

/// Turns pairs of the features of `[..., L, E]` by their positions: `[L]`, `[N, L]` along the first axis, or 0 to L
/// - 1.
Tensor rotary_embedding(const Tensor& input, const Tensor& positions = {}, const RotaryOptions& options = {});

/// The parameters of multi-head attention, and how they are used.
struct MultiheadProjections {
    std::int64_t num_heads = 1;
    /// `[3 E, E]`: the next three weights in one, which are then left out.
    Tensor in_proj_weight = {};
    Tensor q_proj_weight = {};
    Tensor k_proj_weight = {};
    Tensor v_proj_weight = {};
    /// `[3 E]`, or left out.
    Tensor in_proj_bias = {};
    Tensor out_proj_weight = {};
    Tensor out_proj_bias = {};
    double dropout_p = 0;
    /// Whether a batch is `[N, L, E]` instead of `[L, N, E]`.
    bool batch_first = false;
    /// `[1, 1, E]`, or left out: one more projected key and value, which no mask hides.
    Tensor bias_k = {};
    Tensor bias_v = {};
    /// Likewise one of zeros.
    bool add_zero_attn = false;
};

/// Options of one call of multi-head attention. In its bool masks true means "may not attend", as in PyTorch; floating
/// ones are added to the scores.
struct MultiheadCallOptions {
    /// `[N, S]`.
    Tensor key_padding_mask = {};
    /// Turning it off lets a fused kernel run, which is faster and stores no `[L, S]` matrix.
    bool need_weights = true;
    /// `[L, S]` or `[N * num_heads, L, S]`.
    Tensor attn_mask = {};
    bool average_attn_weights = true;
    /// Needs no `attn_mask`.
    bool is_causal = false;
};

/// `auto [output, weights] = attention(x, x, x);`.
struct OutputAndWeights {
    Tensor output;
    /// `[N, L, S]`, or `[N, num_heads, L, S]` if not averaged. Undefined unless they are asked for.
    Tensor weights;
};

/// Projects its operands, attends within each head, and projects the result. The batch axis may be left out.
OutputAndWeights multi_head_attention_forward(const Tensor& query, const Tensor& key, const Tensor& value,
                                              const MultiheadProjections& projections,
                                              const MultiheadCallOptions& options = {});

}  // namespace tenon
#pragma GCC visibility pop
