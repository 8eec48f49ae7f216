// Trained tables of vectors.
#pragma once

#include <tenon/nn/hooks.hpp>
#include <tenon/ops/embedding.hpp>

#pragma GCC visibility push(default)
namespace tenon::nn {

/// Options of Embedding: that of `embedding`, and where the weight goes.
struct EmbeddingLayerOptions {
    std::optional<std::int64_t> padding_idx = {};
    std::optional<DType> dtype = {};
    std::optional<Device> device = {};
};

/// `embedding` as a layer. The weight starts standard normal, with zeros in the row `padding_idx`.
class Embedding : public Hookable {
public:
    Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim, const EmbeddingLayerOptions& options = {});

    /// For the function's own options. It is a template so that braces mean the others.
    template <std::same_as<EmbeddingOptions> Options>
    Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim, const Options& options)
        : Embedding(num_embeddings, embedding_dim, {.padding_idx = options.padding_idx}) {}

    Tensor operator()(const Tensor& input) const;

    /// The same with another weight, and without the hooks.
    Tensor with_weight(const Tensor& input, const Tensor& other_weight) const;

    Parameter weight;
    TENON_MEMBERS(weight)

private:
    EmbeddingOptions options_;
};

}  // namespace tenon::nn
#pragma GCC visibility pop
