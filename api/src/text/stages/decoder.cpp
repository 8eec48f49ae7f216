#include "decoder.hpp"

#include <charconv>

#include "../pattern.hpp"
#include "components.hpp"

namespace tenon::text {
namespace {

constexpr std::size_t max_decoded_token_bytes = 1 << 16;

void replace_all(std::string& text, std::string_view from, std::string_view to) {
    for (std::size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size())
        text.replace(at, from.size(), to);
}

void join_with_spaces(std::string& token, std::size_t& count) {
    if (count++ > 0) token.insert(0, " ");
}

/// "<0x0A>" is that byte.
void restore_byte(std::string& token, std::size_t& /*progress*/) {
    if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return;
    unsigned char byte = 0;
    if (std::from_chars(&token[3], &token[5], byte, 16).ptr == &token[5]) token.assign(1, static_cast<char>(byte));
}

DecodingStep join_word_pieces(const Json& json) {
    const bool cleans = json.at("cleanup");
    return [cleans, prefix = replacement_of(json, "prefix")](std::string& token, std::size_t& count) {
        if (count++ > 0) token = token.starts_with(prefix) ? token.substr(prefix.size()) : " " + token;
        if (!cleans) return;
        constexpr std::string_view cleanups[][2] = {
            {" .", "."},   {" ?", "?"},           {" !", "!"},   {" ,", ","},     {" ' ", "'"},   {" n't", "n't"},
            {" 'm", "'m"}, {" do not", " don't"}, {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"}};
        for (const auto& [from, to] : cleanups) replace_all(token, from, to);
    };
}

/// Once tokens are fused, only the start of the whole text is stripped.
DecodingStep strip(const Json& json, bool is_fused) {
    const std::string content = character_of(json, "content");
    const std::size_t start = json.at("start"), stop = json.at("stop");
    if (is_fused && stop > 0) fail("Tenon lacks a decoder Strip with a stop, after tokens are fused");
    return [=](std::string& token, std::size_t& stripped) {
        if (!is_fused) stripped = 0;
        for (; stripped < start && token.starts_with(content); ++stripped) token.erase(0, content.size());
        if (!token.empty()) stripped = start;
        for (std::size_t count = 0; count < stop && token.ends_with(content); ++count)
            token.resize(token.size() - content.size());
    };
}

/// These read characters, and so come before any step that fuses tokens or makes bytes of them.
DecodingStep step_on_tokens(const std::string& type, const Json& json) {
    if (type == "ByteLevel") return [](std::string& token, std::size_t&) { token = spelled_bytes(token); };
    if (type == "ByteFallback") return restore_byte;
    if (type == "WordPiece") return join_word_pieces(json);
    if (type == "Replace") {
        return [pattern = Pattern::from_json(json.at("pattern")), content = replacement_of(json, "content")](
                   std::string& token, std::size_t&) { token = pattern.replace(token, content); };
    }
    if (type == "Metaspace") {
        const bool was_prepended = prepend_scheme_of(json) != Prepend::never;
        return [was_prepended, mark = character_of(json, "replacement")](std::string& token, std::size_t& count) {
            replace_all(token, mark, count++ == 0 && was_prepended ? "" : " ");
        };
    }
    fail("Tenon lacks the decoder ", type);
}

}  // namespace

std::vector<DecodingStep> decoding_steps_of(const Json& json) {
    if (json.is_null()) return {join_with_spaces};
    std::vector<DecodingStep> steps;
    bool is_fused = false;
    std::string end_of_tokens;
    for (const auto& [type, component] : components_of(json, "decoders")) {
        if (type == "Strip") {
            steps.push_back(strip(component, is_fused));
        } else if (type != "Fuse") {
            steps.push_back(step_on_tokens(type, component));
            if (!end_of_tokens.empty()) fail("Tenon lacks the decoder ", type, " after ", end_of_tokens);
        }
        is_fused |= type == "Fuse" || type == "ByteLevel";
        if (is_fused || type == "ByteFallback") end_of_tokens = type;
    }
    return steps;
}

std::string Decoding::push(std::string token) {
    for (std::size_t index = 0; index < steps_.size(); ++index) {
        steps_[index](token, progress_[index]);
        if (token.size() > max_decoded_token_bytes)
            fail("the decoder makes more than ", max_decoded_token_bytes, " bytes of one token");
    }
    bytes_ += token;
    return take_characters(bytes_, false);
}

std::string Decoding::finish() {
    return take_characters(bytes_, true);
}

}  // namespace tenon::text
