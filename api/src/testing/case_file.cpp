// Reading and writing case files. Both are here because the JSON library is slow to compile.
#include <tenon/core/error.hpp>
#include "case.hpp"
#include "host_array.hpp"

#include <filesystem>
#include <fstream>
#include <map>

#include "data/arrays/json_form.hpp"
#include "rounding.hpp"

namespace tenon::differential {
namespace {

using internal::Field;
using internal::Json;
using internal::real_json;

double tolerance(const Field& field) {
    if (!(field.real() >= 0)) field.reject("at least 0");
    return field.real();
}

class Reader {
public:
    Case read(const Field& root) {
        root.allow_only({"op", "args", "outputs", "output_grads", "grads", "updated", "rtol", "atol", "raises", "tf32",
                         "note", "name", "comment"});
        call_.op = root["op"].text();
        for (const auto& [name, value] : root["args"].members()) call_.args.push_back({name, argument(value)});
        if (root.has("rtol")) call_.rtol = tolerance(root["rtol"]);
        if (root.has("atol")) call_.atol = tolerance(root["atol"]);
        if (root.has("note")) call_.note = root["note"].text();
        call_.tf32 = root.has("tf32") && root["tf32"].flag();
        call_.raises = root.has("raises") && root["raises"].flag();
        if (!call_.raises) {
            const Field outputs = root["outputs"];
            for (std::size_t at = 0; at < outputs.size(); ++at) expect(outputs.item(at));
        }
        for (const char* section : {"grads", "updated"}) {
            if (!root.has(section)) continue;
            for (const auto& [name, value] : root[section].members()) expect_each(value);
        }
        for (std::size_t at = 0; root.has("output_grads") && at < root["output_grads"].size(); ++at) {
            const Field each = root["output_grads"].item(at);
            call_.output_grads.push_back(each.json.is_null() ? Array() : tensor(each));
        }
        return call_;
    }

private:
    Array storage_of(const Field& field, DType dtype) {
        if (!field.has("storage")) return internal::read_data(field["data"], dtype);
        Array& shared = storages_[field["storage"].integer()];
        if (!shared.defined()) return shared = internal::read_data(field["data"], dtype);
        if (field.has("data")) fail(field.path, " shares a storage, so it cannot have data of its own");
        if (shared.dtype() != dtype) fail(field.path, " is ", dtype, ", but its storage is ", shared.dtype());
        return shared;
    }

    Array tensor(const Field& field) {
        field.allow_only({"shape", "stride", "data", "data_type", "ptr_offset", "storage", "bounds"});
        return internal::read_view(field, storage_of(field, field["data_type"].dtype()));
    }

    Argument argument(const Field& field) {
        if (field.json.is_null()) return {};
        if (field.json.is_boolean()) return field.flag();
        if (field.json.is_number_integer()) return field.integer();
        if (field.is_real()) return field.real();
        if (field.json.is_string()) return field.text();
        if (field.json.is_object()) return tensor(field);
        std::vector<Argument> items;
        for (std::size_t at = 0; at < field.size(); ++at) items.push_back(argument(field.item(at)));
        return items;
    }

    void expect(const Field& field) {
        const Array values = tensor(field);
        Estimate estimate{values.dtype(), values, {}};
        if (field.has("bounds")) {
            const Field bounds = field["bounds"];
            if (bounds.size() != values.numel()) fail(bounds.path, " must have ", values.numel(), " elements");
            for (std::size_t at = 0; at < bounds.size(); ++at) estimate.bounds.push_back(tolerance(bounds.item(at)));
        }
        call_.expected.push_back({field.path, std::move(estimate)});
        if (field.path.starts_with("grads/")) call_.differentiated.push_back(field.path.substr(sizeof "grads"));
    }

    void expect_each(const Field& field) {
        if (field.json.is_null()) return;
        if (!field.json.is_array()) return expect(field);
        for (std::size_t at = 0; at < field.size(); ++at) expect_each(field.item(at));
    }

