// A trained table of vectors.
#pragma once

#include <tenon/nn/module.hpp>
#include <tenon/ops/embedding.hpp>

#pragma GCC visibility push(default)
namespace tenon::nn {

/// `embedding` as a layer. The weight starts standard normal, with zeros in the row `padding_idx`.
class Embedding : public Module {
public:
    Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim, const EmbeddingOptions& options = {});
    Tensor operator()(const Tensor& input) const { return embedding(input, weight, options_); }

    Parameter weight;
    TENON_MEMBERS(weight)

private:
    EmbeddingOptions options_;
};

}  // namespace tenon::nn
#pragma GCC visibility pop
