// Work in dtypes that a device lacks. Tensors keep their dtype and their bytes, and kernels see them as other ones.
#pragma once

#include <tenon/core/op.hpp>

namespace tenon::internal {

/// Whether a kernel for this problem would need a dtype that the device lacks.
bool needs_lacked_dtype(Device device, const Signature& signature, const Layouts& outputs);

/// Whether the problem has an i32 in a place where only a device that lacks i64 is given one.
bool has_narrow_indices(const Op& op, const Signature& signature, const Layouts& outputs);

/// Whether it is a base op. Others are decomposed, or run on the host.
bool can_avoid_lacked_dtypes(const Op& op);

/// Fills the outputs of a base op by applying ops in other dtypes. Returns false, having written nothing, if that
/// would not give the same result.
bool run_without_lacked_dtypes(const Op& op, const Call& call);

}  // namespace tenon::internal
