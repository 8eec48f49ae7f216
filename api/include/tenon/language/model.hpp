// Llama 2 and 3, Mistral, Qwen2, Qwen3 and SmolLM2, with the hub's names. docs/models/language-models.md has the
// limits.
#pragma once

#include <tenon/nn/embedding.hpp>
#include <tenon/nn/linear.hpp>
#include <tenon/nn/normalization.hpp>

#pragma GCC visibility push(default)
namespace tenon {

/// Slows the rotary embedding down by `factor`. With `original_length` it is Llama 3's kind, which spares short waves.
struct RopeScaling {
    double factor = 1;
    std::optional<double> original_length = {};
    double low_freq_factor = 1;
    double high_freq_factor = 4;
};

/// Named as in `config.json`, where that has a name.
struct LanguageModelConfig {
    std::int64_t vocab_size = 0;
    std::int64_t hidden_size = 0;
    std::int64_t intermediate_size = 0;
    std::int64_t num_hidden_layers = 0;
    std::int64_t num_attention_heads = 0;
    std::int64_t num_key_value_heads = 0;
    std::int64_t head_dim = 0;
    /// The context: the most tokens that a sequence may have.
    std::int64_t max_position_embeddings = 2048;
    double rms_norm_eps = 1e-6;
    double rope_theta = 10000;
    RopeScaling rope_scaling = {};
    double attention_dropout = 0;
    bool tie_word_embeddings = false;
    bool qkv_bias = false;
    bool output_bias = false;
    bool mlp_bias = false;
    /// Whether each head's queries and keys are normalised.
    bool qk_norm = false;
    /// How many keys a query sees, for each layer or for none.
    std::vector<std::optional<std::int64_t>> windows = {};
    /// The tokens that end a generation.
    std::vector<std::int64_t> eos_token_ids = {};
};

/// From a folder's `config.json` and `generation_config.json`. A setting that Tenon cannot honour is an error.
LanguageModelConfig load_language_model_config(const std::string& folder);

/// What attention keeps of earlier tokens: for each layer, `[batch, key heads, capacity, head_dim]`.
struct AttentionCache {
    Tensors keys;
    Tensors values;
};

namespace language {

/// Where the tokens of one call stand.
struct Placement;

class Attention : public nn::Module {
public:
    Attention(const LanguageModelConfig& config, std::size_t layer);
    Tensor operator()(const Tensor& x, const Placement& placement) const;

    nn::Linear q_proj, k_proj, v_proj, o_proj;
    std::optional<nn::RMSNorm> q_norm, k_norm;
    TENON_MEMBERS(q_proj, k_proj, v_proj, o_proj, q_norm, k_norm)

private:
    std::size_t layer_;
    std::int64_t head_dim_;
    std::optional<std::int64_t> window_;
    double dropout_;
};

struct FeedForward : nn::Module {
    explicit FeedForward(const LanguageModelConfig& config);
    Tensor operator()(const Tensor& x) const;

    nn::Linear gate_proj, up_proj, down_proj;
    TENON_MEMBERS(gate_proj, up_proj, down_proj)
};

struct Block : nn::Module {
    Block(const LanguageModelConfig& config, std::size_t layer);
    Tensor operator()(const Tensor& x, const Placement& placement) const;

    Attention self_attn;
    FeedForward mlp;
    nn::RMSNorm input_layernorm, post_attention_layernorm;
    TENON_MEMBERS(self_attn, mlp, input_layernorm, post_attention_layernorm)
};

struct Decoder : nn::Module {
    explicit Decoder(const LanguageModelConfig& config);

    nn::Embedding embed_tokens;
    std::vector<Block> layers;
    nn::RMSNorm norm;
    TENON_MEMBERS(embed_tokens, layers, norm)
};

}  // namespace language

/// Options of `LanguageModel::hidden_states`.
struct HiddenStateOptions {
    /// Gets the keys and values of these tokens. It takes no part in autograd.
    const AttentionCache* cache = nullptr;
    /// i64 `[batch]`: how many tokens of each sequence the cache holds, which these follow. None if left out.
    Tensor starts = {};
    /// Spares the work on the rest of the cache, if no sequence is longer than this with the new tokens.
    std::optional<std::int64_t> keys_in_use = {};
    /// Whether backward computes each block again, in place of keeping its intermediate results.
    bool checkpoint = false;
};

/// A token sees only earlier ones, so pad a batch on the right.
class LanguageModel : public nn::Module {
    const LanguageModelConfig config_;

public:
    /// With random weights.
    explicit LanguageModel(const LanguageModelConfig& config);

    /// The logits, `[batch, length, vocab_size]`, for ids of `[batch, length]`.
    Tensor operator()(const Tensor& ids) const { return lm_head(hidden_states(ids)); }

    /// What `lm_head` takes: `[batch, length, hidden_size]`.
    Tensor hidden_states(const Tensor& ids, const HiddenStateOptions& options = {}) const;

    AttentionCache make_cache(std::int64_t batch, std::int64_t capacity) const;

    const LanguageModelConfig& config() const { return config_; }
    DType dtype() const { return model.norm.weight.dtype(); }
    Device device() const { return model.norm.weight.device(); }

    /// That of the caches that it makes, if not its own.
    std::optional<DType> cache_dtype;

    language::Decoder model;
    /// With `tie_word_embeddings`, its weight is the embedding's.
    nn::Linear lm_head;
    TENON_MEMBERS(model, lm_head)
};

/// Options of `load_language_model`.
struct LanguageModelOptions {
    /// Of all that is not quantised, activations included. By default f32 on the CPU, and elsewhere the file's, or bf16
    /// if it is quantised.
    std::optional<DType> dtype = {};
    /// With int4, the embedding, `lm_head` and each `v_proj` still get int8.
    std::optional<Quantization> quantize = {};
};

/// Loads a folder as the hub serves it, or as `save_language_model` wrote it, to the current device and in `eval()`.
LanguageModel load_language_model(const std::string& folder, const LanguageModelOptions& options = {});

/// Writes the weights to `folder`, beside copies of the configuration and the tokenizer in the folder `original`.
/// It refuses a folder that holds a model already.
void save_language_model(const LanguageModel& model, const std::string& folder, const std::string& original);

/// Over whole windows of `ids`, of which all but each one's first token are scored.
double perplexity(const LanguageModel& model, const std::vector<std::int64_t>& ids, std::int64_t window = 512);

}  // namespace tenon
#pragma GCC visibility pop
