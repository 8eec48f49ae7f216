// What an operator's function sees of its node.
#include "file/element_types.hpp"
#include "frame.hpp"

namespace tenon {
namespace {

using onnx::AttributeMessage;

const AttributeMessage& attribute_of(const onnx::Node& node, std::string_view name) {
    static const AttributeMessage nothing;
    const onnx::Attribute* attribute = node.attribute(name);
    return attribute != nullptr ? *attribute->message : nothing;
}

template <class List, class T>
T only(const List& values, const std::optional<T>& otherwise, const char* kind, std::string_view name) {
    if (values.empty() && otherwise) return *otherwise;
    if (values.size() != 1) fail(kind, name, " must have one value of its type, but has ", values.size());
    return values[0];
}

}  // namespace

std::int64_t OnnxNode::version() const {
    return node_.version;
}

std::size_t OnnxNode::input_count() const {
    return node_.inputs.size();
}

bool OnnxNode::has_input(std::size_t index) const {
    return frame_[node_.input(index)].is_present();
}

Tensor OnnxNode::input(std::size_t index) const {
    if (!has_input(index)) fail("it needs input number ", index);
    return frame_[node_.input(index)].on(device_);
}

Tensor OnnxNode::optional_input(std::size_t index) const {
    return has_input(index) ? input(index) : Tensor();
}

bool OnnxNode::is_known(std::size_t index) const {
    return frame_[node_.input(index)].known != nullptr;
}

Shape OnnxNode::integers_of(std::size_t index) const {
    if (is_known(index)) return frame_[node_.input(index)].known->integers();
    return has_input(index) ? Shape(input(index).to_vector<std::int64_t>()) : Shape();
}

std::vector<double> OnnxNode::reals_of(std::size_t index) const {
    if (is_known(index)) return frame_[node_.input(index)].known->reals();
    return has_input(index) ? input(index).to_vector<double>() : std::vector<double>();
}

std::int64_t OnnxNode::integer_of(std::size_t index, std::optional<std::int64_t> otherwise) const {
    return only(integers_of(index), otherwise, "input number ", text_of(index));
}

double OnnxNode::real_of(std::size_t index, std::optional<double> otherwise) const {
    return only(reals_of(index), otherwise, "input number ", text_of(index));
}

std::size_t OnnxNode::output_count() const {
    return node_.outputs.size();
}

bool OnnxNode::wants(std::size_t index) const {
    return index < node_.outputs.size() && node_.outputs[index] != onnx::no_slot;
}

bool OnnxNode::has(std::string_view name) const {
    return node_.attribute(name) != nullptr;
}

std::int64_t OnnxNode::integer(std::string_view name, std::optional<std::int64_t> otherwise) const {
    return only(attribute_of(node_, name).integers, has(name) ? std::nullopt : otherwise, "the attribute ", name);
}

double OnnxNode::real(std::string_view name, std::optional<double> otherwise) const {
    return only(attribute_of(node_, name).reals, has(name) ? std::nullopt : otherwise, "the attribute ", name);
}

std::string OnnxNode::text(std::string_view name, const char* otherwise) const {
    if (!has(name) && otherwise != nullptr) return otherwise;
    return only(attribute_of(node_, name).texts, std::optional<std::string>(), "the attribute ", name);
}

Shape OnnxNode::integers(std::string_view name) const {
    return attribute_of(node_, name).integers;
}

std::vector<double> OnnxNode::reals(std::string_view name) const {
    return attribute_of(node_, name).reals;
}

std::vector<std::string> OnnxNode::texts(std::string_view name) const {
    return attribute_of(node_, name).texts;
}

Tensor OnnxNode::tensor(std::string_view name) const {
    if (!attribute_of(node_, name).tensor) fail("the attribute ", name, " must be a tensor");
    const Tensor& values = node_.attribute(name)->tensor;
    if (!values.defined()) onnx::lack("the element type of the attribute ", name);
    return values;
}

bool OnnxNode::is_training(bool in_file) const {
    return frame_.mode().value_or(in_file);
}

}  // namespace tenon
