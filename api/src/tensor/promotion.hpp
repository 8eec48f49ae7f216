// Rules about dtypes that several families of ops share.
#pragma once

#include <tenon/tensor.hpp>

namespace tenon::internal {

/// 0 for bool, 1 for integers and 2 for floats.
inline int kind_of(DType dtype) {
    return is_floating(dtype) ? 2 : dtype == DType::boolean ? 0 : 1;
}

/// Whether it can hold positions. PyTorch takes u8 for a mask, so that is left out.
inline bool is_index_type(DType dtype) {
    return kind_of(dtype) == 1 && dtype != DType::u8;
}

/// Throws if `value` is beyond an integer dtype's range, or is finite and would become an infinity.
void require_representable(Scalar value, DType dtype);

/// The same for those operands that are numbers, which `op` may copy into its result.
void require_numbers_fit(const char* op, List<TensorRef> operands, DType dtype);

/// Throws if any of `operands` is bool.
void reject_bool(const char* op, List<TensorRef> operands);

/// A number or a 0-d tensor as a 0-d tensor of the dtype and device of `model`. Other tensors are returned as they are.
Tensor scalar_like(const Operand& value, const Tensor& model);

/// An operand of a product: in Autocast's dtype if that is in force, unless it is f64 or not floating.
Tensor autocast_down(const Tensor& tensor);

/// The dtype for an op that needs range or precision: under Autocast, f32 in place of a 16-bit float.
DType autocast_up(DType dtype);

inline Tensor autocast_up(const Tensor& tensor) {
    return tensor.to(autocast_up(tensor.dtype()));
}

/// In f32 if it is a 16-bit float, so that a chain of ops rounds only once.
inline Tensor widened(const Tensor& tensor) {
    return is_floating(tensor.dtype()) ? tensor.to(compute_type(tensor.dtype())) : tensor;
}

}  // namespace tenon::internal
