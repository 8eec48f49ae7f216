// ZeNu's JSON form of a tensor, which tensor files and case files share, and JSON with errors that name their place.
#pragma once

#include <tenon/core/array.hpp>

#include <nlohmann/json.hpp>

namespace tenon::internal {

using Json = nlohmann::ordered_json;

/// Of one object. The JSON library's time grows with the square of their number.
inline constexpr std::size_t most_members = 10'000;

/// JSON, without the repeated keys that would hide a value, or nesting that would exhaust the stack.
Json parse_json(const std::string& text);

/// A value in a file, with its place for error messages. What asks for a type throws unless the value has it.
struct Field {
    const Json& json;
    std::string path;

    [[noreturn]] void reject(std::string_view wanted) const;

    bool has(const char* key) const { return json.contains(key) && !json[key].is_null(); }
    Field operator[](const char* key) const;
    void allow_only(std::initializer_list<std::string_view> keys) const;
    std::vector<std::pair<std::string, Field>> members() const;

    std::size_t size() const;
    Field item(std::size_t index) const { return child(json[index], std::to_string(index)); }

    std::string text() const;
    bool flag() const;
    bool is_real() const { return json.is_number() || json == "nan" || json == "inf" || json == "-inf"; }
    double real() const;
    std::int64_t integer(std::int64_t low = INT64_MIN, std::int64_t high = INT64_MAX) const;
    Shape sizes() const;
    DType dtype() const;

private:
    Field child(const Json& value, const std::string& name) const {
        return {value, path.empty() ? name : path + "/" + name};
    }
};

/// A tensor's "data", as a flat array on the CPU.
Array read_data(const Field& data, DType dtype);

/// The view of `data` that a tensor's "shape", "stride" and "ptr_offset" describe.
Array read_view(const Field& tensor, const Array& data);

/// A number, or "nan", "inf" or "-inf".
Json real_json(double value);

/// An array on the CPU, with all of its storage.
Json tensor_json(const Array& array);

/// "one of f32, f64, ...", for an error.
std::string any_dtype();

}  // namespace tenon::internal
