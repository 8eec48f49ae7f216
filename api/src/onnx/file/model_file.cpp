#include "model_file.hpp"

#include <filesystem>
#include <functional>

#include "element_types.hpp"
#include "fields.hpp"
#include "io/atomic_file.hpp"

namespace tenon::onnx {
namespace {

constexpr std::size_t most_tensors = 1 << 20;

enum class Message { model, function, graph, node, attribute, tensor };

/// The fields that lead to tensors.
struct Link {
    Message from;
    std::uint32_t field;
    Message to;
};

constexpr Link links[] = {{Message::model, model_field::graph, Message::graph},
                          {Message::model, model_field::function, Message::function},
                          {Message::function, function_field::node, Message::node},
                          {Message::function, function_field::attribute, Message::attribute},
                          {Message::graph, graph_field::node, Message::node},
                          {Message::graph, graph_field::initializer, Message::tensor},
                          {Message::node, node_field::attribute, Message::attribute},
                          {Message::attribute, attribute_field::tensor, Message::tensor},
                          {Message::attribute, attribute_field::graph, Message::graph}};

using Replace = std::function<std::string(std::string_view message)>;

/// Replaces each message of the kind `wanted`, after those inside it.
std::string replaced(std::string_view message, Message wanted, const Replace& replace, Message kind = Message::model,
                     int depth = 0) {
    if (kind == Message::tensor) return kind == wanted ? replace(message) : std::string(message);
    if (kind == Message::graph && ++depth > most_nesting) fail("its graphs nest more than ", most_nesting, " deep");
    std::string copy;
    Field::for_each(message, [&](const Field& field) {
        const Link* link = std::ranges::find_if(
            links, [&](const Link& each) { return each.from == kind && each.field == field.number(); });
        if (link == std::end(links)) {
            copy += field.whole();
        } else {
            add_bytes(copy, field.number(), replaced(field.bytes(), wanted, replace, link->to, depth));
        }
    });
    return kind == wanted ? replace(copy) : copy;
}

/// A batch norm loses its `training_mode` and its further outputs, and a dropout its third input.
std::string for_inference(std::string_view node) {
    const std::optional<std::string_view> op = Field::find(node, node_field::op);
    const bool is_norm = op == "BatchNormalization", is_dropout = op == "Dropout";
    std::string copy;
    int inputs = 0, outputs = 0;
    Field::for_each(node, [&](const Field& field) {
        const bool is_mode = field.number() == node_field::attribute &&
                             Field::find(field.bytes(), attribute_field::name) == "training_mode";
        if (is_norm && (is_mode || (field.number() == node_field::output && ++outputs > 1))) return;
        if (is_dropout && field.number() == node_field::input && ++inputs > 2) return;
        copy += field.whole();
    });
    return copy;
}

/// The names that a node of the form `second = Identity(first)` has, and else empty ones.
std::pair<std::string, std::string> names_of_identity(std::string_view node) {
    const auto text = [node](std::uint32_t number) { return std::string(Field::find(node, number).value_or("")); };
    if (text(node_field::op) != "Identity" || !text(node_field::domain).empty()) return {};
    return {text(node_field::input), text(node_field::output)};
}

/// PyTorch stores weights that happen to be equal once, and names the others by `Identity` nodes. Training has to tell
/// them apart, so each becomes a tensor again. They share their elements until they become parameters.
std::string with_copies_apart(std::string_view graph, ModelFile& file) {
    std::map<std::string, std::size_t> weights;
    Field::for_each(graph, [&](const Field& field) {
        if (field.number() != graph_field::initializer) return;
        const std::size_t position = position_in_stub(field.bytes());
        const StoredTensor& tensor = file.tensors[position];
        if (tensor.values.defined() && is_floating(tensor.values.dtype())) weights[tensor.name] = position;
    });
    weights.erase("");
    std::string copy;
    Field::for_each(graph, [&](const Field& field) {
        const auto [from, to] = field.number() == graph_field::node ? names_of_identity(field.bytes())
                                                                    : std::pair<std::string, std::string>();
        if (!weights.contains(from)) {
            copy += field.whole();
            return;
        }
        StoredTensor twin = file.tensors[weights[from]];
        twin.name = to;
        add_bytes(copy, graph_field::initializer, file.add(std::move(twin)));
    });
    return copy;
}

}  // namespace

std::string ModelFile::add(StoredTensor tensor) {
    if (tensors.size() == most_tensors) fail("it has more than ", most_tensors, " tensors");
    std::string stub;
    add_integer(stub, 1, std::ssize(tensors));
    tensors.push_back(std::move(tensor));
    return stub;
}

std::size_t position_in_stub(std::string_view stub) {
    std::size_t position = 0;
    Field::for_each(stub, [&](const Field& field) { position = field.integer(); });
    return position;
}

ModelFile read_model_file(const std::string& path) {
    TensorReader reader(path);
    if (reader.bytes().starts_with("version https://git-lfs"))
        fail("it is a Git LFS pointer, and not the model itself");
    ModelFile file;
    const std::string skeleton = replaced(reader.bytes(), Message::tensor,
                                          [&](std::string_view tensor) { return file.add(reader.read(tensor)); });
    // Before version 4, each initializer also had to be an input.
    bool allows_more_tensors = false;
    Field::for_each(skeleton, [&](const Field& field) {
        if (field.number() == model_field::ir_version) allows_more_tensors = field.integer() >= 4;
        if (field.number() == model_field::graph && allows_more_tensors) {
            add_bytes(file.skeleton, model_field::graph, with_copies_apart(field.bytes(), file));
        } else {
            file.skeleton += field.whole();
        }
    });
    return file;
}

void leave_training_mode(ModelFile& file) {
    file.skeleton = replaced(file.skeleton, Message::node, for_inference);
}

void write_model_file(const ModelFile& file, const std::string& path) {
    constexpr std::size_t most_inline_bytes = 2000 << 20, least_external_bytes = 1024, page = 4096;
    std::size_t total = file.skeleton.size();
    for (const StoredTensor& tensor : file.tensors) {
        if (!tensor.values.defined()) lack("the element type ", element_type(tensor.element_type).name);
        total += tensor.values.numel() * size_of(tensor.values.dtype()) + tensor.name.size();
    }
    std::optional<internal::AtomicFile> data;
    if (total > most_inline_bytes) data.emplace(path + ".data");
    std::size_t offset = 0;
    const std::string model = replaced(file.skeleton, Message::tensor, [&](std::string_view stub) {
        const StoredTensor& tensor = file.tensors[position_in_stub(stub)];
        std::string message = tensor_header(tensor.name, tensor.values);
        const std::string elements = bytes_of(tensor.values);
        if (!data || elements.size() < least_external_bytes) {
            add_bytes(message, tensor_field::raw, elements);
            return message;
        }
        add_external(message, std::filesystem::path(path).filename().string() + ".data", offset, elements.size());
        const std::string padding(-elements.size() % page, '\0');
        data->write(elements);
        data->write(padding);
        offset += elements.size() + padding.size();
        return message;
    });
    internal::AtomicFile main(path);
    main.write(model);
    if (data) data->commit();
    main.commit();
}

}  // namespace tenon::onnx
