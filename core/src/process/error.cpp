#include <tenon/core/error.hpp>

#include <charconv>

namespace tenon {

Error::~Error() = default;
OutOfMemory::~OutOfMemory() = default;

void Error::attribute_to(std::string_view op) {
    const std::string prefix = std::string(op) + ": ";
    message_.replace(0, prefix_size_, prefix);
    prefix_size_ = prefix.size();
}

std::string format_number(double value) {
    char text[32];
    return {text, std::to_chars(text, text + sizeof text, value).ptr};
}

}  // namespace tenon
