// The JSON files of a model's folder.
#pragma once

#include <tenon/core/error.hpp>

#include <nlohmann/json.hpp>

namespace tenon::text {

using Json = nlohmann::json;

/// Refuses text that nests too deeply for code that recurses.
Json parse_json(std::string_view text);

/// The error does not name the file: `with_json_file` does.
Json read_json_file(const std::string& path);

/// A library's message without its code, such as "key 'vocab' not found".
std::string reason_of(const Json::exception& error);

/// Calls `body`, and makes a missing key or a wrong type an Error that names `place`.
template <class Body>
decltype(auto) reading_json(std::string_view place, Body&& body) {
    return named(place, [&]() -> decltype(auto) {
        try {
            return body();
        } catch (const Json::exception& error) {
            fail(reason_of(error));
        }
    });
}

/// Gives `body` the file's content. Any error names the file.
template <class Body>
auto with_json_file(const std::string& path, Body&& body) {
    return reading_json(path, [&] { return body(read_json_file(path)); });
}

/// Null if `object` has no such key.
const Json& member_or_null(const Json& object, const char* key);

}  // namespace tenon::text
