// The modes of `interpolate` that have no op of their own.
#pragma once

#include <tenon/ops/interpolate.hpp>

namespace tenon::internal {

/// Resizes one axis by `bicubic` or `nearest_exact`, or with `antialias`. `factor` is the scale_factor, or 0.
Tensor filter_axis(const Tensor& x, std::int64_t axis, std::int64_t size, double factor,
                   const InterpolateOptions& options);

}  // namespace tenon::internal
