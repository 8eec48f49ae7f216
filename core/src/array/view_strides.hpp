// Other ways to see the same elements.
#pragma once

#include <tenon/core/array.hpp>

#include <optional>

namespace tenon::internal {

/// The strides with which `shape` walks the same elements in the same order, if there are any.
std::optional<Strides> view_strides(const Layout& layout, const Shape& shape);

/// `array`, repeated by strides of 0 to a shape that it broadcasts to.
Array broadcast_to(const Array& array, const Shape& shape);

/// `shape`, with size 1 along `axes`: what a reduction over them leaves.
inline Shape reduced_shape(Shape shape, const Axes& axes) {
    for (const std::int64_t axis : axes) shape[axis] = 1;
    return shape;
}

/// `array`, with size 1 along each axis that has a stride of 0.
Array without_repeats(const Array& array);

}  // namespace tenon::internal
