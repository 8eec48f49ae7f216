// What a tokenizer looks for in text: a string, or a regular expression.
#pragma once

#include <memory>
#include <optional>

#include "json_file.hpp"
#include "unicode.hpp"

struct pcre2_real_code_8;

namespace tenon::text {

struct Match {
    std::size_t begin;
    std::size_t end;
};

/// All text must be valid UTF-8.
class Pattern {
public:
    /// `{"String": ...}` or `{"Regex": ...}`.
    static Pattern from_json(const Json& json);

    /// In Oniguruma's syntax, which the files have. What would mean something else here is refused.
    static Pattern regex(std::string_view expression);

    std::optional<Match> find(std::string_view text, std::size_t from) const;

    /// Visits the matches from left to right, except an empty one right after another.
    template <class Visit>
    void for_each_match(std::string_view text, Visit visit) const {
        std::size_t last_end = std::string_view::npos;
        for (std::size_t from = 0; !text.empty() && from <= text.size();) {
            const std::optional<Match> match = find(text, from);
            if (!match) return;
            if (match->end != last_end) visit(*match);
            from = last_end = match->end;
            if (from == text.size()) return;
            if (match->begin == match->end) from += character_size(text[from]);
        }
    }

    std::string replace(std::string_view text, std::string_view replacement) const;

private:
    std::string literal_;
    std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace tenon::text
