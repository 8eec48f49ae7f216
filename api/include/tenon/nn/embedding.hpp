// Trained tables of vectors.
#pragma once

#include <tenon/nn/quantize.hpp>
#include <tenon/ops/embedding.hpp>

#pragma GCC visibility push(default)
namespace tenon::nn {

/// Options of Embedding: those of `embedding`, and where the weight goes.
struct EmbeddingLayerOptions {
    std::optional<std::int64_t> padding_idx = {};
    std::optional<double> max_norm = {};
    double norm_type = 2;
    bool scale_grad_by_freq = false;
    std::optional<DType> dtype = {};
    std::optional<Device> device = {};
};

/// `embedding` as a layer. The weight starts standard normal, with zeros in the row `padding_idx`.
class Embedding : public Quantizable {
public:
    Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim, const EmbeddingLayerOptions& options = {});

    /// For the function's own options. It is a template so that braces mean the others.
    template <std::same_as<EmbeddingOptions> Options>
    Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim, const Options& options)
        : Embedding(num_embeddings, embedding_dim,
                    EmbeddingLayerOptions{options.padding_idx, options.max_norm, options.norm_type,
                                          options.scale_grad_by_freq}) {}

    Tensor operator()(const Tensor& input) const;

    /// The same with another weight, and without the hooks.
    Tensor with_weight(const Tensor& input, const Tensor& other_weight) const;

private:
    EmbeddingOptions options_;
};

/// Options of EmbeddingBag: those of `embedding_bag` that hold for every call, and where the weight goes.
struct EmbeddingBagOptions {
    BagMode mode = BagMode::mean;
    bool include_last_offset = false;
    std::optional<std::int64_t> padding_idx = {};
    std::optional<DType> dtype = {};
    std::optional<Device> device = {};
};

/// `embedding_bag` as a layer, whose weight starts as Embedding's.
class EmbeddingBag : public Hookable {
public:
    EmbeddingBag(std::int64_t num_embeddings, std::int64_t embedding_dim, const EmbeddingBagOptions& options = {});
    Tensor operator()(const Tensor& input, const Tensor& offsets = {}, const Tensor& per_sample_weights = {}) const;

    Parameter weight;
    TENON_MEMBERS(weight)

private:
    EmbeddingBagOptions options_;
};

}  // namespace tenon::nn
#pragma GCC visibility pop
