#pragma once

#include <string>
#include <string_view>

namespace tenon::internal {

/// With its ASCII letters in lower case, whatever the locale.
inline std::string folded(std::string_view name) {
    std::string result(name);
    for (char& letter : result) {
        if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
    }
    return result;
}

}  // namespace tenon::internal
