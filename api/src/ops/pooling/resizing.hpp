// What `interpolate` and adaptive pooling have in common: they are linear, and resize each spatial axis by itself.
#pragma once

#include "ops/composite.hpp"
#include "ops/window.hpp"
#include "tensor/axes.hpp"

namespace tenon::internal {

/// Throws unless the image has one to three spatial axes, none of them empty.
inline Shape spatial_sizes(const Shape& image) {
    if (image.size() < 3 || image.size() > 5)
        fail("the input must be [N, C] and one to three spatial axes, but has shape ", image);
    const auto rank = static_cast<std::int64_t>(image.size()) - 2;
    return checked_per_axis("input's spatial size", image.part(2, image.size()), rank, 1);
}

/// The shape rule. The attribute `shape` is that of the forward op's input, and `size` has its output's spatial sizes.
template <bool IsAdjoint>
Layouts resize_layouts(const Signature& signature) {
    const Shape& original = signature.attributes.integers("shape");
    const auto rank = static_cast<std::int64_t>(spatial_sizes(original).size());
    Shape resized = original.part(0, 2);
    resized.append(checked_per_axis("size", signature.attributes.integers("size"), rank, 1));
    const DType dtype = floating_input(signature).dtype();
    expect_input(signature, 0, IsAdjoint ? "gradient" : "input", dtype, IsAdjoint ? resized : original);
    return {Layout::channels_last(dtype, IsAdjoint ? original : resized)};
}

/// Writes `source` to `target` through `resize(pixels, axis, size)` for each axis whose size differs. `pixels` is
/// `[n, spatial..., c]`, so that an index moves a whole pixel.
template <class Resize>
void resize_each_axis(const Tensor& source, const Tensor& target, Resize&& resize) {
    const Axes channels_last = moving_axis(source.dim(), 1, source.dim() - 1);
    const Tensor result = target.permute(channels_last);
    Tensor pixels = source.permute(channels_last);
    for (std::int64_t axis = 1; axis < source.dim() - 1; ++axis) {
        if (pixels.size(axis) != result.size(axis)) pixels = resize(pixels, axis, result.size(axis));
    }
    result.copy_(pixels);
}

}  // namespace tenon::internal
