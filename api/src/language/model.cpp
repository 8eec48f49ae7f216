#include <tenon/autograd.hpp>
#include <tenon/language/model.hpp>
#include <tenon/ops.hpp>

#include <cmath>
#include <numbers>

#include "allocation.hpp"
#include "config.hpp"

namespace tenon {
namespace language {

struct Placement {
    /// The rotary embedding's factors, `[batch or 1, length, 1, 2, head_dim / 2]`. The first half's sines are negated.
    Tensor cosines;
    Tensor sines;

    const AttentionCache* cache = nullptr;
    Tensor starts = {};
    std::int64_t keys_in_use = 0;
    /// `[batch, length, key heads]`: the row of a layer's cache that each key goes to.
    Tensor slots = {};
};

namespace {

nn::RMSNorm norm_of(std::int64_t width, const LanguageModelConfig& config) {
    return nn::RMSNorm(width, {.eps = config.rms_norm_eps});
}

/// Radians for each position.
Tensor rotary_frequencies(const LanguageModelConfig& config, const TensorOptions& options) {
    const Tensor plain = 1 / pow(config.rope_theta, arange(0, config.head_dim, 2, options) / config.head_dim);
    const RopeScaling& scaling = config.rope_scaling;
    if (!scaling.original_length) return plain / scaling.factor;
    const Tensor turns = plain * (*scaling.original_length / (2 * std::numbers::pi));
    const Tensor spared =
        clamp((turns - scaling.low_freq_factor) / (scaling.high_freq_factor - scaling.low_freq_factor), 0, 1);
    return (1 - spared) * plain / scaling.factor + spared * plain;
}

Placement place(const LanguageModel& model, const Shape& ids, const HiddenStateOptions& options) {
    const TensorOptions here{.device = model.device()}, wide{compute_type(model.dtype()), model.device()};
    Tensor positions = arange(ids[1], here).unsqueeze(0);
    if (options.starts.defined()) positions = positions + options.starts.unsqueeze(1);
    const Tensor frequencies = rotary_frequencies(model.config(), wide).expand({2, -1});
    const Tensor angles = positions.to(*wide.dtype).reshape({positions.size(0), ids[1], 1, 1, 1}) * frequencies;
    Placement placement{cos(angles), sin(angles) * arange(-1, 2, 2, wide).unsqueeze(1), options.cache, options.starts};
    if (options.cache == nullptr) return placement;

    const Shape& shape = options.cache->keys.at(0).shape();
    if (shape[0] != ids[0]) fail("the cache is for ", shape[0], " sequences, and the ids are ", ids);
    placement.keys_in_use = std::min(options.keys_in_use.value_or(shape[2]), shape[2]);
    // A position beyond the cache becomes an index out of range, and not one of the next head.
    const Tensor checked = where((positions >= 0) & (positions < placement.keys_in_use), positions, shape.numel());
    placement.slots =
        arange(shape[0] * shape[1], here).reshape({shape[0], 1, shape[1]}) * shape[2] + checked.unsqueeze(2);
    return placement;
}

/// Turns feature `i` of each head of `[batch, length, heads, head_dim]` with feature `i + head_dim / 2`.
Tensor rotated(const Tensor& heads, const Placement& placement) {
    const Tensor halves = heads.reshape({heads.size(0), heads.size(1), heads.size(2), 2, heads.size(3) / 2});
    const Tensor is_first = arange(2, {.device = heads.device()}).unsqueeze(1) == 0;
    const Tensor partners = where(is_first, halves.slice(3, 1, 2), halves.slice(3, 0, 1));
    return (halves * placement.cosines + partners * placement.sines).to(heads.dtype()).reshape(heads.shape());
}

/// Writes `fresh` to the cache, and returns all that the queries may see, as `[batch, heads, keys, head_dim]`.
Tensor remembered(const Tensor& fresh, const Tensor& cache, const Placement& placement) {
    index_put_(cache.view({-1, cache.size(3)}), {placement.slots}, fresh.detach().to(cache.dtype()));
    return placement.starts.defined() ? cache.slice(2, 0, placement.keys_in_use) : fresh.transpose(1, 2);
}

}  // namespace

Attention::Attention(const LanguageModelConfig& config, std::size_t layer)
    : q_proj(config.hidden_size, config.num_attention_heads * config.head_dim, {.bias = config.qkv_bias}),
      k_proj(config.hidden_size, config.num_key_value_heads * config.head_dim, {.bias = config.qkv_bias}),
      v_proj(config.hidden_size, config.num_key_value_heads * config.head_dim, {.bias = config.qkv_bias}),
      o_proj(config.num_attention_heads * config.head_dim, config.hidden_size, {.bias = config.output_bias}),
      layer_(layer),
      head_dim_(config.head_dim),
      window_(config.windows.empty() ? std::nullopt : config.windows.at(layer)),
      dropout_(config.attention_dropout) {
    if (!config.qk_norm) return;
    q_norm = norm_of(head_dim_, config);
    k_norm = norm_of(head_dim_, config);
}

Tensor Attention::operator()(const Tensor& x, const Placement& placement) const {
    const auto heads = [&](const Tensor& all) {
        return all.reshape({x.size(0), x.size(1), all.size(2) / head_dim_, head_dim_});
    };
    Tensor query = heads(q_proj(x)), key = heads(k_proj(x)), value = heads(v_proj(x));
    if (q_norm) query = (*q_norm)(query);
    if (k_norm) key = (*k_norm)(key);
    query = rotated(query, placement).transpose(1, 2);
    key = rotated(key, placement);

    const AttentionCache* cache = placement.cache;
    key = cache != nullptr ? remembered(key, cache->keys.at(layer_), placement) : key.transpose(1, 2);
    value = cache != nullptr ? remembered(value, cache->values.at(layer_), placement) : value.transpose(1, 2);
    // One token is bound by reading the cache, so it takes that as it is. More repay a conversion.
    const DType dtype = x.size(1) == 1 ? key.dtype() : query.dtype();
    const Tensor mixed = scaled_dot_product_attention(query.to(dtype), key.to(dtype), value.to(dtype),
                                                      {.dropout_p = is_training() ? dropout_ : 0,
                                                       .is_causal = true,
                                                       .enable_gqa = true,
                                                       .query_positions = placement.starts,
                                                       .window = window_ < key.size(2) ? window_ : std::nullopt});
    return o_proj(mixed.transpose(1, 2).flatten(2).to(query.dtype()));
}

FeedForward::FeedForward(const LanguageModelConfig& config)
    : gate_proj(config.hidden_size, config.intermediate_size, {.bias = config.mlp_bias}),
      up_proj(config.hidden_size, config.intermediate_size, {.bias = config.mlp_bias}),
      down_proj(config.intermediate_size, config.hidden_size, {.bias = config.mlp_bias}) {}

Tensor FeedForward::operator()(const Tensor& x) const {
    const Tensor gate = gate_proj(x), up = up_proj(x);
    return down_proj(silu(gate) * up);
}

Block::Block(const LanguageModelConfig& config, std::size_t layer)
    : self_attn(config, layer),
      mlp(config),
      input_layernorm(norm_of(config.hidden_size, config)),
      post_attention_layernorm(norm_of(config.hidden_size, config)) {}

Tensor Block::operator()(const Tensor& x, const Placement& placement) const {
    const Tensor mixed = x + self_attn(input_layernorm(x), placement);
    return mixed + mlp(post_attention_layernorm(mixed));
}

Decoder::Decoder(const LanguageModelConfig& config)
    : embed_tokens(config.vocab_size, config.hidden_size), norm(norm_of(config.hidden_size, config)) {
    while (std::ssize(layers) < config.num_hidden_layers) layers.emplace_back(config, layers.size());
}

}  // namespace language

LanguageModel::LanguageModel(const LanguageModelConfig& config)
    : config_(language::checked(config)),
      model(config),
      lm_head(config.hidden_size, config.vocab_size, {.bias = false}) {
    if (config.tie_word_embeddings) model.embed_tokens.weight = lm_head.weight;
}

Tensor LanguageModel::hidden_states(const Tensor& ids, const HiddenStateOptions& options) const {
    if (ids.dim() != 2) fail("LanguageModel: the ids must be [batch, length], but have shape ", ids.shape());
    if (options.starts.defined() && (options.cache == nullptr || options.starts.shape() != Shape(ids.size(0))))
        fail("LanguageModel: starts need a cache, and one number for each sequence");
    if (options.starts.defined() && grad_enabled()) fail("LanguageModel: continuing from a cache needs NoGrad");
    if (!options.starts.defined() && ids.size(1) > config_.max_position_embeddings)
        fail("LanguageModel: ", ids.size(1), " tokens do not fit its context of ", config_.max_position_embeddings);

    const language::Placement placement = language::place(*this, ids.shape(), options);
    Tensor x = model.embed_tokens(ids);
    for (const language::Block& block : model.layers) {
        const auto run = [&block, placement](const Tensor& input) { return block(input, placement); };
        x = options.checkpoint ? checkpoint(run, x) : run(x);
    }
    return model.norm(x);
}

AttentionCache LanguageModel::make_cache(std::int64_t batch, std::int64_t capacity) const {
    const Shape shape{batch, config_.num_key_value_heads, capacity, config_.head_dim};
    const Tensors all = language::allocate_together(
        std::vector(2 * model.layers.size(), Layout::contiguous(cache_dtype.value_or(dtype()), shape)), device());
    for (const Tensor& each : all) each.zero_();
    const auto middle = all.begin() + std::ssize(model.layers);
    return {{all.begin(), middle}, {middle, all.end()}};
}

double perplexity(const LanguageModel& model, const std::vector<std::int64_t>& ids, std::int64_t window) {
    if (window < 2 || std::ssize(ids) < window)
        fail("perplexity: the text has ", ids.size(), " tokens, too few for a window of ", window);
    const NoGrad no_grad;
    const Tensor all = tensor(ids, {.device = model.device()});
    const std::int64_t count = std::ssize(ids) / window;
    double total = 0;
    for (std::int64_t at = 0; at < count; ++at) {
        const Tensor tokens = all.narrow(0, at * window, window);
        const Tensor logits = model(tokens.unsqueeze(0)).squeeze(0).slice(0, 0, -1);
        total += cross_entropy(logits.to(compute_type(logits.dtype())), tokens.slice(0, 1)).item();
    }
    return std::exp(total / static_cast<double>(count));
}

}  // namespace tenon
