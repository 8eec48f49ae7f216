// Resizing images.
#pragma once

#include <tenon/tensor.hpp>

#pragma GCC visibility push(default)
namespace tenon {

/// `nearest` takes one to three spatial axes, and the others one, two and three.
enum class InterpolationMode { nearest, linear, bilinear, trilinear };

/// One factor for all spatial axes, or one for each: `2` or `{2, 1.5}`.
struct ScaleFactors {
    ScaleFactors() = default;

    template <Element First, Element... Rest>
    ScaleFactors(First first, Rest... rest) : values{static_cast<double>(first), static_cast<double>(rest)...} {}

    SmallVector<double, 3> values;
};

/// Options of `interpolate`, which needs either `size` or `scale_factor`.
struct InterpolateOptions {
    /// The output's spatial size: one value for all axes, or one for each.
    Axes size = {};
    /// The output's size is the input's times this, rounded down.
    ScaleFactors scale_factor = {};
    InterpolationMode mode = InterpolationMode::nearest;
    /// Lines up the centres of the corner pixels, instead of their outer edges. It is not for `nearest`.
    bool align_corners = false;
};

/// Resizes the spatial axes of `[N, C, spatial...]`. The result is channels-last in memory.
Tensor interpolate(const Tensor& input, const InterpolateOptions& options);

}  // namespace tenon
#pragma GCC visibility pop
