// Tokens that are found in the text as they are, before it is cut into words.
#pragma once

#include <bitset>
#include <functional>

#include "models/trie.hpp"
#include "models/vocabulary.hpp"
#include "pattern.hpp"

namespace tenon::text {

struct AddedToken {
    Id id;
    bool is_special;
    /// Whether it takes the white space on that side with it.
    bool strips_left;
    bool strips_right;
    /// Whether it is not found within a word.
    bool is_single_word;
};

class AddedTokens {
public:
    void add(std::string_view content, const AddedToken& token);

    /// Calls `on_text(Match)` and `on_token(Match, Id)` for the parts of `text` in order. Of the tokens for which
    /// `accepts(Match, AddedToken)`, the leftmost and then the longest is taken.
    template <class Accepts, class OnText, class OnToken>
    void split(std::string_view text, Accepts accepts, OnText on_text, OnToken on_token) const {
        std::size_t done = 0;
        for (std::size_t at = 0; !tokens_.empty() && at < text.size(); ++at) {
            if (!first_bytes_[static_cast<unsigned char>(text[at])]) continue;
            const AddedToken* token = nullptr;
            Match match{at, at};
            contents_.for_each_prefix(text.substr(at), [&](std::size_t size, std::int32_t index) {
                if (!accepts(Match{at, at + size}, tokens_[index])) return;
                token = &tokens_[index];
                match.end = at + size;
            });
            if (token == nullptr) continue;
            at = match.end - 1;
            if (token->is_single_word && touches_word(text, match)) continue;
            const Match taken = with_spaces(text, match, *token, done);
            if (taken.begin > done) on_text(Match{done, taken.begin});
            on_token(match, token->id);
            done = taken.end;
        }
        if (text.size() > done) on_text(Match{done, text.size()});
    }

private:
    static bool touches_word(std::string_view text, Match match);
    static Match with_spaces(std::string_view text, Match match, const AddedToken& token, std::size_t done);

    std::vector<AddedToken> tokens_;
    Trie contents_;
    std::bitset<256> first_bytes_;
};

}  // namespace tenon::text
