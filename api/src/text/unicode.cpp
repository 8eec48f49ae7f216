#include "unicode.hpp"

#include <tenon/core/error.hpp>

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

namespace tenon::text {
namespace {

using Characters = std::vector<utf8proc_int32_t>;

bool has_category(char32_t character, utf8proc_category_t first, utf8proc_category_t last) {
    const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(character));
    return category >= first && category <= last;
}

/// The `tokenizers` package takes punctuation, format characters and nonspacing marks from Unicode 8. These ranges hold
/// all that have been added up to Unicode 15, and none that it knows.
constexpr char32_t later_ranges[][2] = {
    {0x61D, 0x61D},     {0x7FD, 0x7FD},     {0x890, 0x8E2},     {0x9FD, 0x9FE},     {0xA76, 0xA76},
    {0xAFA, 0xAFF},     {0xB55, 0xB55},     {0xC04, 0xC3C},     {0xC77, 0xC77},     {0xC84, 0xC84},
    {0xD00, 0xD00},     {0xD3B, 0xD3C},     {0xD81, 0xD81},     {0xEBA, 0xEBA},     {0xECE, 0xECE},
    {0x180F, 0x1886},   {0x1ABF, 0x1ACE},   {0x1B7D, 0x1B7E},   {0x1DF6, 0x1DFB},   {0x2E43, 0x2E5D},
    {0xA82C, 0xA82C},   {0xA8C5, 0xA8C5},   {0xA8FF, 0xA8FF},   {0xA9BD, 0xA9BD},   {0x10D24, 0x10F89},
    {0x11070, 0x11074}, {0x110C2, 0x110CD}, {0x111CF, 0x111CF}, {0x1123E, 0x11241}, {0x1133B, 0x1133B},
    {0x11438, 0x1145E}, {0x11660, 0x1166C}, {0x116B9, 0x116B9}, {0x1182F, 0x11FFF}, {0x12FF1, 0x13455},
    {0x16E97, 0x16F4F}, {0x16FE2, 0x16FE4}, {0x1CF00, 0x1CF46}, {0x1E000, 0x1E4EF}, {0x1E944, 0x1E95F}};

bool had_category(char32_t character, utf8proc_category_t first, utf8proc_category_t last) {
    const auto is_among = [&](utf8proc_category_t category) { return category >= first && category <= last; };
    if (character == 0x166D || character == 0x111C9) return is_among(UTF8PROC_CATEGORY_PO);
    if (character == 0x1734) return is_among(UTF8PROC_CATEGORY_MN);
    return has_category(character, first, last) && !is_within(later_ranges, character);
}

/// How many bytes at the start of `bytes` are a character, or could begin one.
std::size_t valid_prefix(std::string_view bytes) {
    const auto first = static_cast<unsigned char>(bytes[0]);
    if (first < 0x80) return 1;
    if (first < 0xC2 || first > 0xF4) return 0;
    if (bytes.size() > 1) {  // Overlong forms, surrogates and what lies past U+10FFFF show in the second byte.
        const auto second = static_cast<unsigned char>(bytes[1]);
        if ((first == 0xE0 && second < 0xA0) || (first == 0xED && second > 0x9F) || (first == 0xF0 && second < 0x90) ||
            (first == 0xF4 && second > 0x8F))
            return 1;
    }
    const std::size_t limit = std::min(bytes.size(), character_size(bytes[0]));
    std::size_t size = 1;
    while (size < limit && continues_character(bytes[size])) ++size;
    return size;
}

int combining_class(utf8proc_int32_t character) {
    return utf8proc_get_property(character)->combining_class;
}

/// utf8proc's own ordering of marks takes time quadratic in their number.
void decompose(std::string_view text, bool is_compatible, Characters& characters) {
    const auto options = static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (is_compatible ? UTF8PROC_COMPAT : 0));
    characters.clear();
    for (std::size_t at = 0; at < text.size();) {
        utf8proc_int32_t parts[32];
        const auto character = static_cast<utf8proc_int32_t>(next_character(text, at));
        const auto count = utf8proc_decompose_char(character, parts, std::size(parts), options, nullptr);
        characters.insert(characters.end(), parts, parts + count);
    }
    for (auto first = characters.begin(); first != characters.end();) {
        first = std::find_if(first, characters.end(), combining_class);
        const auto last = std::find_if_not(first, characters.end(), combining_class);
        if (last - first > 1) std::ranges::stable_sort(first, last, {}, combining_class);
        first = last;
    }
}

