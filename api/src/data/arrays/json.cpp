#include <tenon/data/json.hpp>

#include <cmath>

#include "data/files/input_file.hpp"
#include "io/atomic_file.hpp"
#include "json_form.hpp"

namespace tenon::data {
namespace {

using internal::Field;
using internal::Json;

constexpr std::size_t largest_file = 256 << 20;
/// Strides of zero let a few numbers stand for any number of elements.
constexpr std::int64_t most_elements = 1 << 28;

/// Decimals may round to a floating dtype, but no number may overflow, and no integer may change.
void check_nothing_is_lost(const Field& data, const Array& stored) {
    const DType dtype = stored.dtype();
    for (std::int64_t at = 0; at < stored.numel() && is_floating(dtype); ++at) {
        const Json& number = data.json[at];
        const auto kept = load_element<long double>(dtype, stored.own_address(), at);
        const bool is_lost =
            number.is_number_integer() ? kept != number.get<long double>() : number.is_number() && !std::isfinite(kept);
        if (is_lost) data.item(at).reject(text_of("a number that ", dtype, " holds"));
    }
}

Tensor read_tensor(const Field& field) {
    field.allow_only({"shape", "stride", "data", "data_type", "ptr_offset"});
    const Array data = internal::read_data(field["data"], field["data_type"].dtype());
    check_nothing_is_lost(field["data"], data);
    Tensor tensor(internal::read_view(field, data));
    if (!field.has("stride") && !field.has("ptr_offset") && tensor.numel() < data.numel()) {
        fail(field["shape"].path, " is ", tensor.shape(), ", but there are ", data.numel(),
             " elements; a view of some of them needs a stride or a ptr_offset");
    }
    if (tensor.numel() > most_elements)
        fail(field["shape"].path, " is ", tensor.shape(), ", and the limit is ", most_elements, " elements");
    return tensor;
}

}  // namespace

std::map<std::string, Tensor> read_json(const std::string& path) {
    return named(path, [&]() -> std::map<std::string, Tensor> {
        const Json json = internal::parse_json(internal::InputFile(path).read_rest(largest_file));
        const Field root{json, ""};
        if (root.has("shape") && json["shape"].is_array()) return {{"", read_tensor(root)}};
        std::map<std::string, Tensor> tensors;
        for (const auto& [name, field] : root.members()) tensors[name] = read_tensor(field);
        return tensors;
    });
}

void write_json(const std::map<std::string, Tensor>& tensors, const std::string& path) {
    named(path, [&] {
        if (tensors.size() > internal::most_members)
            fail("there are ", tensors.size(), " tensors, and the limit is ", internal::most_members);
        std::string text = "{";
        for (const auto& [name, tensor] : tensors) {
            if (!tensor.defined()) fail(name, " is undefined");
            // A copy, so that a view does not bring the rest of its storage along.
            const Array packed = transfer(tensor.detach().contiguous().array(), Device::cpu());
            try {
                text += text_of(text.size() > 1 ? ",\n" : "\n", Json(name).dump(), ": ",
                                internal::tensor_json(packed).dump());
            } catch (const Json::type_error&) {
                fail("the name '", name, "' is not UTF-8");
            }
            if (text.size() + 3 > largest_file)
                fail("it would be larger than the limit of ", largest_file >> 20, " MiB; use safetensors");
        }
        internal::write_atomically(path, text + "\n}\n");
    });
}

}  // namespace tenon::data
