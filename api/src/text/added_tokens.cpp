#include "added_tokens.hpp"

namespace tenon::text {

void AddedTokens::add(std::string_view content, const AddedToken& token) {
    if (content.empty()) return;
    contents_.set(content, static_cast<std::int32_t>(tokens_.size()));
    tokens_.push_back(token);
    first_bytes_[static_cast<unsigned char>(content[0])] = true;
}

bool AddedTokens::touches_word(std::string_view text, Match match) {
    static const Pattern word = Pattern::regex(R"([\w\x{200C}\x{200D}])");
    std::size_t before = match.begin;
    if (before > 0) previous_character(text, before);
    const std::size_t after = match.end < text.size() ? character_size(text[match.end]) : 0;
    return word.find(text.substr(before, match.begin - before), 0) || word.find(text.substr(match.end, after), 0);
}

Match AddedTokens::with_spaces(std::string_view text, Match match, const AddedToken& token, std::size_t done) {
    if (token.strips_left && match.begin > done)
        match.begin = done + skip_spaces_back(text.substr(done), match.begin - done);
    if (token.strips_right) match.end = skip_spaces(text, std::max(match.end, done));
    return match;
}

}  // namespace tenon::text
