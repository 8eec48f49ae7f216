#include "json_form.hpp"

#include <tenon/core/error.hpp>
#include <tenon/plugin/element.hpp>

#include <cmath>
#include <set>

namespace tenon::internal {
namespace {

constexpr int deepest_nesting = 16;
constexpr int most_keys = 10 * most_members;

}  // namespace

Json parse_json(const std::string& text) {
    using Event = Json::parse_event_t;
    std::vector<std::set<std::string>> keys;
    int count = 0;
    const auto watch = [&](int depth, Event event, const Json& value) {
        if (depth > deepest_nesting) fail("its lists are nested more than ", deepest_nesting, " deep");
        if (event == Event::object_start) keys.emplace_back();
        if (event == Event::object_end) keys.pop_back();
        if (event == Event::key && !keys.back().insert(value.get<std::string>()).second)
            fail("the key ", value.dump(), " is given twice");
        if (event == Event::key && keys.back().size() > most_members)
            fail("an object has more members than the limit of ", most_members);
        if ((event == Event::key || event == Event::object_start) && ++count > most_keys)
            fail("it has more keys and objects than the limit of ", most_keys);
        return true;
    };
    try {
        return Json::parse(text, watch);
    } catch (const Json::exception& error) {
        const std::string_view message = error.what();
        const bool is_bare_word = message.find("invalid literal") != std::string_view::npos;
        fail("it is not valid JSON: ", message.substr(message.find(']') + 2, 200),
             is_bare_word ? R"(. NaN and the infinities are written as "nan", "inf" and "-inf")" : "");
    }
}

void Field::reject(std::string_view wanted) const {
    const std::string found = json.is_structured() ? text_of("an ", json.type_name()) : json.dump();
    fail(path.empty() ? "the file" : path, " must be ", wanted, ", not ", found.substr(0, 40));
}

Field Field::operator[](const char* key) const {
    if (!has(key)) fail(path.empty() ? "the file" : path, " has no \"", key, "\"");
    return child(json[key], key);
}

void Field::allow_only(std::initializer_list<std::string_view> keys) const {
    for (const auto& [key, value] : members()) {
        if (std::find(keys.begin(), keys.end(), key) == keys.end()) fail("unknown field ", value.path);
    }
}

std::vector<std::pair<std::string, Field>> Field::members() const {
    if (!json.is_object()) reject("an object");
    std::vector<std::pair<std::string, Field>> all;
    for (auto at = json.begin(); at != json.end(); ++at) all.emplace_back(at.key(), child(at.value(), at.key()));
    return all;
}

std::size_t Field::size() const {
    if (!json.is_array()) reject("a list");
    return json.size();
}

std::string Field::text() const {
    if (!json.is_string()) reject("a string");
    return json.get<std::string>();
}

bool Field::flag() const {
    if (!json.is_boolean()) reject("true or false");
    return json.get<bool>();
}

double Field::real() const {
    if (!is_real()) reject(R"(a number, "nan", "inf" or "-inf")");
    if (json.is_number()) return json.get<double>();
    return json == "nan" ? NAN : json == "inf" ? INFINITY : -INFINITY;
}

std::int64_t Field::integer(std::int64_t low, std::int64_t high) const {
    const bool fits = json.is_number_unsigned() ? json.get<std::uint64_t>() <= INT64_MAX
                      : json.is_number_integer()
                          ? true
                          : json.is_number() && std::fabs(real()) < 0x1p53 && real() == std::trunc(real());
    if (!fits || json.get<std::int64_t>() < low || json.get<std::int64_t>() > high) {
        reject(text_of("a whole number from ", low, " to ", high));
    }
    return json.get<std::int64_t>();
}

Shape Field::sizes() const {
    Shape values;
    for (std::size_t at = 0; at < size(); ++at) values.push_back(item(at).integer(0));
    return values;
}

std::string any_dtype() {
    std::string names;
    for (const DTypeTraits& each : dtype_traits) names += text_of(names.empty() ? "one of " : ", ", each.name);
    return names;
}

DType Field::dtype() const {
    if (const auto dtype = find_dtype([&](const DTypeTraits& each) { return json == each.name; })) return *dtype;
    reject(any_dtype());
}

Array read_data(const Field& data, DType dtype) {
    // Not Array::empty, which an observer would see.
    const LayoutPtr layout = Layout::contiguous(dtype, data.size());
    Array storage(std::make_shared<Storage>(Device::cpu(), layout->extent_bytes()), layout);
    for (std::int64_t at = 0; at < storage.numel(); ++at) {
        const Field element = data.item(at);
        if (is_floating(dtype)) {
            store_element(dtype, storage.own_address(), at, element.real());
        } else if (dtype == DType::boolean && element.json.is_boolean()) {
            store_element(dtype, storage.own_address(), at, element.flag());
        } else {
            store_element(dtype, storage.own_address(), at, element.integer(lowest_whole(dtype), highest_whole(dtype)));
        }
    }
    return storage;
}

Array read_view(const Field& tensor, const Array& data) {
    const DType dtype = data.dtype();
    const Shape shape = tensor["shape"].sizes();
    const std::optional<Strides> strides = tensor.has("stride") ? tensor["stride"].sizes() : std::optional<Strides>();
    const std::int64_t offset = tensor.has("ptr_offset") ? tensor["ptr_offset"].integer(0) : 0;
    try {
        const LayoutPtr layout = strides ? Layout::strided(dtype, shape, *strides) : Layout::contiguous(dtype, shape);
        const auto extent = static_cast<std::int64_t>(layout->extent_bytes() / size_of(dtype));
        if (extent > 0 && extent > data.numel() - offset) {
            fail("shape ", shape, " with stride ", layout->strides(), " and ptr_offset ", offset, " reaches past the ",
                 data.numel(), " elements of its data");
        }
        return {data.storage(), layout, offset * size_of(dtype)};
    } catch (const Error& error) {
        // Not `named`, whose prefix the file's name would replace.
        fail(tensor.path, tensor.path.empty() ? "" : ": ", error.what());
    }
}

Json real_json(double value) {
    if (std::isfinite(value)) return value;
    return std::isnan(value) ? "nan" : value > 0 ? "inf" : "-inf";
}

Json tensor_json(const Array& array) {
    const DType dtype = array.dtype();
    const Storage& storage = *array.storage();
    Json data = Json::array();
    for (std::size_t at = 0; at < storage.bytes() / size_of(dtype); ++at) {
        data.push_back(is_floating(dtype) ? real_json(load_element<double>(dtype, storage.buffer(), at))
                                          : Json(load_element<std::int64_t>(dtype, storage.buffer(), at)));
    }
    const auto list = [](const Shape& sizes) { return Json::array_t(sizes.begin(), sizes.end()); };
    return {{"shape", list(array.shape())},
            {"stride", list(array.strides())},
            {"data", std::move(data)},
            {"data_type", name_of(dtype)},
            {"ptr_offset", array.offset() / size_of(dtype)}};
}

}  // namespace tenon::internal
