#include "normalizer.hpp"

#include "../pattern.hpp"
#include "components.hpp"

namespace tenon::text {
namespace {

/// How many times its size a text may reach. NFKC comes to 11.
constexpr std::size_t max_growth = 64;

/// `write(character, result)` appends what takes a character's place.
template <class Write>
Rewriting for_each_character(Write write) {
    return [write](std::string_view text) {
        std::string result;
        result.reserve(text.size());
        for (std::size_t at = 0; at < text.size();) write(next_character(text, at), result);
        return result;
    };
}

Rewriting without(bool (*is_dropped)(char32_t)) {
    return for_each_character([is_dropped](char32_t character, std::string& result) {
        if (character < 0x80 || !is_dropped(character)) append_character(result, character);
    });
}

Rewriting in_form(NormalForm form) {
    return [form](std::string_view text) { return to_normal_form(text, form); };
}

void write_clean(char32_t character, std::string& result) {
    const bool is_layout = character == '\t' || character == '\n' || character == '\r';
    if (!is_layout && (character == 0xFFFD || is_invisible(character))) return;
    append_character(result, is_space(character) ? ' ' : character);
}

constexpr char32_t chinese_ranges[][2] = {{0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},  {0x20000, 0x2A6DF},
                                          {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF}, {0x2F800, 0x2FA1F}};

void write_chinese_apart(char32_t character, std::string& result) {
    if (!is_within(chinese_ranges, character)) return append_character(result, character);
    result += ' ';
    append_character(result, character);
    result += ' ';
}

void add_bert_steps(const Json& json, std::vector<Rewriting>& steps) {
    const bool lowers = json.at("lowercase");
    const Json& strips = member_or_null(json, "strip_accents");
    if (json.at("clean_text")) steps.push_back(for_each_character(write_clean));
    if (json.at("handle_chinese_chars")) steps.push_back(for_each_character(write_chinese_apart));
    if (strips.is_null() ? lowers : strips.get<bool>()) {
        steps.push_back(in_form(NormalForm::nfd));
        steps.push_back(without(is_nonspacing_mark));
    }
    if (lowers) steps.emplace_back(to_lowercase);
}

Rewriting rewriting_of(const std::string& type, const Json& json) {
    if (type == "NFC") return in_form(NormalForm::nfc);
    if (type == "NFD") return in_form(NormalForm::nfd);
    if (type == "NFKC") return in_form(NormalForm::nfkc);
    if (type == "NFKD") return in_form(NormalForm::nfkd);
    if (type == "Lowercase") return to_lowercase;
    if (type == "StripAccents") return without(is_mark);
    if (type == "Precompiled") return precompiled_rewriting(json.at("precompiled_charsmap").get<std::string>());
    if (type == "Prepend") {
        return [prefix = replacement_of(json, "prepend")](std::string_view text) {
            return text.empty() ? "" : text_of(prefix, text);
        };
    }
    if (type == "Replace") {
        return [pattern = Pattern::from_json(json.at("pattern")), content = replacement_of(json, "content")](
                   std::string_view text) { return pattern.replace(text, content); };
    }
    if (type == "Strip") {
        const bool left = json.at("strip_left"), right = json.at("strip_right");
        return [=](std::string_view text) {
            if (left) text.remove_prefix(skip_spaces(text, 0));
            return std::string(right ? text.substr(0, skip_spaces_back(text, text.size())) : text);
        };
    }
    fail("Tenon lacks the normalizer ", type);
}

}  // namespace

Normalizer::Normalizer(const Json& json) {
    for (const auto& [type, component] : components_of(json, "normalizers")) {
        if (type == "BertNormalizer") {
            add_bert_steps(component, steps_);
        } else {
            steps_.push_back(rewriting_of(type, component));
        }
    }
}

std::string_view Normalizer::operator()(std::string_view text, std::string& storage) const {
    const std::size_t limit = max_growth * (text.size() + 1);
    for (const Rewriting& step : steps_) {
        text = storage = step(text);
        if (text.size() > limit) fail("the normalizer makes the text more than ", max_growth, " times as long");
    }
    return text;
}

}  // namespace tenon::text
