// Resizing images.
#pragma once

#include <tenon/tensor.hpp>

#pragma GCC visibility push(default)
namespace tenon {

/// `linear` takes one spatial axis, `bilinear` and `bicubic` two, `trilinear` three, and the others one to three.
enum class InterpolationMode { nearest, linear, bilinear, trilinear, bicubic, area, nearest_exact };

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
    /// Lines up the centres of the corner pixels, instead of their outer edges. It is for the linear modes and
    /// `bicubic`.
    bool align_corners = false;
    /// Uses `scale_factor` only to find the size.
    bool recompute_scale_factor = false;
    /// Widens the filter of `bilinear` or `bicubic` when it shrinks an image, as Pillow does.
    bool antialias = false;
};

/// Resizes the spatial axes of `[N, C, spatial...]`. The result is channels-last in memory.
Tensor interpolate(const Tensor& input, const InterpolateOptions& options);

}  // namespace tenon
#pragma GCC visibility pop
