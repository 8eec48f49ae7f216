#include "reference_call.hpp"

#include <algorithm>

#include "backends/registry.hpp"

namespace tenon::internal {
namespace {

constexpr std::string_view reference_name = "cpu_reference";

}  // namespace

bool ReferenceCall::can_replace(const Kernel& kernel, const Op& op) {
    if (kernel.info.device_kind != "cpu" || kernel.info.plugin == reference_name || op.is_collective) return false;
    const auto is_for_op = [&](const Kernel& other) { return other.info.op == op.name; };
    return op.decompose != nullptr ||
           std::ranges::any_of(Registry::instance().find_plugin(reference_name)->kernels, is_for_op);
}

ReferenceCall::ReferenceCall(const Request& request, const Layouts& outputs)
    : op_(request.op), attributes_(request.signature.attributes), input_count_(request.signature.inputs.size()) {
    for (const ArrayRef input : request.signature.inputs) {
        const bool is_read = input && input->layout().writer() == nullptr;
        operands_.push_back(is_read ? Operand{input->layout_ptr(), input->is_immediate()} : Operand());
    }
    for (const LayoutPtr& output : outputs) operands_.push_back({output});
}

Array ReferenceCall::Operand::at(void* buffer, std::size_t offset) const {
    if (!layout) return {};
    if (!is_immediate)
        return {std::make_shared<Storage>(Device::cpu(), buffer, offset + layout->extent_bytes(), nullptr), layout,
                offset};
    return layout->dtype() == DType::f64 ? Array::immediate(*static_cast<const double*>(buffer))
                                         : Array::immediate(*static_cast<const std::int64_t*>(buffer));
}

void ReferenceCall::run(List<void*> buffers, List<std::size_t> offsets) const {
    std::vector<Array> arrays;
    for (std::size_t at = 0; at < operands_.size(); ++at) arrays.push_back(operands_[at].at(buffers[at], offsets[at]));
    const std::vector<ArrayRef> references(arrays.begin(), arrays.end());
    const List<ArrayRef> all = references;
    const BackendScope scope(reference_name);
    apply(op_, all.part(0, input_count_), attributes_, all.part(input_count_, all.size() - input_count_));
}

}  // namespace tenon::internal
