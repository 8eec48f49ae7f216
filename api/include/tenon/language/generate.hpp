// Continuing text with a language model.
#pragma once

#include <tenon/language/model.hpp>
#include <tenon/text/tokenizer.hpp>

#pragma GCC visibility push(default)
namespace tenon {

/// How a token is chosen. The settings act in this order, as in `transformers`.
struct Sampling {
    /// Divides the positive logits of the tokens so far, the prompt's included, and multiplies the negative ones.
    double repetition_penalty = 1;
    /// 0 takes the likeliest token.
    double temperature = 0;
    /// Keeps this many of the likeliest; 0 keeps all.
    std::int64_t top_k = 0;
    /// Keeps the fewest whose probabilities reach this sum.
    double top_p = 1;
    /// Keeps those with at least this share of the largest probability.
    double min_p = 0;

    bool operator==(const Sampling&) const = default;
};

/// One new token, as a callback is told of it.
struct NewToken {
    /// Its prompt's place in the batch.
    std::size_t sequence;
    std::int64_t id;
    /// The text that is certain with it: whole characters, and no part of a stop string.
    std::string_view text;
};

/// Options of generation.
struct GenerateOptions {
    std::int64_t max_new_tokens = 256;
    Sampling sampling = {};
    /// Without one, the draws follow `manual_seed`.
    std::optional<std::uint64_t> seed = {};
    /// The text ends before the first of these.
    std::vector<std::string> stop = {};
    /// In place of the model's `eos_token_ids`.
    std::optional<TokenIds> stop_ids = {};
    /// It may throw, to give up.
    std::function<void(const NewToken&)> on_token = {};
};

enum class StopReason { stop_id, stop_string, max_new_tokens };

struct Generation {
    /// The new ones, with the one that stopped it.
    TokenIds ids;
    /// Without special tokens, the stop id or the stop string.
    std::string text;
    StopReason reason = StopReason::max_new_tokens;
};

/// A prompt, or a prompt with the tokens that have followed it, is longer than the model's context.
class ContextFull : public Error {
public:
    using Error::Error;
    ~ContextFull() override;
};

/// Keeps a cache and a compiled step between calls. A prompt costs only what follows its common start with the previous
/// call's tokens, so a conversation is passed whole each time. The model must outlive it, and one thread uses it.
class TextGenerator {
public:
    /// Without a tokenizer there are only ids, and no text.
    explicit TextGenerator(const LanguageModel& model, std::optional<Tokenizer> tokenizer = {});
    explicit TextGenerator(LanguageModel&& model, std::optional<Tokenizer> tokenizer = {}) = delete;
    ~TextGenerator();
    TextGenerator(TextGenerator&& other) noexcept;
    TextGenerator& operator=(TextGenerator&& other) noexcept;

    Generation generate(std::string_view prompt, const GenerateOptions& options = {});
    Generation generate(const TokenIds& prompt, const GenerateOptions& options = {});

    /// Prompts of any lengths, side by side.
    std::vector<Generation> generate_batch(const std::vector<std::string>& prompts,
                                           const GenerateOptions& options = {});
    std::vector<Generation> generate_batch(const std::vector<TokenIds>& prompts, const GenerateOptions& options = {});

    /// How many of the latest call's prompt tokens were in the cache.
    std::int64_t reused_tokens() const;

    /// The kernels of the step for one token.
    std::string plan() const;

    /// Forgets the cache and the step. A change of the model's tensors does so too, but a new hook does not.
    void reset();

private:
    class State;
    std::unique_ptr<State> state_;
};

}  // namespace tenon
#pragma GCC visibility pop
