// The last stage, which puts special tokens around one text or two.
#pragma once

#include <tenon/text/tokenizer.hpp>

#include "../json_file.hpp"

namespace tenon::text {

struct Row {
    TokenIds ids;
    TokenIds type_ids;
};

class PostProcessor {
public:
    explicit PostProcessor(const Json& json);

    /// Joins one text or two, after shortening them so that the row has at most `max_length` ids.
    Row operator()(std::span<TokenIds> texts, bool adds_special_tokens, std::optional<std::int64_t> max_length) const;

private:
    /// The place of a text, or else special tokens.
    struct Slot {
        std::optional<std::size_t> text = {};
        TokenIds ids = {};
        std::int64_t type_id = 0;
    };
    using Template = std::vector<Slot>;

    static Template template_of(const Json& slots, const Json& special_tokens, std::size_t text_count);

    Template single_ = {{.text = 0}};
    Template pair_ = {{.text = 0}, {.text = 1, .type_id = 1}};
};

}  // namespace tenon::text
