#include "torch_pickle.hpp"

#include <tenon/ops/create.hpp>

#include <algorithm>

namespace tenon::internal {
namespace {

using Kind = PickleValue::Kind;
using Items = std::span<const PickleValue* const>;

constexpr int most_nesting = 64;
constexpr std::size_t most_pickled_axes = 64;
constexpr std::size_t longest_storage_key = 200;
/// Of a tensor that repeats its storage's elements, as `expand` makes it.
constexpr std::int64_t most_repeated_elements = 1 << 28;

// A value that is shared is listed once for each way to it, so a small pickle can stand for a vast list. Each entry
// costs its name, its text and `entry_bytes`, and a tensor `tensor_bytes` more.
constexpr std::size_t entry_bytes = 64;
constexpr std::size_t tensor_bytes = 1024;
constexpr std::size_t listed_on_trust = 1 << 20;
constexpr std::size_t most_listed_bytes = 256 << 20;
constexpr std::size_t most_listed_per_pickled_byte = 1000;

/// What calling a global would give.
enum class Result { dict, tensor, typed_tensor, first_argument, tensor_with_attributes, ignored };

constexpr std::pair<const char*, Result> callables[] = {
    {"collections.OrderedDict", Result::dict},
    {"collections.Counter", Result::dict},
    {"torch._utils._rebuild_tensor", Result::tensor},
    {"torch._utils._rebuild_tensor_v2", Result::tensor},
    {"torch._utils._rebuild_tensor_v3", Result::typed_tensor},
    {"torch._utils._rebuild_parameter", Result::first_argument},
    {"torch._utils._rebuild_parameter_with_state", Result::first_argument},
    {"torch.nn.parameter.Parameter", Result::first_argument},
    {"torch.Size", Result::first_argument},
    {"torch._tensor._rebuild_from_type_v2", Result::tensor_with_attributes},
    {"torch.device", Result::ignored},
    {"_codecs.encode", Result::ignored},  // bytes
    {"__builtin__.bytes", Result::ignored},
    {"__builtin__.set", Result::ignored},
};

constexpr std::pair<const char*, const char*> storage_classes[] = {
    {"torch.FloatStorage", "float32"},         {"torch.DoubleStorage", "float64"}, {"torch.HalfStorage", "float16"},
    {"torch.BFloat16Storage", "bfloat16"},     {"torch.LongStorage", "int64"},     {"torch.IntStorage", "int32"},
    {"torch.ShortStorage", "int16"},           {"torch.CharStorage", "int8"},      {"torch.ByteStorage", "uint8"},
    {"torch.storage.UntypedStorage", "uint8"}, {"torch.BoolStorage", "bool"},
};

template <class Value, std::size_t count>
std::optional<Value> look_up(const std::pair<const char*, Value> (&table)[count], std::string_view name) {
    for (const auto& [key, value] : table) {
        if (name == key) return value;
    }
    return std::nullopt;
}

/// "int8" of "torch.int8", if that is a dtype which can be read; else nothing.
std::string_view dtype_in(std::string_view global) {
    constexpr std::string_view module = "torch.";
    return global.starts_with(module) && stored_type(global.substr(module.size())) ? global.substr(module.size()) : "";
}

const PickleValue& item(Items items, std::size_t index, Kind kind) {
    if (index >= items.size() || items[index]->kind != kind) fail("its pickle describes a tensor or a dict wrongly");
    return *items[index];
}

std::int64_t count_at(Items items, std::size_t index) {
    const std::int64_t count = item(items, index, Kind::integer).integer;
    if (count < 0 || count > INT64_MAX / 16) fail("its pickle has ", count, " as a size, stride or offset");
    return count;
}

Shape counts_at(Items items, std::size_t index) {
    const Items numbers = item(items, index, Kind::sequence).items;
    if (numbers.size() > most_pickled_axes) fail("a tensor has more than ", most_pickled_axes, " axes");
    Shape counts;
    for (std::size_t at = 0; at < numbers.size(); ++at) counts.push_back(count_at(numbers, at));
    return counts;
}

std::optional<std::string> text_for(const PickleValue& value) {
    switch (value.kind) {
        case Kind::boolean: return value.integer != 0 ? "true" : "false";
        case Kind::integer: return text_of(value.integer);
        case Kind::real: return text_of(value.real);
        case Kind::text:
        case Kind::global: return std::string(value.text);
        default: return std::nullopt;
    }
}

class Flattener {
public:
    Flattener(const TorchStorages& storages, std::size_t limit) : storages_(storages), limit_(limit) {}

