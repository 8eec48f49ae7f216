#include "encoding.hpp"

#include <tenon/core/error.hpp>

#include <iconv.h>
#include <uchardet/uchardet.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <memory>

#include "io/system_library.hpp"

#define UCHARDET(function) TENON_SYSTEM_FUNCTION(TENON_UCHARDET_SONAME, function)

namespace tenon::internal::csv {
namespace {

/// What uchardet is shown: the first cells that are not plain ASCII, as it is slow. They come six times over, as it
/// trusts UTF-8 only from the sixth such letter on, and a table often has one.
std::string excerpt_of(std::string_view text) {
    constexpr std::size_t enough = 1 << 14;
    constexpr std::string_view cell_ends = "\r\n,;\t";
    std::string cells;
    while (cells.size() < enough) {
        const std::size_t at = std::ranges::find_if(text, [](char each) { return (each & 0x80) != 0; }) - text.begin();
        if (at == text.size()) break;
        const std::size_t start = text.find_last_of(cell_ends, at) + 1;
        const std::size_t stop = std::min(text.find_first_of(cell_ends, at), text.size());
        cells.append(text.substr(start, stop - start)) += '\n';
        text.remove_prefix(stop);
    }
    return cells.size() > 16 * enough ? cells : text_of(cells, cells, cells, cells, cells, cells);
}

std::string detect_encoding(std::string_view text) {
    const std::string excerpt = excerpt_of(text);
    if (excerpt.empty()) return "ASCII";
    const std::unique_ptr<uchardet, void (*)(uchardet_t)> detector(UCHARDET(uchardet_new)(), UCHARDET(uchardet_delete));
    UCHARDET(uchardet_handle_data)(detector.get(), excerpt.data(), excerpt.size());
    UCHARDET(uchardet_data_end)(detector.get());
    return UCHARDET(uchardet_get_charset)(detector.get());
}

std::string to_utf8(std::string& bytes, const std::string& encoding) {
    const iconv_t opened = iconv_open("UTF-8", encoding.c_str());
    if (opened == reinterpret_cast<iconv_t>(-1))
        fail("this system cannot read ", encoding, "; set encoding to a name that `iconv -l` lists");
    const std::unique_ptr<void, int (*)(iconv_t)> converter(opened, iconv_close);
    std::string text;
    text.reserve(bytes.size());
    char* next = bytes.data();
    // A call without input ends the text: some converters hold a letter back, in case an accent follows.
    std::size_t left = bytes.size();
    for (bool is_last = false; !is_last;) {
        char buffer[1 << 16];
        char* end = buffer;
        std::size_t room = sizeof buffer;
        is_last = left == 0;
        if (iconv(opened, is_last ? nullptr : &next, &left, &end, &room) == SIZE_MAX && errno != E2BIG)
            fail("byte ", next - bytes.data(), " is not valid ", encoding, "; set encoding if the file has another");
        text.append(buffer, end);
    }
    return text;
}

}  // namespace

std::string decode_text(std::string bytes, std::string encoding) {
    if (bytes.starts_with("PK\3\4") || bytes.starts_with("\xD0\xCF\x11\xE0"))
        fail("it is a spreadsheet or a zip archive, not text; export or unpack it first");
    if (encoding.empty()) encoding = detect_encoding(bytes);
    if (encoding.empty()) fail("its encoding cannot be told; set encoding, such as to \"UTF-8\"");
    std::string text = encoding == "ASCII" ? std::move(bytes) : to_utf8(bytes, encoding);
    if (const std::size_t at = text.find('\0'); at != std::string::npos)
        fail("it is not text: byte ", at, " is zero. For UTF-16 without a byte-order mark, set encoding");
    if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
    return text;
}

}  // namespace tenon::internal::csv
