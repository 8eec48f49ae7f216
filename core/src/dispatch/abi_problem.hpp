// A request in the structs of the C ABI.
#pragma once

#include "backends/device_state.hpp"
#include "prepared.hpp"

namespace tenon::internal {

/// As `kernel` would see it. It borrows from the request.
class AbiProblem {
public:
    AbiProblem(const Kernel& kernel, const Request& request, const Layouts& outputs) {
        const Signature& signature = request.signature;
        tensors_.reserve(signature.inputs.size() + outputs.size());
        for (const ArrayRef input : signature.inputs) {
            const bool is_shown = input && is_visible_to(kernel, input->layout());
            add(is_shown ? &input->layout() : nullptr, is_shown ? alignment_of(*input) : 0, -1);
        }
        for (std::size_t at = 0; at < outputs.size(); ++at) {
            const bool is_given = at < signature.destinations.size() && signature.destinations[at];
            add(outputs[at].get(), is_given ? alignment_of(*signature.destinations[at]) : 16,
                is_given ? request.aliases[at] : -1);
        }
        attributes_.reserve(signature.attributes.all().size());
        for (const Attribute& attribute : signature.attributes.all()) add(attribute);

        const DeviceState& device = request.dispatch.backend->device().state();
        raw_ = {.struct_size = sizeof(tenon_problem),
                .op = request.op.name,
                .device = device.handle(),
                .device_index = device.index(),
                .flags = request.dispatch.flags,
                .thread_count = request.dispatch.thread_count,
                .input_count = static_cast<std::int32_t>(signature.inputs.size()),
                .output_count = static_cast<std::int32_t>(outputs.size()),
                .attribute_count = static_cast<std::int32_t>(attributes_.size()),
                .inputs = tensor_list_.data(),
                .outputs = tensor_list_.data() + signature.inputs.size(),
                .attributes = attribute_list_.data(),
                .opaque_size = request.op.opaque_output >= 0 ? &opaque_size_ : nullptr};
    }

    const tenon_problem* raw() const { return &raw_; }
    tenon_dtype first_dtype() const { return tensors_[0].dtype; }
    std::size_t opaque_size() const { return opaque_size_; }

    /// An alignment of 0 marks an immediate. It borrows from the layout.
    static tenon_tensor tensor_of(const Layout& layout, int alignment, int alias) {
        return {.struct_size = sizeof(tenon_tensor),
                .dtype = static_cast<tenon_dtype>(layout.dtype()),
                .rank = static_cast<std::int32_t>(layout.rank()),
                .shape = layout.shape().data(),
                .strides = layout.strides().data(),
                .alignment = alignment != 0 ? alignment : 8,
                .alias = alias,
                .is_immediate = alignment == 0};
    }

private:
    void add(const Layout* layout, int alignment, int alias) {
        if (layout == nullptr) return tensor_list_.push_back(nullptr);
        tensors_.push_back(tensor_of(*layout, alignment, alias));
        tensor_list_.push_back(&tensors_.back());
    }

    void add(const Attribute& attribute) {
        const std::size_t count = attribute.type == TENON_INTEGERS ? attribute.integers.size() : 1;
        attributes_.push_back({.struct_size = sizeof(tenon_attribute),
                               .name = attribute.name.c_str(),
                               .type = attribute.type,
                               .count = static_cast<std::int32_t>(count),
                               .integers = attribute.integers.data(),
                               .reals = &attribute.real,
                               .text = attribute.text.c_str()});
        attribute_list_.push_back(&attributes_.back());
    }

    std::vector<tenon_tensor> tensors_;
    std::vector<const tenon_tensor*> tensor_list_;
    std::vector<tenon_attribute> attributes_;
    std::vector<const tenon_attribute*> attribute_list_;
    std::size_t opaque_size_ = 0;
    tenon_problem raw_{};
};

}  // namespace tenon::internal
