#include <tenon/data/json.hpp>

#include "../io/atomic_file.hpp"
#include "input_file.hpp"
#include "json_form.hpp"

namespace tenon::data {
namespace {

using internal::Field;
using internal::Json;

constexpr std::size_t largest_file = 256 << 20;
/// Strides of zero let a few numbers stand for any number of elements.
constexpr std::int64_t most_elements = 1 << 28;

Tensor read_tensor(const Field& field) {
    field.allow_only({"shape", "stride", "data", "data_type", "ptr_offset"});
    Tensor tensor(internal::read_view(field, internal::read_data(field["data"], field["data_type"].dtype())));
    if (tensor.numel() > most_elements)
        fail(field["shape"].path, " is ", tensor.shape(), ", and the limit is ", most_elements, " elements");
    return tensor;
}

}  // namespace

std::map<std::string, Tensor> read_json(const std::string& path) {
    return named(path, [&]() -> std::map<std::string, Tensor> {
        const Json json = internal::parse_json(internal::read_text(path, largest_file));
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
