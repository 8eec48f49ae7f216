// Writing a composite's shape rule and decomposition in terms of tensors.
#pragma once

#include <tenon/tensor.hpp>

#include "array/recorder.hpp"

namespace tenon::internal {

/// An operand as a tensor with no history; undefined if it is left out.
inline Tensor operand(List<ArrayRef> operands, std::size_t index) {
    return index < operands.size() && operands[index] ? Tensor(*operands[index]) : Tensor();
}

inline Tensor input(const Call& call, std::size_t index) {
    return operand(call.inputs, index);
}

inline Tensor output(const Call& call, std::size_t index) {
    return operand(call.outputs, index);
}

/// Applies an op with one output.
inline Tensor run(const Op& op, List<ArrayRef> inputs, const Attributes& attributes = {}) {
    return Tensor(std::move(apply(op, inputs, attributes)[0]));
}

/// Whether a check can read its values without waiting for a device or ending a graph.
inline bool can_read_at_once(const Tensor& tensor) {
    return tensor.device().is_cpu() && Recorder::active() == nullptr;
}

/// The first input, which must be floating.
inline const Layout& floating_input(const Signature& signature, std::size_t index = 0) {
    const Layout& layout = signature.input(index);
    if (!is_floating(layout.dtype())) fail("the input must be floating, but is ", layout);
    return layout;
}

/// Throws unless an input has this dtype and shape. `role` names it in the message.
inline void expect_input(const Signature& signature, std::size_t index, const char* role, DType dtype,
                         const Shape& shape) {
    const Layout& layout = signature.input(index);
    if (layout.dtype() != dtype || layout.shape() != shape)
        fail("the ", role, " must be ", dtype, shape, ", but is ", layout);
}

}  // namespace tenon::internal
