// SentencePiece's normalization: the size of a double-array trie, the trie, and the strings that its leaves point to.
#include <utf8proc.h>

#include <cstring>

#include "../unicode.hpp"
#include "components.hpp"
#include "normalizer.hpp"

namespace tenon::text {
namespace {

std::string from_base64(std::string_view text) {
    constexpr std::string_view digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    std::string bytes;
    std::uint32_t bits = 0;
    int count = 0;
    for (const char digit : text.substr(0, text.find('='))) {
        const std::size_t value = digits.find(digit);
        if (value == std::string_view::npos) fail("precompiled_charsmap is not base64");
        bits = bits << 6 | value;
        count += 6;
        if (count < 8) continue;
        count -= 8;
        bytes += static_cast<char>(bits >> count);
    }
    return bytes;
}

/// Where the cluster of characters that starts at `at`, which a reader sees as one, ends.
std::size_t grapheme_end(std::string_view text, std::size_t at) {
    if (is_ascii(text[at]) && text[at] != '\r' && (at + 1 == text.size() || is_ascii(text[at + 1]))) return at + 1;
    utf8proc_int32_t state = 0;
    auto previous = static_cast<utf8proc_int32_t>(next_character(text, at));
    for (std::size_t next = at; at < text.size(); at = next) {
        const auto character = static_cast<utf8proc_int32_t>(next_character(text, next));
        if (utf8proc_grapheme_break_stateful(previous, character, &state)) break;
        previous = character;
    }
    return at;
}

class CharacterMap {
public:
    explicit CharacterMap(const std::string& bytes) {
        std::uint32_t size = 0;
        if (bytes.size() >= sizeof size) std::memcpy(&size, bytes.data(), sizeof size);
        if (size < sizeof size || size > bytes.size() - sizeof size) fail("precompiled_charsmap is cut short");
        units_.resize(size / sizeof size);
        std::memcpy(units_.data(), bytes.data() + sizeof size, units_.size() * sizeof size);
        strings_ = bytes.substr(sizeof size + size);
        named("precompiled_charsmap", [&] { require_utf8(strings_); });
    }

    /// As the `tokenizers` package has it: a short cluster is replaced whole by the first entry that it starts with.
    std::string operator()(std::string_view text) const {
        constexpr std::size_t max_cluster_bytes = 5;
        std::string result;
        result.reserve(text.size());
        for (std::size_t at = 0; at < text.size();) {
            const std::size_t end = grapheme_end(text, at);
            bool is_short = end - at <= max_cluster_bytes;
            for (std::size_t size = 0; at < end; at += size, is_short = false) {
                size = character_size(text[at]);
                const char* replacement = find(text.substr(at, is_short ? end - at : size));
                if (replacement != nullptr && is_short) size = end - at;
                result += replacement != nullptr ? replacement : text.substr(at, size);
            }
        }
        return result;
    }

private:
    std::uint32_t unit_at(std::size_t index) const { return index < units_.size() ? units_[index] : 0; }

    static std::size_t offset_of(std::uint32_t unit) { return std::size_t{unit >> 10} << ((unit & 0x200) >> 6); }

    /// The replacement for the shortest start of `key` that has one, or null.
    const char* find(std::string_view key) const {
        std::size_t node = offset_of(units_[0]);
        for (const unsigned char byte : key) {
            const std::uint32_t unit = unit_at(node ^= byte);
            if (byte == 0 || (unit & 0x800000FF) != byte) break;
            node ^= offset_of(unit);
            if ((unit & 0x100) == 0) continue;
            const std::size_t start = unit_at(node) & 0x7FFFFFFF;
            if (start >= strings_.size() || continues_character(strings_[start]) ||
                strnlen(&strings_[start], max_replacement_bytes + 1) > max_replacement_bytes)
                fail("the tokenizer's precompiled_charsmap is damaged");
            return &strings_[start];
        }
        return nullptr;
    }

    std::vector<std::uint32_t> units_;
    std::string strings_;
};

}  // namespace

Rewriting precompiled_rewriting(std::string_view encoded) {
    return CharacterMap(from_base64(encoded));
}

}  // namespace tenon::text
