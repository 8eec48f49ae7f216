// A batch of sequences on a model's device: their cache, and the step that gives each one more token.
#pragma once

#include <tenon/language/generate.hpp>
#include <tenon/ops/random.hpp>
#include <tenon/trace.hpp>

namespace tenon::language {

/// Its calls need NoGrad. After one has thrown, it must not be used again.
class Decoding {
public:
    Decoding(const LanguageModel& model, std::size_t batch);

    /// Whether the model's tensors are still those that the cache and the step were made with.
    bool is_current() const;
    std::size_t batch() const { return cached_.size(); }

    /// Reads the prompts, and returns each one's next token.
    TokenIds start(const std::vector<TokenIds>& prompts, const GenerateOptions& options);

    /// The tokens after those that the previous call returned.
    TokenIds advance();

    std::int64_t reused_tokens() const { return reused_; }
    std::string plan() const { return step_ ? step_->plan() : ""; }

private:
    using TensorVersions = std::vector<std::pair<std::weak_ptr<Storage>, std::uint64_t>>;

    static TensorVersions versions_of(const LanguageModel& model);
    std::int64_t capacity() const { return cache_.keys.empty() ? 0 : cache_.keys[0].size(2); }
    void reserve(std::int64_t tokens);
    void note_seen(const std::vector<TokenIds>& prompts);
    Tensor last_hidden_states(const std::vector<TokenIds>& prompts);
    void choose(const Tensor& hidden);
    TokenIds read_tokens();

    const LanguageModel& model_;
    TensorVersions versions_;
    bool was_training_;
    std::optional<DType> cache_dtype_;
    AttentionCache cache_;
    /// The tokens whose keys the cache holds, and the one after them.
    std::vector<TokenIds> cached_;
    TokenIds next_;
    std::int64_t reused_ = 0;

    /// What the step reads and writes: `next_`, the sizes of `cached_`, and which tokens have occurred.
    Tensor tokens_;
    Tensor lengths_;
    Tensor seen_;
    Sampling sampling_;
    Generator generator_;
    std::optional<Traced<void>> step_;
};

}  // namespace tenon::language
