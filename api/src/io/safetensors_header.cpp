#include "safetensors_header.hpp"

#include <nlohmann/json.hpp>
#include <set>

namespace tenon::internal {
namespace {

using nlohmann::json;

constexpr std::string_view metadata_key = "__metadata__";
constexpr std::size_t most_axes = 64;

/// Takes the parser's events, and stops at the first that has no place in a header. No tree is built, so a damaged file
/// costs no more memory than a sound one.
class HeaderReader {
public:
    SafetensorsHeader header;

    bool start_object(std::size_t /*size*/) {
        if (++depth_ > 2) refuse();
        if (in_tensor()) header.tensors.push_back({name_});
        fields_.clear();
        return true;
    }

    bool end_object() {
        for (const char* field : {"dtype", "shape", "data_offsets"}) {
            if (in_tensor() && !fields_.contains(field)) fail("the header gives ", name_, " no ", field);
        }
        --depth_;
        return true;
    }

    bool key(std::string& text) {
        if (!(depth_ == 1 ? names_ : fields_).insert(text).second) fail("the header has ", text, " twice");
        (depth_ == 1 ? name_ : field_) = text;
        return true;
    }

    bool start_array(std::size_t /*size*/) {
        if (!in_tensor() || (field_ != "shape" && field_ != "data_offsets")) refuse();
        ++depth_;
        numbers_ = {};
        return true;
    }

    bool end_array() {
        --depth_;
        StoredTensor& tensor = header.tensors.back();
        if (field_ == "shape") {
            tensor.shape = numbers_;
        } else if (numbers_.size() == 2 && numbers_[0] <= numbers_[1]) {
            tensor.begin = numbers_[0];
            tensor.end = numbers_[1];
        } else {
            fail("the data_offsets of ", name_, " are ", numbers_, ", which is not a start and an end");
        }
        return true;
    }

    bool number_unsigned(std::uint64_t number) {
        if (depth_ != 3 || number > INT64_MAX) refuse();
        if (numbers_.size() == most_axes) fail("the ", field_, " of ", name_, " has over ", most_axes, " numbers");
        numbers_.push_back(static_cast<std::int64_t>(number));
        return true;
    }

    bool string(std::string& text) {
        if (depth_ != 2 || (in_tensor() && field_ != "dtype")) refuse();
        (in_tensor() ? header.tensors.back().dtype : header.metadata[field_]) = std::move(text);
        return true;
    }

    /// Some writers say so when there is no metadata.
    bool null() const { return (depth_ == 1 && name_ == metadata_key) || refuse(); }

    bool boolean(bool /*value*/) const { return refuse(); }
    bool number_integer(std::int64_t /*value*/) const { return refuse(); }
    bool number_float(double /*value*/, const std::string& /*text*/) const { return refuse(); }
    bool binary(json::binary_t& /*value*/) const { return refuse(); }

    static bool parse_error(std::size_t position, const std::string& /*token*/, const json::exception& /*error*/) {
        fail("its header is not valid JSON, at byte ", position);
    }

private:
    bool in_tensor() const { return depth_ == 2 && name_ != metadata_key; }

    [[noreturn]] bool refuse() const {
        if (depth_ == 0) fail("its header is not a JSON object");
        if (name_ == metadata_key) fail("its metadata must map text to text");
        if (depth_ == 1) fail("the header's entry for ", name_, " is not an object");
        fail("the header gives ", name_, " a wrong ", field_,
             "; a tensor has a dtype as text, and a shape and data_offsets as lists of whole numbers from 0");
    }

    /// 1 among the names, 2 in one's entry, 3 in a list there.
    int depth_ = 0;
    std::string name_;
    std::string field_;
    std::set<std::string> names_;
    std::set<std::string> fields_;
    Shape numbers_;
};

std::string quote(const std::string& text) {
    try {
        return json(text).dump();
    } catch (const json::exception&) {
        fail("names and metadata must be UTF-8, and '", text, "' is not");
    }
}

}  // namespace

SafetensorsHeader parse_safetensors_header(std::string_view text) {
    // The parser would take a zero byte for the end.
    if (const std::size_t zero = text.find('\0'); zero != text.npos)
        fail("its header is not valid JSON, at byte ", zero);
    HeaderReader reader;
    json::sax_parse(text, &reader);
    return std::move(reader.header);
}

std::string to_json(const SafetensorsHeader& header) {
    std::string text;
    const auto append = [](std::string& list, const std::string& item) { list += (list.empty() ? "" : ",") + item; };
    for (const auto& [key, value] : header.metadata) append(text, quote(key) + ":" + quote(value));
    if (!text.empty()) text = text_of("\"", metadata_key, "\":{", text, "}");
    for (const StoredTensor& tensor : header.tensors) {
        if (tensor.name == metadata_key) fail("a tensor cannot be named ", metadata_key);
        if (tensor.shape.size() > most_axes) fail(tensor.name, " has over ", most_axes, " axes");
        std::string sizes;
        for (const std::int64_t size : tensor.shape) append(sizes, std::to_string(size));
        append(text, text_of(quote(tensor.name), R"(:{"dtype":")", tensor.dtype, R"(","shape":[)", sizes,
                             R"(],"data_offsets":[)", tensor.begin, ",", tensor.end, "]}"));
    }
    return "{" + text + "}";
}

}  // namespace tenon::internal
