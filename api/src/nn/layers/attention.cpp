#include <tenon/nn/attention.hpp>
#include <tenon/ops/create.hpp>
#include <tenon/ops/math.hpp>

#include <cmath>

#include "nn/initial_values.hpp"

namespace tenon::nn {
namespace {

/// Checks the constructor's arguments before any member is made, and gives `embed_dim`.
std::int64_t checked_width(std::int64_t embed_dim, std::int64_t num_heads, const MultiheadAttentionOptions& options) {
    if (embed_dim < 1 || num_heads < 1 || embed_dim % num_heads != 0)
        fail("MultiheadAttention: embed_dim=", embed_dim, " cannot form num_heads=", num_heads);
    if (options.kdim.value_or(1) < 1 || options.vdim.value_or(1) < 1) {
        fail("MultiheadAttention: kdim=", options.kdim.value_or(embed_dim),
             " and vdim=", options.vdim.value_or(embed_dim), " must be positive");
    }
    if (!(options.dropout >= 0 && options.dropout <= 1))
        fail("MultiheadAttention: dropout must be in [0, 1], but is ", options.dropout);
    return embed_dim;
}

Parameter xavier_matrix(std::int64_t rows, std::int64_t columns) {
    const double bound = std::sqrt(6 / static_cast<double>(rows + columns));
    return Parameter(internal::initial_uniform({rows, columns}, bound));
}

}  // namespace

MultiheadAttention::MultiheadAttention(std::int64_t embed_dim, std::int64_t num_heads,
                                       const MultiheadAttentionOptions& options)
    : out_proj(checked_width(embed_dim, num_heads, options), embed_dim, {options.bias, options.dtype, options.device}),
      num_heads_(num_heads),
      options_(options) {
    const InitScope scope({options.dtype, options.device});
    const std::int64_t kdim = options.kdim.value_or(embed_dim);
    const std::int64_t vdim = options.vdim.value_or(embed_dim);
    if (kdim == embed_dim && vdim == embed_dim) {
        in_proj_weight = xavier_matrix(3 * embed_dim, embed_dim);
    } else {
        q_proj_weight = xavier_matrix(embed_dim, embed_dim);
        k_proj_weight = xavier_matrix(embed_dim, kdim);
        v_proj_weight = xavier_matrix(embed_dim, vdim);
    }
    if (options.add_bias_kv) {
        for (Parameter* bias : {&bias_k, &bias_v})
            *bias = Parameter(internal::initial_normal({1, 1, embed_dim}) / std::sqrt(embed_dim));
    }
    if (!options.bias) return;
    in_proj_bias = Parameter(zeros(3 * embed_dim));
    out_proj.bias = Parameter(zeros(embed_dim));
}

OutputAndWeights MultiheadAttention::operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                                                const MultiheadCallOptions& options) const {
    const MultiheadProjections projections{.num_heads = num_heads_,
                                           .in_proj_weight = in_proj_weight,
                                           .q_proj_weight = q_proj_weight,
                                           .k_proj_weight = k_proj_weight,
                                           .v_proj_weight = v_proj_weight,
                                           .in_proj_bias = in_proj_bias,
                                           .out_proj_weight = out_proj.weight,
                                           .out_proj_bias = out_proj.bias,
                                           .dropout_p = is_training() ? options_.dropout : 0,
                                           .batch_first = options_.batch_first,
                                           .bias_k = bias_k,
                                           .bias_v = bias_v,
                                           .add_zero_attn = options_.add_zero_attn};
    return call(query, [&](const Tensor& x) {
        return named("MultiheadAttention",
                     [&] { return multi_head_attention_forward(x, key, value, projections, options); });
    });
}

}  // namespace tenon::nn
