// Draws that have no formula, with implicit gradients: as a parameter changes, a draw moves so as to stay at its
// quantile.
#pragma once

#include <tenon/tensor.hpp>

namespace tenon::internal {

/// The least normal number of a floating dtype, below which no draw falls.
double tiniest(DType dtype);

/// A positive draw for each concentration, at the rate 1.
Tensor draw_gamma(const Tensor& concentration);

/// A draw for each vector along the last axis. No share is 0 or 1.
Tensor draw_dirichlet(const Tensor& concentration);

}  // namespace tenon::internal
