// An index is `{"metadata": {...}, "weight_map": {"tensor's name": "shard's name", ...}}`.
#include <filesystem>
#include <nlohmann/json.hpp>

#include "weight_readers.hpp"

namespace tenon::internal {
namespace {

using nlohmann::json;

constexpr std::size_t most_bytes = 100'000'000;
constexpr int most_depth = 64;

/// Judged by the name alone: in Hugging Face's cache each shard is a link to another folder.
std::string inside_folder(const std::string& shard) {
    const std::filesystem::path path(shard);
    if (shard.empty() || shard.find('\0') != shard.npos || path.is_absolute() || std::ranges::count(path, "..") > 0)
        fail("the shard '", shard.substr(0, 200).c_str(), "' is not a file inside the index's folder");
    return path.lexically_normal();
}

/// Takes the parser's events. It builds no tree, and passes over what other programs add.
class IndexReader {
public:
    ShardIndex index;

    bool start_object(std::size_t /*size*/) { return enter(depth_ < 2); }
    bool start_array(std::size_t /*size*/) { return enter(false); }
    bool end_object() { return --depth_ >= 0; }
    bool end_array() { return --depth_ >= 0; }

    bool key(std::string& text) {
        if (depth_ <= 2) (depth_ == 1 ? section_ : name_) = text;
        return true;
    }

    bool string(std::string& text) {
        if (depth_ != 2 || section_ != "weight_map") return note(text);
        if (!index.shard_of.emplace(name_, inside_folder(text)).second) fail("its weight_map has ", name_, " twice");
        return true;
    }

    bool null() const { return require_outside_map(); }
    bool binary(json::binary_t& /*value*/) const { return require_outside_map(); }
    bool boolean(bool value) { return note(value ? "true" : "false"); }
    bool number_unsigned(std::uint64_t number) { return note(text_of(number)); }
    bool number_integer(std::int64_t number) { return note(text_of(number)); }
    bool number_float(double /*value*/, const std::string& text) { return note(text); }

    static bool parse_error(std::size_t position, const std::string& /*token*/, const json::exception& /*error*/) {
        fail("it is not valid JSON, at byte ", position);
    }

private:
    bool require_outside_map() const {
        if (section_ == "weight_map") fail("its weight_map must map the names of tensors to those of files");
        return true;
    }

    bool enter(bool is_section) {
        if (!is_section) require_outside_map();
        if (++depth_ > most_depth) fail("it is nested more than ", most_depth, " deep");
        if (depth_ == 2) is_in_object_ = is_section;
        return true;
    }

    bool note(const std::string& text) {
        if (depth_ == 2 && is_in_object_ && section_ == "metadata") index.metadata[name_] = text;
        return require_outside_map();
    }

    /// 1 among the sections, 2 in one.
    int depth_ = 0;
    bool is_in_object_ = false;
    std::string section_;
    std::string name_;
};

}  // namespace

ShardIndex parse_shard_index(std::string_view text) {
    if (text.size() > most_bytes) fail("it has ", text.size(), " bytes, and the limit for an index is ", most_bytes);
    IndexReader reader;
    json::sax_parse(text, &reader);
    if (reader.index.shard_of.empty())
        fail("it is JSON, but not an index of shards: it has no weight_map with tensors");
    return std::move(reader.index);
}

}  // namespace tenon::internal
