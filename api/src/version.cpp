#include <tenon/core/error.hpp>
#include <tenon/version.hpp>

namespace tenon {

std::string_view version() {
    static const auto* const text =
        new std::string(text_of(TENON_VERSION_MAJOR, ".", TENON_VERSION_MINOR, ".", TENON_VERSION_PATCH));
    return *text;
}

}  // namespace tenon
