#include <tenon/autograd.hpp>
#include <tenon/models/gpt2.hpp>
#include <tenon/nn/init.hpp>
#include <tenon/ops.hpp>
#include <tenon/ops/attention.hpp>

#include <cmath>

#include "nn/initial_values.hpp"
#include "tensor/promotion.hpp"

namespace tenon::models {
namespace {

constexpr double initial_deviation = 0.02;

/// Smaller, so that the sum of all branches starts with the same variance at any depth.
double residual_deviation(const GPT2Config& config) {
    return initial_deviation / std::sqrt(2 * static_cast<double>(config.n_layer));
}

const GPT2Config& checked(const GPT2Config& config) {
    if (std::min({config.vocab_size, config.n_positions, config.n_embd, config.n_layer}) < 1) {
        fail("GPT2: vocab_size=", config.vocab_size, ", n_positions=", config.n_positions, ", n_embd=", config.n_embd,
             " and n_layer=", config.n_layer, " must be positive");
    }
    if (config.n_head < 1 || config.n_embd % config.n_head != 0)
        fail("GPT2: n_embd=", config.n_embd, " cannot form n_head=", config.n_head);
    if (!(config.dropout >= 0 && config.dropout <= 1)) fail("GPT2: dropout must be in [0, 1], but is ", config.dropout);
    return config;
}

void check_tokens(const Tensor& tokens, std::int64_t limit) {
    if (tokens.dim() != 2 || !internal::is_index_type(tokens.dtype()))
        fail("the tokens must be integers of shape [N, T], but are ", tokens.array().layout());
    if (tokens.size(1) > limit) fail("tokens ", tokens.shape(), " are longer than the ", limit, " positions there are");
}

Shape cache_shape(const GPT2Config& config, std::int64_t batch_size, std::int64_t capacity) {
    return {batch_size, config.n_head, capacity, config.n_embd / config.n_head};
}

/// Gives the cache's capacity.
std::int64_t checked_capacity(const KeyValueCache& cache, const GPT2Config& config, const Tensor& tokens) {
    if (std::ssize(cache.keys) != config.n_layer || std::ssize(cache.values) != config.n_layer)
        fail("the cache has ", cache.keys.size(), " layers, but the model has ", config.n_layer);
    if (cache.position.dim() != 0 || cache.position.dtype() != DType::i64)
        fail("the cache's position must be a 0-d i64 tensor, but is ", cache.position.array().layout());
    const std::int64_t capacity = std::min(cache.keys[0].size(2), config.n_positions);
    check_tokens(tokens, capacity);
    const Shape wanted = cache_shape(config, tokens.size(0), capacity);
    for (const Tensors* all : {&cache.keys, &cache.values}) {
        for (const Tensor& each : *all) {
            if (each.shape() != wanted)
                fail("tokens ", tokens.shape(), " need a cache of ", wanted, ", but it is ", each.shape());
        }
    }
    return capacity;
}

}  // namespace

void KeyValueCache::clear() const {
    for (const Tensors* all : {&keys, &values}) {
        for (const Tensor& each : *all) each.zero_();
    }
    position.zero_();
}

// In memory the weight is `[out, in]`, the order in which `linear` makes its gradient.
GPT2::Projection::Projection(std::int64_t inputs, std::int64_t outputs, double deviation)
    : weight((internal::initial_normal({outputs, inputs}) * deviation).t()), bias(zeros(outputs)) {}

Tensor GPT2::Projection::operator()(const Tensor& input) const {
    return linear(input, weight.t(), bias);
}

GPT2::Attention::Attention(const GPT2Config& config)
    : c_attn(config.n_embd, 3 * config.n_embd, initial_deviation),
      c_proj(config.n_embd, config.n_embd, residual_deviation(config)) {}

GPT2::Mlp::Mlp(const GPT2Config& config)
    : c_fc(config.n_embd, 4 * config.n_embd, initial_deviation),
      c_proj(4 * config.n_embd, config.n_embd, residual_deviation(config)) {}

GPT2::Block::Block(const GPT2Config& config)
    : ln_1(config.n_embd, {.eps = config.layer_norm_epsilon}),
      attn(config),
      ln_2(config.n_embd, {.eps = config.layer_norm_epsilon}),
      mlp(config) {}

GPT2::GPT2(const GPT2Config& config)
    : wte(checked(config).vocab_size, config.n_embd),
      wpe(config.n_positions, config.n_embd),
      ln_f(config.n_embd, {.eps = config.layer_norm_epsilon}),
      config_(config) {
    for (const nn::Embedding* table : {&wte, &wpe}) nn::init::normal_(table->weight, 0, initial_deviation);
    while (std::ssize(h) < config.n_layer) h.emplace_back(config);
}

Tensor GPT2::logits(const Tensor& tokens, const Tensor& position_vectors, const Attend& attend) const {
    const double p = config_.dropout > 0 && is_training() ? config_.dropout : 0;
    const Shape packed_heads{tokens.size(0), tokens.size(1), 3, config_.n_head, config_.n_embd / config_.n_head};
    Tensor x = dropout(wte(tokens) + position_vectors, p);
    for (std::size_t layer = 0; layer < h.size(); ++layer) {
        const Block& block = h[layer];
        Tensors heads = unbind(block.attn.c_attn(block.ln_1(x)).reshape(packed_heads), 2);
        for (Tensor& each : heads) each = each.transpose(1, 2);
        const Tensor mixed = attend(layer, heads, p).transpose(1, 2).reshape(x.shape());
        x = x + dropout(block.attn.c_proj(mixed), p);
        const Tensor hidden = gelu(block.mlp.c_fc(block.ln_2(x)), {GeluApproximation::tanh});
        x = x + dropout(block.mlp.c_proj(hidden), p);
    }
    return linear(ln_f(x), wte.weight);
}

Tensor GPT2::operator()(const Tensor& tokens) const {
    return named("GPT2", [&] {
        check_tokens(tokens, config_.n_positions);
        return logits(tokens, wpe.weight.slice(0, 0, tokens.size(1)), [](std::size_t, const Tensors& heads, double p) {
            return scaled_dot_product_attention(heads[0], heads[1], heads[2], {.dropout_p = p, .is_causal = true});
        });
    });
}

Tensor GPT2::operator()(const Tensor& tokens, const KeyValueCache& cache) const {
    return named("GPT2", [&] {
        const NoGrad guard;
        const std::int64_t capacity = checked_capacity(cache, config_, tokens);
        const TensorOptions here{.device = cache.position.device()};
        const Tensor positions = cache.position + arange(tokens.size(1), here);
        // This finds a full cache before anything is written to it.
        const Tensor position_vectors = index_select(wpe.weight.slice(0, 0, capacity), 0, positions);
        const Tensor is_visible = arange(capacity, here) <= positions.unsqueeze(1);
        Tensor result = logits(tokens, position_vectors, [&](std::size_t layer, const Tensors& heads, double p) {
            index_put_(cache.keys[layer], {Slice(), Slice(), positions}, heads[1]);
            index_put_(cache.values[layer], {Slice(), Slice(), positions}, heads[2]);
            return scaled_dot_product_attention(heads[0], cache.keys[layer], cache.values[layer],
                                                {.attn_mask = is_visible, .dropout_p = p});
        });
        cache.position += tokens.size(1);
        return result;
    });
}

KeyValueCache GPT2::make_cache(std::int64_t batch_size, std::optional<std::int64_t> given_capacity) const {
    const std::int64_t capacity = given_capacity.value_or(config_.n_positions);
    if (batch_size < 1 || capacity < 1 || capacity > config_.n_positions) {
        fail("make_cache: batch_size=", batch_size, " must be positive, and capacity=", capacity, " from 1 to ",
             config_.n_positions);
    }
    const TensorOptions like_weights{.dtype = wte.weight.dtype(), .device = wte.weight.device()};
    KeyValueCache cache{.position = zeros({}, {.dtype = DType::i64, .device = like_weights.device})};
    for (Tensors* all : {&cache.keys, &cache.values}) {
        while (all->size() < h.size()) all->push_back(zeros(cache_shape(config_, batch_size, capacity), like_weights));
    }
    return cache;
}

std::string GPT2::from_published_name(const std::string& name) {
    constexpr std::string_view prefix = "transformer.";
    if (name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias")) return "";
    return name.starts_with(prefix) ? name.substr(prefix.size()) : name;
}

}  // namespace tenon::models
