#include "writer.hpp"

#include <tenon/ops/create.hpp>

#include <set>

#include "../file/element_types.hpp"
#include "../file/fields.hpp"

namespace tenon::onnx {
namespace {

constexpr std::int64_t opset = 18, ir_version = 8;

std::string message_of(const Setting& setting) {
    enum { real_type = 1, integer_type, text_type, integers_type = 7 };
    const tenon::Attribute& attribute = setting.attribute;
    std::string message;
    add_bytes(message, attribute_field::name, attribute.name);
    if (attribute.type == TENON_REALS)
        protozero::pbf_writer(message).add_float(attribute_field::real, static_cast<float>(attribute.real));
    if (attribute.type == TENON_TEXT) add_bytes(message, attribute_field::text, attribute.text);
    for (const std::int64_t value : attribute.integers)
        add_integer(message, setting.is_list ? attribute_field::integers : attribute_field::integer, value);
    const int integers = setting.is_list ? integers_type : integer_type;
    add_integer(message, attribute_field::type,
                attribute.type == TENON_REALS  ? int{real_type}
                : attribute.type == TENON_TEXT ? int{text_type}
                                               : integers);
    return message;
}

std::string message_of(const OnnxPort& port) {
    std::string shape, tensor, type, message;
    const Shape sizes = port.shape.value_or(Shape());
    for (std::size_t at = 0; at < sizes.size(); ++at) {
        std::string axis;
        if (sizes[at] >= 0) add_integer(axis, type_field::size, sizes[at]);
        if (sizes[at] < 0 && !port.axis_names[at].empty()) add_bytes(axis, type_field::axis_name, port.axis_names[at]);
        add_bytes(shape, type_field::axis, axis);
    }
    add_integer(tensor, type_field::element, number_of_dtype(port.dtype.value_or(DType::f32)));
    add_bytes(tensor, type_field::shape, shape);
    add_bytes(type, type_field::tensor, tensor);
    add_bytes(message, value_field::name, port.name);
    add_bytes(message, value_field::type, type);
    return message;
}

std::string message_of(const char* op, const std::vector<Name>& inputs, const std::vector<Setting>& settings) {
    std::string message;
    add_bytes(message, node_field::op, op);
    for (const Name& input : inputs) add_bytes(message, node_field::input, input);
    for (const Setting& setting : settings) add_bytes(message, node_field::attribute, message_of(setting));
    return message;
}

}  // namespace

Writer::Writer(const std::vector<Name>& taken) {
    while (std::ranges::any_of(taken, [&](const Name& name) { return name.starts_with(prefix_); })) prefix_ += "t.";
}

Name Writer::fresh(std::string_view stem) {
    return text_of(prefix_, count_++, ".", stem);
}

std::vector<Name> Writer::nodes(const char* op, const std::vector<Name>& inputs, const std::vector<Setting>& settings,
                                int outputs) {
    const std::string message = message_of(op, inputs, settings);
    std::vector<Name>& names = known_[message];
    if (!names.empty()) return names;
    while (std::ssize(names) < outputs) names.push_back(fresh(op));
    entries_.push_back({message, inputs, names});
    return names;
}

Name Writer::cast(const Name& value, DType dtype) {
    return node("Cast", {value}, {{"to", number_of_dtype(dtype)}});
}

Name Writer::weight(const Tensor& values) {
    return entries_.emplace_back(Entry{"", {}, {fresh(values.numel() > 1 ? "weight" : "number")}, values}).outputs[0];
}

Name Writer::constant(const Tensor& values) {
    std::vector<Name>& names = known_[tensor_header("", values) + bytes_of(values)];
    if (names.empty()) names = entries_.emplace_back(Entry{"", {}, {fresh("constant")}, values}).outputs;
    return names[0];
}

Name Writer::number(Scalar value, DType dtype) {
    return constant(full({}, value, {is_floating(dtype) ? DType::f64 : dtype, Device::cpu()}).to(dtype));
}

Name Writer::integers(const Shape& values) {
    return constant(tensor(values, {.device = Device::cpu()}));
}

Name Writer::guard(const Name& value, const Name& fault, const std::string& name) {
    const Name zero = node("Gather", {integers(0), fault});
    add_bytes(std::ranges::find(entries_, std::vector{zero}, &Entry::outputs)->message, node_field::name, name);
    return node("Reshape", {value, node("Add", {node("Shape", {value}), zero})}, {{"allowzero", 1}});
}

ModelFile Writer::file(const std::vector<OnnxPort>& inputs, const std::vector<OnnxPort>& outputs,
                       const std::vector<Name>& results) const {
    std::vector<Entry> entries = entries_;
    std::set<Name> needed;
    for (std::size_t at = 0; at < results.size(); ++at) {
        entries.push_back({message_of("Identity", {results[at]}, {}), {results[at]}, {outputs[at].name}});
        needed.insert(outputs[at].name);
    }
    const auto is_needed = [&](const Entry& entry) {
        return std::ranges::any_of(entry.outputs, [&](const Name& name) { return needed.contains(name); });
    };
    for (auto entry = entries.rbegin(); entry != entries.rend(); ++entry) {
        if (is_needed(*entry)) needed.insert(entry->inputs.begin(), entry->inputs.end());
    }

    ModelFile file;
    std::string graph, imported;
    add_bytes(graph, graph_field::name, "main");
    for (Entry& entry : entries) {
        if (!is_needed(entry)) continue;
        if (entry.values.defined()) {
            add_bytes(graph, graph_field::initializer,
                      file.add({entry.outputs[0], number_of_dtype(entry.values.dtype()), entry.values.cpu()}));
            continue;
        }
        for (const Name& output : entry.outputs) add_bytes(entry.message, node_field::output, output);
        add_bytes(graph, graph_field::node, entry.message);
    }
    for (const OnnxPort& port : inputs) add_bytes(graph, graph_field::input, message_of(port));
    for (const OnnxPort& port : outputs) add_bytes(graph, graph_field::output, message_of(port));
    add_integer(imported, opset_field::version, opset);
    add_integer(file.skeleton, model_field::ir_version, ir_version);
    add_bytes(file.skeleton, model_field::producer, "tenon");
    add_bytes(file.skeleton, model_field::graph, graph);
    add_bytes(file.skeleton, model_field::opset, imported);
    return file;
}

}  // namespace tenon::onnx
