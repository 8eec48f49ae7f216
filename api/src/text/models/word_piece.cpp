// WordPiece takes the longest token again and again. A word that it cannot finish is unknown as a whole.
#include "../unicode.hpp"
#include "model.hpp"
#include "trie.hpp"

namespace tenon::text {
namespace {

class WordPiece : public Model {
public:
    explicit WordPiece(const Json& json) : max_characters_(json.at("max_input_chars_per_word")) {
        read_vocabulary(json);
        const std::string prefix = json.at("continuing_subword_prefix");
        for (const auto& [token, id] : vocabulary.ids()) {
            starts_.set(token, id);
            if (token.starts_with(prefix)) continuations_.set(token.substr(prefix.size()), id);
        }
    }

    void encode(std::string_view word, TokenIds& ids) const override {
        const std::size_t first = ids.size();
        if (word.size() - std::ranges::count_if(word, continues_character) <= max_characters_ && append(word, ids))
            return;
        ids.resize(first);
        ids.push_back(require_unknown());
    }

private:
    bool append(std::string_view word, TokenIds& ids) const {
        for (const Trie* tokens = &starts_; !word.empty(); tokens = &continuations_) {
            std::pair<std::size_t, Id> longest;
            tokens->for_each_prefix(word, [&](std::size_t size, Id id) { longest = {size, id}; });
            if (longest.first == 0) return false;
            ids.push_back(longest.second);
            word.remove_prefix(longest.first);
        }
        return true;
    }

    std::size_t max_characters_;
    Trie starts_;
    Trie continuations_;
};

}  // namespace

std::unique_ptr<Model> word_piece_model(const Json& json) {
    return std::make_unique<WordPiece>(json);
}

}  // namespace tenon::text
