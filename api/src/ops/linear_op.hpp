// The ops on images that are linear, so that each and its adjoint are the other's gradient.
#pragma once

#include <tenon/autograd.hpp>

#include "composite.hpp"

namespace tenon::internal {

/// Applies a linear op on images, whose gradient is `adjoint` with the same attributes.
inline Tensor apply_linear(const Op& op, const Op& adjoint, const Tensor& x, const Attributes& attributes) {
    return record(run(op, {x.detach().channels_last()}, attributes), {.name = op.name, .inputs = {x}},
                  [&op, &adjoint, attributes](const Saved&, const Tensor& grad) {
                      return Grads{apply_linear(adjoint, op, grad, attributes)};
                  });
}

}  // namespace tenon::internal
