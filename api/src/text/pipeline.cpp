#include "pipeline.hpp"

namespace tenon::text {
namespace {

/// Places within a word have 32 bits, also after the stages have lengthened it.
constexpr std::size_t max_text_bytes = 256 << 20;
constexpr std::size_t max_word_bytes = 1 << 30;

/// One call of `Pipeline::encode`.
class Encoding {
public:
    Encoding(const Pipeline& pipeline, WordCache& cache, bool splits_special_tokens, TokenIds& ids)
        : pipeline_(pipeline), cache_(cache), splits_special_tokens_(splits_special_tokens), ids_(ids) {}

    void add_text(const Piece& text) {
        around(pipeline_.raw_tokens, text, [&](const Piece& raw) {
            std::string storage;
            // A piece is no longer the first once its first character is gone.
            const std::string_view start = raw.text.substr(0, character_size(raw.text[0]));
            const bool is_first = raw.is_first && !pipeline_.normalizer(start, storage).empty();
            around(pipeline_.normalized_tokens, {pipeline_.normalizer(raw.text, storage), is_first},
                   [&](const Piece& piece) {
                       pipeline_.pre_tokenizer(piece, [this](const Piece& word) { add_word(word.text); });
                   });
        });
    }

private:
    /// Adds the ids of `tokens`, and lets `add` handle the pieces between them.
    template <class Add>
    void around(const AddedTokens& tokens, const Piece& piece, Add add) {
        tokens.split(
            piece.text, [&](Match, const AddedToken& token) { return !(token.is_special && splits_special_tokens_); },
            [&](Match part) { add(piece.part(part.begin, part.end)); }, [&](Match, Id id) { ids_.push_back(id); });
    }

    void add_word(std::string_view word) {
        WordCache::Entry& entry = cache_.place_of(word);
        if (entry.holds(word)) {
            for (std::size_t index = 0; index < entry.count; ++index) ids_.push_back(entry.ids[index]);
            return;
        }
        std::string_view spelled = word;
        if (pipeline_.pre_tokenizer.leaves_bytes()) {
            spell_bytes(word, spelled_);
            spelled = spelled_;
        }
        if (spelled.size() > max_word_bytes) fail("a word has grown to more than ", max_word_bytes, " bytes");
        const std::size_t first = ids_.size();
        pipeline_.model->encode(spelled, ids_);
        const auto word_ids = std::span(ids_).subspan(first);
        if (std::ranges::none_of(word_ids, [&](std::int64_t id) { return is_control(id); }))
            return entry.store(word, word_ids);
        if (!splits_special_tokens_) return;
        // The model has a special token among its own, which single characters cannot make.
        ids_.resize(first);
        for (std::size_t at = 0; at < spelled.size(); at += character_size(spelled[at]))
            pipeline_.model->encode(spelled.substr(at, character_size(spelled[at])), ids_);
    }

    bool is_control(std::int64_t id) const {
        return pipeline_.special_ids.contains(id) && id != pipeline_.model->unknown;
    }

    const Pipeline& pipeline_;
    WordCache& cache_;
    bool splits_special_tokens_;
    TokenIds& ids_;
    std::string spelled_;
};

}  // namespace

void require_encodable(std::string_view text) {
    if (text.size() > max_text_bytes) fail("the text has ", text.size(), " bytes, and the limit is ", max_text_bytes);
    require_utf8(text);
}

Pipeline::Pipeline(const Json& json)
    : normalizer(member_or_null(json, "normalizer")),
      pre_tokenizer(member_or_null(json, "pre_tokenizer")),
      post_processor(member_or_null(json, "post_processor")),
      decoding_steps(decoding_steps_of(member_or_null(json, "decoder"))),
      model(model_of(json.at("model"))) {
    for (const Json& token : member_or_null(json, "added_tokens")) add_token(token);

    // Llama 2 and Mistral take a whole text as one word, which the cache could not serve.
    if (!pre_tokenizer.leaves_bytes() && model->allows_cuts_before("▁")) pre_tokenizer.cut_before("▁");

    const Json& padding = member_or_null(json, "padding");
    pad_id =
        padding.is_null() ? added.find("[PAD]").value_or(added.find("<pad>").value_or(0)) : id_of(padding.at("pad_id"));
}

void Pipeline::add_token(const Json& json) {
    const std::string content = json.at("content");
    if (content.empty()) return;
    // The `tokenizers` package numbers them anew, whatever the file says.
    const auto first_free = std::max(added.end(), static_cast<Id>(model->vocabulary.ids().size()));
    const AddedToken token{.id = id_of_token(content).value_or(first_free),
                           .is_special = json.at("special"),
                           .strips_left = json.at("lstrip"),
                           .strips_right = json.at("rstrip"),
                           .is_single_word = json.at("single_word")};
    added.add(content, token.id);
    if (json.at("normalized")) {
        std::string storage;
        normalized_tokens.add(normalized_names[token.id] = normalizer(content, storage), token);
    } else {
        raw_tokens.add(content, token);
    }
    if (!token.is_special) return;
    special_tokens.add(content, token);
    special_ids.insert(token.id);
}

void Pipeline::encode(const Piece& piece, bool splits_special_tokens, TokenIds& ids) const {
    std::unique_ptr<WordCache> cache;
    if (const std::lock_guard lock(caches_mutex); !idle_caches.empty()) {
        cache = std::move(idle_caches.back());
        idle_caches.pop_back();
    }
    if (!cache) cache = std::make_unique<WordCache>();
    Encoding(*this, *cache, splits_special_tokens, ids).add_text(piece);
    const std::lock_guard lock(caches_mutex);
    idle_caches.push_back(std::move(cache));
}

std::optional<Id> Pipeline::id_of_token(const std::string& token) const {
    const std::optional<Id> id = added.find(token);
    return id ? id : model->vocabulary.find(token);
}

const std::string* Pipeline::token_of_id(std::int64_t id) const {
    if (const auto found = normalized_names.find(id); found != normalized_names.end()) return &found->second;
    const std::string* token = added.token(id);
    return token != nullptr ? token : model->vocabulary.token(id);
}

}  // namespace tenon::text
