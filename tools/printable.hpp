#pragma once

#include <string>
#include <string_view>

namespace tenon::tools {

/// Control characters as `\x0a`, since text from a file must not break the line, or steer the terminal.
inline std::string printable(std::string_view text) {
    constexpr std::string_view digits = "0123456789abcdef";
    std::string line;
    for (const unsigned char letter : text) {
        if (letter >= ' ' && letter != 0x7f) {
            line += static_cast<char>(letter);
        } else {
            line += {'\\', 'x', digits[letter / 16], digits[letter % 16]};
        }
    }
    return line;
}

}  // namespace tenon::tools
