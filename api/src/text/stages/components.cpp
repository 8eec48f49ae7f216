#include "components.hpp"

#include "../unicode.hpp"

namespace tenon::text {
namespace {

constexpr std::size_t max_components = 64;

void collect(const Json& stage, const char* key, std::vector<Component>& components) {
    if (stage.at("type") == "Sequence") {
        for (const Json& part : stage.at(key)) collect(part, key, components);
        return;
    }
    if (components.size() == max_components) fail("there are more than ", max_components, " ", key);
    components.push_back({stage.at("type"), stage});
}

}  // namespace

std::vector<Component> components_of(const Json& stage, const char* key) {
    std::vector<Component> components;
    if (!stage.is_null()) collect(stage, key, components);
    return components;
}

std::string replacement_of(const Json& component, const char* key) {
    std::string text = component.at(key);
    if (text.size() > max_replacement_bytes) fail("\"", key, "\" has more than ", max_replacement_bytes, " bytes");
    return text;
}

std::string character_of(const Json& component, const char* key) {
    std::string text = component.at(key);
    if (text.empty() || text.size() != character_size(text[0])) fail("\"", key, "\" must be one character");
    return text;
}

Prepend prepend_scheme_of(const Json& metaspace) {
    if (member_or_null(metaspace, "add_prefix_space") == false) return Prepend::never;
    const std::string scheme = metaspace.value("prepend_scheme", "always");
    if (scheme == "always") return Prepend::always;
    if (scheme == "first") return Prepend::first;
    if (scheme != "never") fail("Tenon lacks the prepend_scheme ", scheme);
    return Prepend::never;
}

}  // namespace tenon::text
