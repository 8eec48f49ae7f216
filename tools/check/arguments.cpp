#include "arguments.hpp"

#include <cmath>

#include "data/arrays/json_form.hpp"

namespace tenon::check {
namespace {

using Kind = Argument::Kind;

Array upload_storage(const Storage& storage) {
    Array bytes = Array::empty(Layout::contiguous(DType::u8, storage.bytes()), current_device());
    bytes.storage()->write(bytes.offset(), storage.buffer(), storage.bytes());
    return bytes;
}

Array view_in(const Array& bytes, const Array& array) {
    return {bytes.storage(), array.layout_ptr(), bytes.offset() + array.offset()};
}

/// Some writers of JSON put a point in every number.
std::optional<std::int64_t> whole_number(const Argument& value) {
    if (value.kind == Kind::integer) return value.integer;
    const bool is_whole =
        value.kind == Kind::real && std::fabs(value.real) <= 0x1p53 && value.real == std::trunc(value.real);
    return is_whole ? std::optional(static_cast<std::int64_t>(value.real)) : std::nullopt;
}

/// Options of PyTorch's functions that Tenon lacks, at the values with which they change nothing.
bool is_neutral(std::string_view name, const Argument& value) {
    if (value.kind == Kind::none) {
        return name == "out" || name == "dtype" || name == "size_average" || name == "reduce" ||
               name == "divisor_override" || name == "weight";
    }
    if (value.kind != Kind::boolean) return name == "decimals" && value.kind == Kind::integer && value.integer == 0;
    if (name == "stable" || name == "sorted") return true;  // a stable order is among those that `false` allows
    return value.integer == 0 && (name == "inplace" || name == "return_indices" || name == "sparse_grad");
}

}  // namespace

Array upload(const Array& array) {
    return view_in(upload_storage(*array.storage()), array);
}

Arguments::Arguments(const Case& call) : call_(call) {
    for (const auto& [name, value] : call.args) upload(name, value);
    for (const std::string& path : call.differentiated) {
        if (!is_floating(at(path).dtype())) reject(path, "floating, to have a gradient");
        at(path).requires_grad_();
    }
}

void Arguments::upload(const std::string& path, const Argument& value) {
    for (std::size_t at = 0; at < value.items.size(); ++at) upload(text_of(path, "/", at), value.items[at]);
    if (value.kind != Kind::tensor) return;
    Array& bytes = storages_[value.tensor.storage().get()];
    if (!bytes.defined()) bytes = upload_storage(*value.tensor.storage());
    tensors_[path] = {Tensor(view_in(bytes, value.tensor)), bytes.storage()->version()};
}

void Arguments::reject(Name name, Name wanted) {
    throw BadCase(text_of("the argument '", name, "' must be ", wanted));
}

const Argument& Arguments::raw(Name name) {
    static const Argument none;
    read_.emplace(name);
    for (const auto& each : call_.args) {
        if (each.name == name) return each.value;
    }
    return none;
}

Tensor Arguments::at(const std::string& path) const {
    const auto found = tensors_.find(path);
    if (found == tensors_.end()) reject(path, "a tensor");
    return found->second.first;
}

Tensor Arguments::tensor(Name name) {
    raw(name);
    return at(std::string(name));
}

Tensor Arguments::optional_tensor(Name name) {
    return has(name) ? tensor(name) : Tensor();
}

Tensors Arguments::tensors(Name name) {
    if (raw(name).kind != Kind::list) reject(name, "a list of tensors");
    Tensors all;
    while (all.size() < raw(name).items.size()) all.push_back(at(text_of(name, "/", all.size())));
    return all;
}

Tensor Arguments::target() {
    return input().requires_grad() ? input().clone() : input();
}

Operand Arguments::operand(Name name) {
    if (!has(name)) reject(name, "a tensor or a number");
    return optional_operand(name);
}

Operand Arguments::optional_operand(Name name) {
    if (!has(name)) return {};
    return raw(name).kind == Kind::tensor ? Operand(tensor(name)) : Operand(scalar(name));
}

Scalar Arguments::scalar(Name name, std::optional<Scalar> otherwise) {
    const Argument& value = raw(name);
    if (value.kind == Kind::boolean) return value.integer != 0;
    if (value.kind == Kind::integer) return value.integer;
    if (value.kind == Kind::real) return value.real;
    if (has(name) || !otherwise) reject(name, "a number");
    return *otherwise;
}

std::int64_t Arguments::integer(Name name, std::optional<std::int64_t> otherwise) {
    if (const auto number = whole_number(raw(name))) return *number;
    if (has(name) || !otherwise) reject(name, "an integer");
    return *otherwise;
}

std::optional<std::int64_t> Arguments::optional_integer(Name name) {
    return has(name) ? std::optional(integer(name)) : std::nullopt;
}

double Arguments::real(Name name, std::optional<double> otherwise) {
    return !has(name) && otherwise ? *otherwise : scalar(name).as<double>();
}

bool Arguments::flag(Name name, bool otherwise) {
    if (has(name) && raw(name).kind != Kind::boolean) reject(name, "true or false");
    return has(name) ? raw(name).integer != 0 : otherwise;
}

Shape Arguments::integers(Name name) {
    const Argument& value = raw(name);
    if (const auto number = whole_number(value)) return *number;
    if (value.kind != Kind::list) reject(name, "an integer or a list of them");
    Shape values;
    for (const Argument& item : value.items) {
        const auto number = whole_number(item);
        if (!number) reject(name, "an integer or a list of them");
        values.push_back(*number);
    }
    return values;
}

Shape Arguments::integers(Name name, const Shape& otherwise) {
    return has(name) ? integers(name) : otherwise;
}

int Arguments::choice(Name name, std::initializer_list<Name> choices, int otherwise) {
    if (!has(name)) return otherwise;
    const auto* found = std::find(choices.begin(), choices.end(), raw(name).text);
    if (raw(name).kind == Kind::text && found != choices.end()) return static_cast<int>(found - choices.begin());
    std::string wanted = "one of";
    for (const Name each : choices) wanted += text_of(" '", each, "'");
    reject(name, wanted);
}

std::optional<DType> Arguments::dtype() {
    if (!has("dtype")) return std::nullopt;
    std::string_view text = raw("dtype").text;
    if (text.starts_with("torch.")) text.remove_prefix(text.find('.') + 1);
    if (const auto dtype =
            find_dtype([&](const DTypeTraits& each) { return text == each.name || text == each.long_name; }))
        return *dtype;
    reject("dtype", internal::any_dtype());
}

std::map<std::string, Tensor> Arguments::updated() const {
    std::map<std::string, Tensor> changed;
    for (const auto& [path, entry] : tensors_) {
        if (entry.first.array().storage()->version() != entry.second) changed.emplace(path, entry.first);
    }
    return changed;
}

void Arguments::reject_unread() const {
    for (const auto& [name, value] : call_.args) {
        if (!read_.contains(name) && !is_neutral(name, value)) {
            throw BadCase(text_of(call_.op, " does not take the argument '", name, "'"));
        }
    }
}

}  // namespace tenon::check
