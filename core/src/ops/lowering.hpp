// The dtypes and opcodes of ABI 1.1, for kernels that know only those of 1.0.
#pragma once

#include <tenon/core/backend.hpp>
#include <tenon/core/op.hpp>

namespace tenon::internal {

/// Those of a problem's buffers and programs, a region's included.
SmallVector<DType, 8> dtypes_in(const Signature& signature, const Layouts& outputs);

/// The earliest minor version of the ABI that has every dtype and opcode of a problem, those inside a region included.
int minor_version_of(const Signature& signature, const Layouts& outputs);

/// Whether the problem holds only dtypes and opcodes that the kernel knows and its device has.
bool may_be_shown(const KernelInfo& kernel, Device device, const Op& op, const Signature& signature,
                  const Layouts& outputs);

/// Whether it is one of the ops that take integers of any size and have no decomposition.
bool can_lower(const Op& op);

/// Fills the outputs of such an op by applying ops of ABI 1.0.
void lower(const Op& op, const Call& call);

}  // namespace tenon::internal
