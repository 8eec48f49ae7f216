// Telling the files that `load` takes by their first bytes.
#pragma once

#include <string_view>

namespace tenon::internal {

enum class WeightFormat { unknown, safetensors, zip, legacy_torch, json };

inline WeightFormat weight_format_of(std::string_view start) {
    using namespace std::string_view_literals;
    // First, since the length that it starts with may look like anything.
    if (start.size() > 8 && start.substr(4, 5) == "\0\0\0\0{"sv) return WeightFormat::safetensors;
    if (start.starts_with("PK\3\4") || start.starts_with("PK\5\6")) return WeightFormat::zip;
    // A pickle of PyTorch's magic number, which later protocols put in a frame.
    if (start.starts_with('\x80') && start.substr(0, 24).find("\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19") != start.npos)
        return WeightFormat::legacy_torch;
    const std::size_t first = start.substr(0, 4096).find_first_not_of("\xEF\xBB\xBF \t\r\n");
    const bool is_text = start.size() > 8 && start.substr(0, 8).find('\0') == start.npos;
    return is_text && first != start.npos && start[first] == '{' ? WeightFormat::json : WeightFormat::unknown;
}

}  // namespace tenon::internal
