// A `tokenizer.json`, with its stages joined.
#pragma once

#include <mutex>
#include <unordered_set>

#include "added_tokens.hpp"
#include "models/model.hpp"
#include "stages/decoder.hpp"
#include "stages/normalizer.hpp"
#include "stages/post_processor.hpp"
#include "stages/pre_tokenizer.hpp"
#include "word_cache.hpp"

namespace tenon::text {

/// Throws unless `text` is UTF-8, and within the limit.
void require_encodable(std::string_view text);

struct Pipeline {
    explicit Pipeline(const Json& json);

    /// Appends the ids of text that `require_encodable` accepts, without the post-processor's.
    void encode(const Piece& piece, bool splits_special_tokens, TokenIds& ids) const;

    std::optional<Id> id_of_token(const std::string& token) const;
    const std::string* token_of_id(std::int64_t id) const;

    Normalizer normalizer;
    PreTokenizer pre_tokenizer;
    PostProcessor post_processor;
    std::vector<DecodingStep> decoding_steps;
    std::unique_ptr<Model> model;

    Vocabulary added;
    /// Those that are looked for before normalizing, and after it.
    AddedTokens raw_tokens;
    AddedTokens normalized_tokens;
    std::unordered_map<std::int64_t, std::string> normalized_names;
    /// All special ones, by their own names.
    AddedTokens special_tokens;
    std::unordered_set<std::int64_t> special_ids;
    Id pad_id = 0;

    /// A call takes one for itself, and puts it back.
    mutable std::vector<std::unique_ptr<WordCache>> idle_caches;
    mutable std::mutex caches_mutex;

private:
    void add_token(const Json& json);
};

}  // namespace tenon::text
