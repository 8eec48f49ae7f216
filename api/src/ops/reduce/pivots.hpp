// Means that may be far larger than the spread around them. They are summed as distances from a *pivot*, which is one
// of the elements, so they lose no digits, and that of a constant is exact.
#pragma once

#include <tenon/tensor.hpp>

namespace tenon::internal {

/// The mean over `axes`, which are kept with size 1, in the wide type and without history.
Tensor pivoted_mean(const Tensor& x, const Axes& axes);

/// `x`, which has the wide type, less its mean over `axes`. It can be differentiated.
Tensor deviations(const Tensor& x, const Axes& axes);

/// The sum of the squared `deviations` over `divisor`, or its root, with the axes kept and no gradient. x must have
/// elements.
Tensor spread_in_one_op(const Tensor& x, const Axes& axes, double divisor, bool is_root);

}  // namespace tenon::internal
