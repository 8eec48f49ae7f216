// The ops that connect processes. docs/kernels.md defines them.
#pragma once

#include <tenon/core/op.hpp>

namespace tenon::internal {

extern const Op& all_reduce_op;
extern const Op& broadcast_op;
extern const Op& all_gather_op;
extern const Op& barrier_op;

extern const Op& join_world_op;
extern const Op& communicator_id_op;
extern const Op& connect_op;

/// Whether any plugin offers a kernel for `op` on `device`.
bool has_kernel(const Op& op, Device device);

}  // namespace tenon::internal
