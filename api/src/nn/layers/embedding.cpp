#include <tenon/nn/embedding.hpp>

#include "nn/initial_values.hpp"

namespace tenon::nn {

Embedding::Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim, const EmbeddingLayerOptions& options)
    : options_{options.padding_idx, options.max_norm, options.norm_type, options.scale_grad_by_freq} {
    named("Embedding", [&] {
        const InitScope scope({options.dtype, options.device});
        const Tensor table = internal::initial_normal({num_embeddings, embedding_dim});
        if (const std::optional<std::int64_t> padding = options.padding_idx) {
            if (*padding < -num_embeddings || *padding >= num_embeddings)
                fail("padding_idx ", *padding, " is out of range for ", num_embeddings, " embeddings");
            table.select(0, *padding).zero_();
        }
        weight = Parameter(table);
    });
}

Tensor Embedding::operator()(const Tensor& input) const {
    return call(input, [&](const Tensor& x) {
        if (!is_quantized()) return with_weight(x, weight);
        if (options_.max_norm) fail("embedding: max_norm changes the weight, which is quantised");
        Shape shape = x.shape();
        shape.push_back(weight_shape()[1]);
        const Tensor ids = x.flatten();
        return unpacked({embedding(ids, codes), embedding(ids, scales)}).reshape(shape);
    });
}

Tensor Embedding::with_weight(const Tensor& input, const Tensor& other_weight) const {
    return embedding(input, other_weight, options_);
}

EmbeddingBag::EmbeddingBag(std::int64_t num_embeddings, std::int64_t embedding_dim, const EmbeddingBagOptions& options)
    : weight(Embedding(num_embeddings, embedding_dim,
                       {.padding_idx = options.padding_idx, .dtype = options.dtype, .device = options.device})
                 .weight),
      options_(options) {}

Tensor EmbeddingBag::operator()(const Tensor& input, const Tensor& offsets, const Tensor& per_sample_weights) const {
    return call(input, [&](const Tensor& x) {
        return embedding_bag(
            x, weight,
            {offsets, options_.mode, per_sample_weights, options_.include_last_offset, options_.padding_idx});
    });
}

}  // namespace tenon::nn