constexpr std::array<char32_t, 256> byte_spellings = [] {
    std::array<char32_t, 256> spellings{};
    char32_t spare = 256;
    for (char32_t byte = 0; byte < 256; ++byte)
        spellings[byte] = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD) ? byte : spare++;
    return spellings;
}();

}  // namespace

char32_t previous_character(std::string_view text, std::size_t& at) {
    do --at;
    while (continues_character(text[at]));
    std::size_t start = at;
    return next_character(text, start);
}

void append_wide_character(std::string& text, char32_t character) {
    utf8proc_uint8_t bytes[4];
    const auto size = utf8proc_encode_char(static_cast<utf8proc_int32_t>(character), bytes);
    text.append(reinterpret_cast<const char*>(bytes), size);
}

void require_utf8(std::string_view text) {
    for (std::size_t at = 0; at < text.size();) {
        const std::size_t size = character_size(text[at]);
        if (size > 1 && valid_prefix(text.substr(at)) != size) fail("the text is not UTF-8 at byte ", at);
        at += size;
    }
}

std::string take_characters(std::string& bytes, bool is_last) {
    std::string text;
    std::string_view rest = bytes;
    while (!rest.empty()) {
        const std::size_t size = valid_prefix(rest);
        const bool is_whole = size == character_size(rest[0]);
        if (!is_whole && size == rest.size() && !is_last) break;
        text += is_whole ? rest.substr(0, size) : "\uFFFD";
        rest.remove_prefix(std::max<std::size_t>(size, 1));
    }
    bytes.erase(0, bytes.size() - rest.size());
    return text;
}

std::size_t skip_spaces(std::string_view text, std::size_t at) {
    for (std::size_t next = at; at < text.size() && is_space(next_character(text, next));) at = next;
    return at;
}

std::size_t skip_spaces_back(std::string_view text, std::size_t at) {
    for (std::size_t next = at; at > 0 && is_space(previous_character(text, next));) at = next;
    return at;
}

bool is_number(char32_t character) {
    if (character < 0x80) return character >= '0' && character <= '9';
    return has_category(character, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool is_punctuation(char32_t character) {
    if (character >= 0x80) return had_category(character, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO);
    const char32_t lower = character | 0x20;
    return character > ' ' && character < 0x7F && !is_number(character) && (lower < 'a' || lower > 'z');
}

bool is_invisible(char32_t character) {
    if (character < 0x80) return character < ' ' || character == 0x7F;
    return had_category(character, UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CO);
}

bool is_mark(char32_t character) {
    return has_category(character, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME);
}

bool is_nonspacing_mark(char32_t character) {
    return had_category(character, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_MN);
}

std::string to_normal_form(std::string_view text, NormalForm form) {
    std::string result;
    result.reserve(text.size());
    Characters characters;
    for (const char* at = text.begin(); at != text.end();) {
        // ASCII is in every form already, but the marks that follow it may join its last letter.
        const char* first = std::find_if_not(at, text.end(), is_ascii);
        const char* last = std::find_if(first, text.end(), is_ascii);
        if (first != at) --first;
        result.append(at, first);
        decompose({first, last}, form == NormalForm::nfkc || form == NormalForm::nfkd, characters);
        if (form == NormalForm::nfc || form == NormalForm::nfkc) {
            const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
            characters.resize(utf8proc_normalize_utf32(characters.data(), std::ssize(characters), options));
        }
        for (const utf8proc_int32_t character : characters) append_character(result, character);
        at = last;
    }
    return result;
}

std::string to_lowercase(std::string_view text) {
    std::string result;
    result.reserve(text.size());
    for (std::size_t at = 0; at < text.size();) {
        const char32_t character = next_character(text, at);
        if (character < 0x80) {
            result += static_cast<char>(character >= 'A' && character <= 'Z' ? character | 0x20 : character);
        } else if (character == U'İ') {
            result += "i\u0307";
        } else {
            append_character(result, utf8proc_tolower(static_cast<utf8proc_int32_t>(character)));
        }
    }
    return result;
}

void spell_bytes(std::string_view bytes, std::string& spelled) {
    spelled.clear();
    for (const unsigned char byte : bytes) append_character(spelled, byte_spellings[byte]);
}

std::string spelled_bytes(std::string_view token) {
    std::string bytes;
    for (std::size_t at = 0; at < token.size();) {
        const char32_t character = next_character(token, at);
        const auto* found = std::ranges::find(byte_spellings, character);
        if (found == byte_spellings.end()) return std::string(token);
        bytes += static_cast<char>(found - byte_spellings.begin());
    }
    return bytes;
}

}  // namespace tenon::text
