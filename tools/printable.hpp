#pragma once

#include <algorithm>
#include <string>

namespace tenon::tools {

/// Text from a file must not break the line, or steer the terminal.
inline std::string printable(std::string text) {
    std::replace_if(text.begin(), text.end(), [](unsigned char letter) { return letter < ' ' || letter == 127; }, '?');
    return text;
}

}  // namespace tenon::tools
