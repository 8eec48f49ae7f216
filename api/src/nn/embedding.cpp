#include <tenon/nn/embedding.hpp>

#include "initial_values.hpp"

namespace tenon::nn {

Embedding::Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim, const EmbeddingLayerOptions& options)
    : options_{options.padding_idx} {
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
    return call(input, [&](const Tensor& x) { return with_weight(x, weight); });
}

Tensor Embedding::with_weight(const Tensor& input, const Tensor& other_weight) const {
    return embedding(input, other_weight, options_);
}

}  // namespace tenon::nn