    TensorFile file;

    void visit(const PickleValue& value, const std::string& name, int depth) {
        if (depth > most_nesting) fail("it is nested more than ", most_nesting, " deep, or holds itself");
        listed_ += entry_bytes + name.size() + value.text.size();
        if (listed_ > limit_) fail("a list of all that it holds would pass the limit of ", limit_, " bytes");

        if (auto text = text_for(value)) {
            file.metadata.emplace(name, std::move(*text));
        } else if (value.kind == Kind::sequence) {
            for (std::size_t at = 0; at < value.items.size(); ++at)
                visit(*value.items[at], joined(name, text_of(at)), depth + 1);
        } else if (value.kind == Kind::dict) {
            visit_entries(value.items, name, depth);
        } else if (value.kind == Kind::call) {
            visit_call(value.items[0]->text, value.items[1]->items, name, depth);
            visit_entries(Items(value.items).subspan(2), name, depth);
        } else if (value.kind == Kind::persistent) {
            fail("'", name, "' is a bare storage, and not a tensor");
        }
    }

private:
    static std::string joined(const std::string& name, const std::string& key) {
        return name.empty() ? key : text_of(name, ".", key);
    }

    void visit_entries(Items entries, const std::string& name, int depth) {
        for (std::size_t at = 0; at + 1 < entries.size(); at += 2) {
            const auto key = entries[at]->kind == Kind::none ? "None" : text_for(*entries[at]);
            if (!key) fail("'", name, "' has a key that is neither a text nor a number");
            visit(*entries[at + 1], joined(name, *key), depth + 1);
        }
    }

    void visit_call(std::string_view callee, Items arguments, const std::string& name, int depth) {
        const std::optional<Result> result = look_up(callables, callee);
        if (!result) fail("its pickle calls ", callee, ", which no state dict does");
        if (result == Result::tensor_with_attributes) {
            const std::string_view inner = item(arguments, 0, Kind::global).text;
            if (inner == callee) fail("its pickle calls ", callee, " on itself");
            visit_call(inner, item(arguments, 2, Kind::sequence).items, name, depth);
        } else if (result == Result::tensor || result == Result::typed_tensor) {
            listed_ += tensor_bytes;
            if (!file.tensors.emplace(name, tensor_of(arguments, result == Result::typed_tensor, name)).second)
                fail("two tensors have the name '", name, "' once their keys are joined by dots");
        } else if (result == Result::ignored || arguments.empty()) {
            return;
        } else if (result == Result::dict && arguments[0]->kind == Kind::sequence) {
            // Python 2 gave an OrderedDict a list of pairs.
            for (const PickleValue* pair : arguments[0]->items) {
                if (pair->items.size() != 2) fail("its pickle describes a dict wrongly");
                visit_entries(pair->items, name, depth);
            }
        } else {
            visit(*arguments[0], name, depth + 1);
        }
    }

