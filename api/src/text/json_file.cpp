#include "json_file.hpp"

#include "data/files/input_file.hpp"

namespace tenon::text {
namespace {

constexpr std::size_t max_file_bytes = 128 << 20;
constexpr int max_depth = 64;

void check_depth(std::string_view text) {
    int depth = 0;
    bool is_quoted = false;
    for (std::size_t at = 0; at < text.size(); ++at) {
        const char letter = text[at];
        if (letter == '\\') ++at;
        if (letter == '"') is_quoted = !is_quoted;
        if (is_quoted) continue;
        if (letter == ']' || letter == '}') --depth;
        if ((letter == '[' || letter == '{') && ++depth > max_depth) fail("it nests more than ", max_depth, " deep");
    }
}

}  // namespace

Json parse_json(std::string_view text) {
    if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) fail("it is UTF-16: save it as UTF-8");
    if (text.starts_with("version https://git-lfs")) fail("it is a pointer of Git LFS, and not the file itself");
    check_depth(text);
    return Json::parse(text);
}

Json read_json_file(const std::string& path) {
    return parse_json(internal::InputFile(path).read_rest(max_file_bytes));
}

std::string reason_of(const Json::exception& error) {
    constexpr std::size_t max_length = 300;
    const std::string_view message = error.what();
    return std::string(message.substr(message.find(' ') + 1, max_length));
}

const Json& member_or_null(const Json& object, const char* key) {
    static const Json null;
    const auto found = object.find(key);
    return found == object.end() ? null : *found;
}

}  // namespace tenon::text
