// Winograd's method mixes the pixels of a tile, so its error does not follow each result's own terms as the oracle's
// bounds do. docs/kit/differential-testing.md derives the bound that it has instead.
#pragma once

#include <tenon/core/backend.hpp>
#include <tenon/core/op.hpp>
#include "comparison.hpp"

namespace tenon::differential {

/// Adds that bound to `expected` if the kernel is a convolution, or a gradient of one, of variant `winograd2` or
/// `winograd4`.
void allow_for_winograd(const KernelInfo& kernel, const Call& call, Estimate& expected);

/// After such a kernel has run on the CPU: throws KernelFault if its result is outside the bound, and else replaces it
/// with the oracle's, so that the ordinary bounds hold for whatever is computed from it. Other kernels are left alone.
void settle_winograd(const Op& op, const Call& call, const KernelInfo& kernel);

}  // namespace tenon::differential