    /// The arguments are the storage, offset, shape, strides, requires_grad, hooks, the dtype if `is_typed`, and flags.
    Tensor tensor_of(Items arguments, bool is_typed, const std::string& name) {
        const TorchStorage storage(item(arguments, 0, Kind::persistent));
        const std::int64_t offset = storage.offset + count_at(arguments, 1);
        const Shape shape = counts_at(arguments, 2);
        Strides strides = counts_at(arguments, 3);
        const std::string_view type = is_typed ? dtype_in(item(arguments, 6, Kind::global).text) : storage.type;
        if (type.empty()) fail("'", name, "' has no dtype");
        if (const std::size_t flags = is_typed ? 7 : 6; flags < arguments.size() && !arguments[flags]->items.empty())
            fail("'", name, "' is a negated view; save it after `resolve_neg()`");

        const Tensor& elements = elements_of(storage, type);
        // An axis of one element may have any stride.
        for (std::size_t axis = 0; axis < std::min(shape.size(), strides.size()); ++axis) {
            if (shape[axis] <= 1) strides[axis] = std::min(strides[axis], elements.numel());
        }
        const LayoutPtr layout = Layout::strided(elements.dtype(), shape, strides);
        if (layout->numel() == 0) return empty(shape, {.dtype = elements.dtype(), .device = Device::cpu()});
        if (offset + std::int64_t(layout->extent_bytes() / size_of(elements.dtype())) > elements.numel()) {
            fail("'", name, "' has shape ", shape, ", strides ", strides, " and offset ", offset,
                 ", but its storage has ", elements.numel(), " elements");
        }
        if (layout->numel() > std::max(elements.numel(), most_repeated_elements)) {
            fail("'", name, "' repeats ", elements.numel(), " elements to shape ", shape, ", and the limit is ",
                 most_repeated_elements);
        }
        return Tensor(elements.array().view(shape, strides, offset));
    }

    /// The whole storage, which all its tensors share.
    const Tensor& elements_of(const TorchStorage& storage, std::string_view type_name) {
        auto& [elements, first_type] = elements_[storage.key];
        if (elements.defined()) {
            if (first_type != type_name) fail("the storage ", storage.key, " is both ", first_type, " and ", type_name);
            return elements;
        }
        const FileBytes content = storages_.read(storage.key);
        if (content.bytes.size() != storage.bytes)
            fail("the storage ", storage.key, " needs ", storage.bytes, " bytes, but has ", content.bytes.size());
        const StoredType type = stored_type(type_name, storages_.is_big_endian).value();
        elements = take_elements(content, type, {std::int64_t(storage.bytes / type.bytes)}, storages_.memory);
        first_type = type_name;
        return elements;
    }

    const TorchStorages& storages_;
    std::size_t limit_;
    std::size_t listed_ = 0;
    std::map<std::string_view, std::pair<Tensor, std::string_view>> elements_;
};

}  // namespace

void check_torch_global(std::string_view name) {
    if (look_up(callables, name) || look_up(storage_classes, name) || !dtype_in(name).empty() || name == "torch.Tensor")
        return;
    fail("its pickle names ", name,
         ", but only dense tensors of Tenon's dtypes, numbers, text, lists and dicts are read. ",
         "If it holds a whole model or other objects, load it in Python and save the model's `state_dict()` alone");
}

/// The persistent value is ("storage", class, key, device, element count), and in old files then a view or None.
TorchStorage::TorchStorage(const PickleValue& persistent) {
    const Items fields = item(persistent.items, 0, Kind::sequence).items;
    const auto element_type = look_up(storage_classes, item(fields, 1, Kind::global).text);
    if (fields[0]->text != "storage" || !element_type) fail("its pickle refers to something that is not a storage");
    type = *element_type;
    key = item(fields, 2, Kind::text).text;
    if (key.size() > longest_storage_key) fail("a storage's key is longer than ", longest_storage_key, " bytes");
    bytes = count_at(fields, 4) * stored_type(type).value().bytes;
    if (fields.size() > 5 && fields[5]->kind != Kind::none) offset = count_at(fields[5]->items, 1);
}

TensorFile flatten_torch_pickle(const Pickle& pickle, const TorchStorages& storages) {
    Flattener flattener(storages,
                        std::clamp(most_listed_per_pickled_byte * pickle.size(), listed_on_trust, most_listed_bytes));
    flattener.visit(pickle.root(), "", 0);
    return std::move(flattener.file);
}

}  // namespace tenon::internal
