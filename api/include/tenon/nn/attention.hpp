// Multi-head attention as a module, with PyTorch's parameter names and initialisation.
#pragma once

#include <tenon/nn/linear.hpp>
#include <tenon/ops/attention.hpp>

#pragma GCC visibility push(default)
namespace tenon::nn {

/// Options of MultiheadAttention.
struct MultiheadAttentionOptions {
    /// Applied to the attention weights, in training.
    double dropout = 0;
    bool bias = true;
    /// The features of the key and of the value; `embed_dim` if left out.
    std::optional<std::int64_t> kdim = {};
    std::optional<std::int64_t> vdim = {};
    /// Whether a batch is `[N, L, E]` instead of `[L, N, E]`.
    bool batch_first = false;
    /// One more key and value that every query sees: trained ones, and ones of zeros.
    bool add_bias_kv = false;
    bool add_zero_attn = false;
    std::optional<DType> dtype = {};
    std::optional<Device> device = {};
};

/// `multi_head_attention_forward` with its parameters.
class MultiheadAttention : public Hookable {
public:
    MultiheadAttention(std::int64_t embed_dim, std::int64_t num_heads, const MultiheadAttentionOptions& options = {});
    OutputAndWeights operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                                const MultiheadCallOptions& options = {}) const;

    /// The next three in one, unless `kdim` or `vdim` differs from `embed_dim`.
    Parameter in_proj_weight;
    Parameter q_proj_weight;
    Parameter k_proj_weight;
    Parameter v_proj_weight;
    Parameter in_proj_bias;
    Parameter bias_k;
    Parameter bias_v;
    Linear out_proj;
    TENON_MEMBERS(in_proj_weight, q_proj_weight, k_proj_weight, v_proj_weight, in_proj_bias, bias_k, bias_v, out_proj)

private:
    std::int64_t num_heads_;
    MultiheadAttentionOptions options_;
};

}  // namespace tenon::nn
#pragma GCC visibility pop
