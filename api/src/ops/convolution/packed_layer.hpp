// The ops with which compile() runs a layer whose weight stays as it is. docs/kernels.md defines them.
#pragma once

#include <tenon/core/op.hpp>

namespace tenon::internal {

extern const Op& pack_weight_op;
extern const Op& packed_layer_op;

}  // namespace tenon::internal