    Case call_;
    std::map<std::int64_t, Array> storages_;
};

class Writer {
public:
    Json write(const Case& call) {
        for (const NamedArgument& each : call.args) count_users(each.value);
        Json root = {{"op", call.op}};
        if (!call.note.empty()) root["note"] = call.note;
        if (call.raises) root["raises"] = true;
        if (call.tf32) root["tf32"] = true;
        root["args"] = Json::object();
        for (const NamedArgument& each : call.args) root["args"][each.name] = argument(each.value);
        if (!call.raises) root["outputs"] = Json::array();
        for (const Array& each : call.output_grads) root["output_grads"].push_back(argument(each));
        for (const Expectation& each : call.expected)
            root[Json::json_pointer("/" + each.label)] = result(each.estimate);
        if (call.rtol) root["rtol"] = real_json(*call.rtol);
        if (call.atol) root["atol"] = real_json(*call.atol);
        return root;
    }

private:
    void count_users(const Argument& value) {
        if (value.kind == Argument::Kind::tensor) ++users_[value.tensor.storage().get()];
        for (const Argument& item : value.items) count_users(item);
    }

    Json tensor(const Array& array) {
        const Storage* storage = array.storage().get();
        Json json = internal::tensor_json(array);
        if (users_[storage] > 1) {
            const auto [entry, is_first] = numbers_.emplace(storage, numbers_.size());
            json["storage"] = entry->second;
            if (!is_first) json.erase("data");
        }
        return json;
    }

    Json argument(const Argument& value) {
        switch (value.kind) {
            case Argument::Kind::none: return nullptr;
            case Argument::Kind::boolean: return value.integer != 0;
            case Argument::Kind::integer: return value.integer;
            case Argument::Kind::real: return real_json(value.real);
            case Argument::Kind::text: return value.text;
            case Argument::Kind::tensor: return tensor(value.tensor);
            case Argument::Kind::list: break;
        }
        Json items = Json::array();
        for (const Argument& item : value.items) items.push_back(argument(item));
        return items;
    }

    /// The values are stored in the result's own dtype, so the bounds widen by that rounding.
    Json result(const Estimate& estimate) {
        const Array stored = host_array(Layout::contiguous(estimate.dtype, estimate.values.shape()));
        copy_elements(estimate.values, stored);
        Json json = tensor(stored);
        const std::vector<double> exact = to_doubles(estimate.values);
        for (std::size_t at = 0; at < estimate.bounds.size(); ++at) {
            const double lost =
                is_floating(estimate.dtype) ? distance(exact[at], rounded(estimate.dtype, exact[at])) : 0;
            json["bounds"].push_back(real_json(estimate.bounds[at] + lost));
        }
        return json;
    }

    std::map<const Storage*, int> users_;
    std::map<const Storage*, std::size_t> numbers_;
};

/// One line for each field of the case, and for each argument and result.
void print(std::ostream& stream, const Json& json, int depth) {
    const auto dump = [](const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); };
    if (depth == 2 || !json.is_structured() || json.empty()) {
        stream << dump(json);
        return;
    }
    const std::string indent(2 * static_cast<std::size_t>(depth), ' ');
    stream << (json.is_object() ? "{" : "[");
    for (auto at = json.begin(); at != json.end(); ++at) {
        stream << (at == json.begin() ? "\n  " : ",\n  ") << indent << (json.is_object() ? dump(at.key()) + ": " : "");
        print(stream, at.value(), depth + 1);
    }
    stream << "\n" << indent << (json.is_object() ? "}" : "]");
}

}  // namespace

Case read_case(const std::string& path) {
    std::error_code failure;
    if (std::filesystem::is_directory(path, failure)) fail("it is a folder");
    std::ifstream stream(path, std::ios::binary);
    if (!stream) fail("cannot open it: ", std::strerror(errno));
    if (stream.peek() == 0xff || stream.peek() == 0xfe) fail("it is UTF-16; save it as UTF-8");
    return Reader().read({internal::parse_json(std::string(std::istreambuf_iterator<char>(stream), {})), ""});
}

void write_case(const Case& call, const std::string& path) {
    std::error_code failure;  // opening the file fails too, and that is reported
    std::filesystem::create_directories(std::filesystem::path(path).parent_path(), failure);
    std::ofstream stream(path, std::ios::binary);
    if (stream) print(stream, Writer().write(call), 0);
    if (!(stream << "\n" << std::flush)) fail("cannot write ", path, ": ", std::strerror(errno));
}

}  // namespace tenon::differential
