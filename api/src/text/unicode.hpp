// Characters of UTF-8 text, and their classes.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace tenon::text {

inline bool is_ascii(char byte) {
    return static_cast<unsigned char>(byte) < 0x80;
}

inline bool continues_character(char byte) {
    return (byte & 0xC0) == 0x80;
}

/// The size of the character that starts with this byte.
inline std::size_t character_size(char first) {
    const auto byte = static_cast<unsigned char>(first);
    return byte < 0x80 ? 1 : byte < 0xE0 ? 2 : byte < 0xF0 ? 3 : 4;
}

/// Reads the character at `at` of valid text, and steps past it.
inline char32_t next_character(std::string_view text, std::size_t& at) {
    const std::size_t size = character_size(text[at]);
    if (size == 1) return static_cast<char32_t>(text[at++]);
    char32_t character = text[at++] & (0x7F >> size);
    for (std::size_t count = 1; count < size; ++count) character = character << 6 | (text[at++] & 0x3F);
    return character;
}

/// Steps back over the character that ends at `at`, and returns it.
char32_t previous_character(std::string_view text, std::size_t& at);

void append_wide_character(std::string& text, char32_t character);

inline void append_character(std::string& text, char32_t character) {
    if (character >= 0x80) return append_wide_character(text, character);
    text += static_cast<char>(character);
}

/// Throws unless all of `text` is UTF-8.
void require_utf8(std::string_view text);

/// Moves bytes to the result, with U+FFFD for those that make no character. Unless `is_last`, the start of a character
/// at the end stays.
std::string take_characters(std::string& bytes, bool is_last);

/// `ranges` are in order, and each holds its first and its last character.
inline bool is_within(std::span<const char32_t[2]> ranges, char32_t character) {
    for (const auto& [first, last] : ranges) {
        if (character <= last) return character >= first;
    }
    return false;
}

/// Unicode's White_Space.
inline bool is_space(char32_t character) {
    if (character < 0x80) return character == ' ' || (character >= '\t' && character <= '\r');
    return std::u32string_view(U"\x85\xA0\x1680\x2028\x2029\x202F\x205F\x3000").find(character) != std::string::npos ||
           (character >= 0x2000 && character <= 0x200A);
}

/// Where the white space that starts at `at` ends, and where the one that ends at `at` starts.
std::size_t skip_spaces(std::string_view text, std::size_t at);
std::size_t skip_spaces_back(std::string_view text, std::size_t at);

bool is_number(char32_t character);
/// With ASCII's symbols.
bool is_punctuation(char32_t character);
/// Control, format and private characters.
bool is_invisible(char32_t character);
bool is_mark(char32_t character);
bool is_nonspacing_mark(char32_t character);

enum class NormalForm { nfc, nfd, nfkc, nfkd };

std::string to_normal_form(std::string_view text, NormalForm form);

/// Character by character, so that a final sigma gets no form of its own.
std::string to_lowercase(std::string_view text);

/// Byte-level vocabularies spell each byte as a printable character.
void spell_bytes(std::string_view bytes, std::string& spelled);

/// The reverse. A token with any other character stands for itself.
std::string spelled_bytes(std::string_view token);

}  // namespace tenon::text
