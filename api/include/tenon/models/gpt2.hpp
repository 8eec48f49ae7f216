// GPT-2 (Radford et al., 2019), with the parameter names and shapes of its published weights.
#pragma once

#include <tenon/nn/embedding.hpp>
#include <tenon/nn/normalization.hpp>

#pragma GCC visibility push(default)
namespace tenon::models {

/// The sizes of a GPT2. The defaults are those of the smallest published model; DistilGPT2 is `{.n_layer = 6}`.
struct GPT2Config {
    std::int64_t vocab_size = 50257;
    std::int64_t n_positions = 1024;
    std::int64_t n_embd = 768;
    std::int64_t n_layer = 12;
    std::int64_t n_head = 12;
    /// Applied in training to the embeddings, the attention weights and each branch's result.
    double dropout = 0.1;
    double layer_norm_epsilon = 1e-5;
};

/// The keys and values of the tokens so far, in tensors that never change their shape, so that a step of generation can
/// be compiled. Copies share them.
struct KeyValueCache {
    /// `[N, n_head, capacity, n_embd / n_head]` for each layer.
    Tensors keys;
    Tensors values;
    /// A 0-d i64 tensor: how many tokens each sequence has.
    Tensor position;

    /// Starts over, in the same memory.
    void clear() const;
};

/// A language model whose output layer is its token embedding.
class GPT2 : public nn::Module {
public:
    /// A linear layer whose weight is `[in, out]`, as the published files have it.
    struct Projection : nn::Module {
        Projection(std::int64_t inputs, std::int64_t outputs, double deviation);
        Tensor operator()(const Tensor& input) const;

        nn::Parameter weight;
        nn::Parameter bias;
        TENON_MEMBERS(weight, bias)
    };

    /// The parameters of a block's causal self-attention.
    struct Attention : nn::Module {
        explicit Attention(const GPT2Config& config);

        Projection c_attn;
        Projection c_proj;
        TENON_MEMBERS(c_attn, c_proj)
    };

    /// The parameters of a block's feed-forward layer.
    struct Mlp : nn::Module {
        explicit Mlp(const GPT2Config& config);

        Projection c_fc;
        Projection c_proj;
        TENON_MEMBERS(c_fc, c_proj)
    };

    /// The parameters of one layer.
    struct Block : nn::Module {
        explicit Block(const GPT2Config& config);

        nn::LayerNorm ln_1;
        Attention attn;
        nn::LayerNorm ln_2;
        Mlp mlp;
        TENON_MEMBERS(ln_1, attn, ln_2, mlp)
    };

    explicit GPT2(const GPT2Config& config = {});

    /// Maps tokens, `[N, T]`, to the logits of each one's successor, `[N, T, vocab_size]`.
    Tensor operator()(const Tensor& tokens) const;

    /// The same for tokens that follow those in `cache`, to which they are added. It records no gradients. Running past
    /// the cache's capacity is an index out of range.
    Tensor operator()(const Tensor& tokens, const KeyValueCache& cache) const;

    /// An empty cache beside the parameters, for `capacity` tokens in each sequence: by default, `n_positions`.
    KeyValueCache make_cache(std::int64_t batch_size = 1, std::optional<std::int64_t> capacity = {}) const;

    /// For `load(model, path, {.rename = GPT2::from_published_name})`: drops the prefix "transformer." and the causal
    /// masks that published files hold.
    static std::string from_published_name(const std::string& name);

    const GPT2Config& config() const { return config_; }

    nn::Embedding wte;
    nn::Embedding wpe;
    std::vector<Block> h;
    nn::LayerNorm ln_f;
    TENON_MEMBERS(wte, wpe, h, ln_f)

private:
    /// Gives a layer's attention from its query, key and value.
    using Attend = std::function<Tensor(std::size_t layer, const Tensors& heads, double dropout_p)>;

    Tensor logits(const Tensor& tokens, const Tensor& position_vectors, const Attend& attend) const;

    GPT2Config config_;
};

}  // namespace tenon::models
#pragma GCC visibility pop
