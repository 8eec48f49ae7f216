// What the stages of a `tokenizer.json` have in common.
#pragma once

#include "../json_file.hpp"

namespace tenon::text {

/// The most bytes that a stage may put in the place of one character or match.
constexpr std::size_t max_replacement_bytes = 64;

struct Component {
    std::string type;
    const Json& json;
};

/// The components of a stage in order: none for null, and for a Sequence those that it lists under `key`.
std::vector<Component> components_of(const Json& stage, const char* key);

/// A string of at most `max_replacement_bytes`.
std::string replacement_of(const Json& component, const char* key);

/// A string of one character.
std::string character_of(const Json& component, const char* key);

/// Before which pieces of a text a Metaspace puts its mark.
enum class Prepend { always, first, never };

Prepend prepend_scheme_of(const Json& metaspace);

}  // namespace tenon::text
