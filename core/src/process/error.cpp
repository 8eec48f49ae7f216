#include <tenon/core/error.hpp>

#include <charconv>

namespace tenon {

Error::~Error() = default;
OutOfMemory::~OutOfMemory() = default;

void Error::attribute_to(std::string_view op) {
    const std::string prefix = std::string(op) + ": ";
    message_.replace(place_size_, prefix_size_, prefix);
    prefix_size_ = prefix.size();
}

void Error::locate_in(std::string_view layer) {
    if (is_located() || layer.empty()) return;
    message_.insert(0, std::string(layer) + ": ");
    place_size_ = layer.size() + 2;
}

std::string format_number(double value) {
    char text[32];
    return {text, std::to_chars(text, text + sizeof text, value).ptr};
}

}  // namespace tenon
