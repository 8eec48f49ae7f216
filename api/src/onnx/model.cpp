// OnnxModel as a module, and the functions that load and save one.
#include <tenon/compile.hpp>
#include <tenon/core/backend.hpp>

#include "file/element_types.hpp"
#include "program.hpp"

namespace tenon {

OnnxUnsupported::~OnnxUnsupported() = default;

std::string to_string(const OnnxPort& port) {
    std::string text = port.dtype ? text_of(port.name, " ", *port.dtype) : port.name;
    if (!port.shape) return text;
    text += port.dtype ? "[" : " [";
    for (std::size_t axis = 0; axis < port.shape->size(); ++axis) {
        const std::int64_t size = (*port.shape)[axis];
        const bool is_named = axis < port.axis_names.size() && !port.axis_names[axis].empty();
        text += text_of(axis > 0 ? ", " : "", size >= 0 ? text_of(size) : is_named ? port.axis_names[axis] : "?");
    }
    return text + "]";
}

Tensors OnnxModel::operator()(const Tensors& inputs) const {
    return program_->run(inputs, members(), is_training());
}

StateDict OnnxModel::run(const StateDict& inputs) const {
    for (const auto& [name, tensor] : inputs) {
        if (std::ranges::count(this->inputs(), name, &OnnxPort::name) > 0) continue;
        std::string list;
        for (const OnnxPort& port : this->inputs()) list += text_of("; it needs the input ", port);
        fail("the model has no input called ", name, list);
    }
    Tensors ordered;
    for (const OnnxPort& port : this->inputs()) {
        if (!inputs.contains(port.name)) fail("the model needs the input ", port);
        ordered.push_back(inputs.at(port.name));
    }
    const Tensors results = (*this)(ordered);
    StateDict by_name;
    for (std::size_t at = 0; at < results.size(); ++at) by_name[outputs()[at].name] = results[at];
    return by_name;
}

const std::vector<OnnxPort>& OnnxModel::inputs() const {
    return program_->model().inputs;
}

const std::vector<OnnxPort>& OnnxModel::outputs() const {
    return program_->model().outputs;
}

void OnnxModel::list_members(nn::Members& members) const {
    members.add("", parameters_);
    members.add("", buffers_);
    if (members.stand_ins != nullptr) members.stand_ins->add(const_cast<OnnxModel*>(this)->program_, program_);
}

Tensors OnnxModel::members() const {
    Tensors all;
    all.reserve(parameters_.size() + buffers_.size());
    for (const auto& [name, parameter] : parameters_) all.push_back(parameter);
    for (const auto& [name, buffer] : buffers_) all.push_back(buffer);
    return all;
}

OnnxModel load_onnx(const std::string& path, const OnnxOptions& options) {
    OnnxModel model;
    const auto load = [&] {
        const auto program = std::make_shared<onnx::Program>(onnx::read_model_file(path), options);
        for (const onnx::Program::Member& member : program->members()) {
            Tensor values = program->take(member);
            // Weights that were stored once have to part.
            if (values.internal_state().use_count() > 1) values = values.clone();
            values = values.to(current_device());
            if (member.is_filter) values = values.channels_last();
            if (member.is_parameter) {
                model.parameters_.emplace_back(member.name, nn::Parameter(values));
            } else {
                model.buffers_.emplace_back(member.name, nn::Buffer(values));
            }
        }
        model.program_ = program;
        model.train(program->trains());
    };
    named(path, [&] { internal::run_unrecorded(load); });
    return model;
}

void save_onnx(const OnnxModel& model, const std::string& path) {
    onnx::write_model_file(model.program_->file_with(model.members(), model.is_training()), path);
}

Tensor load_onnx_tensor(const std::string& path) {
    return named(path, [&] {
        onnx::TensorReader reader(path);
        const onnx::StoredTensor tensor = reader.read(reader.bytes());
        if (!tensor.values.defined()) onnx::lack("the element type ", onnx::element_type(tensor.element_type).name);
        return tensor.values;
    });
}

}  // namespace tenon
