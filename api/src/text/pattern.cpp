#include "pattern.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

namespace tenon::text {
namespace {

constexpr std::size_t max_pattern_bytes = 1 << 16;

/// The steps that one search may take, besides a few for each byte.
constexpr std::size_t spare_steps = 1'000'000;

std::string message_of(int code) {
    PCRE2_UCHAR message[200] = {};
    pcre2_get_error_message(code, message, std::size(message));
    return reinterpret_cast<const char*>(message);
}

std::string translate_escape(char letter, bool is_in_class) {
    const std::string word = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc})";
    if (letter == 's') return R"(\p{White_Space})";  // PCRE2's \s takes U+180E too
    if (letter == 'S') return R"(\P{White_Space})";
    if (letter == 'w') return is_in_class ? word : "[" + word + "]";
    if (letter == 'W' && !is_in_class) return "[^" + word + "]";
    if (letter == 'v') return R"(\x0B)";
    if (std::string_view("bBhHWQK").find(letter) != std::string_view::npos)
        fail("Tenon lacks \\", std::string(1, letter), " in regular expressions");
    return {'\\', letter};
}

/// From Oniguruma's syntax to PCRE2's, which has no classes within classes.
std::string translate(std::string_view expression) {
    std::string result;
    int depth = 0;
    for (std::size_t at = 0; at < expression.size(); ++at) {
        const std::string_view rest = expression.substr(at);
        if (rest[0] == '\\' && rest.size() > 1) {
            result += translate_escape(expression[++at], depth > 0);
            continue;
        }
        for (const std::string_view construct : {"&&", "[^", "[:"}) {
            if (depth > 0 && rest.starts_with(construct))
                fail("Tenon lacks ", construct, " within a class of a regular expression");
        }
        if (rest[0] == '[' && ++depth > 1) continue;
        if (rest[0] == ']' && depth > 0 && --depth > 0) continue;
        result += rest[0];
    }
    return result;
}

/// What a search writes to.
struct Scratch {
    std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> data{pcre2_match_data_create(1, nullptr),
                                                                        pcre2_match_data_free};
    std::unique_ptr<pcre2_match_context, void (*)(pcre2_match_context*)> context{pcre2_match_context_create(nullptr),
                                                                                 pcre2_match_context_free};
};

}  // namespace

Pattern Pattern::from_json(const Json& json) {
    if (json.contains("Regex")) return regex(json.at("Regex").get<std::string>());
    Pattern pattern;
    pattern.literal_ = json.at("String");
    return pattern;
}

Pattern Pattern::regex(std::string_view expression) {
    if (expression.size() > max_pattern_bytes) fail("a regular expression has more than ", max_pattern_bytes, " bytes");
    const std::string translated = translate(expression);
    int error = 0;
    PCRE2_SIZE offset = 0;
    constexpr std::uint32_t options = PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C;
    Pattern pattern;
    pattern.code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(translated.c_str()), translated.size(), options,
                                      &error, &offset, nullptr),
                        pcre2_code_free);
    if (!pattern.code_) fail("cannot use the regular expression ", expression, ": ", message_of(error));
    pcre2_jit_compile(pattern.code_.get(), PCRE2_JIT_COMPLETE);  // where it cannot, matching interprets
    return pattern;
}

std::optional<Match> Pattern::find(std::string_view text, std::size_t from) const {
    if (!code_) {
        const std::size_t begin = text.find(literal_, from);
        return begin == std::string_view::npos ? std::nullopt : std::optional(Match{begin, begin + literal_.size()});
    }
    thread_local const Scratch scratch;
    pcre2_set_match_limit(scratch.context.get(), std::min<std::size_t>(spare_steps + 4 * text.size(), UINT32_MAX));
    const int status = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                                   PCRE2_NO_UTF_CHECK, scratch.data.get(), scratch.context.get());
    if (status == PCRE2_ERROR_NOMATCH) return {};
    if (status < 0) fail("the tokenizer's regular expression fails on this text: ", message_of(status));
    const PCRE2_SIZE* offsets = pcre2_get_ovector_pointer(scratch.data.get());
    return Match{offsets[0], offsets[1]};
}

std::string Pattern::replace(std::string_view text, std::string_view replacement) const {
    std::string result;
    result.reserve(text.size());
    std::size_t done = 0;
    for_each_match(text, [&](Match match) {
        result.append(text, done, match.begin - done).append(replacement);
        done = match.end;
    });
    result.append(text, done);
    return result;
}

}  // namespace tenon::text
