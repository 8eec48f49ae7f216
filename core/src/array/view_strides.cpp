#include "view_strides.hpp"

namespace tenon::internal {

std::optional<Strides> view_strides(const Layout& layout, const Shape& shape) {
    if (layout.is_contiguous()) return Layout::contiguous(layout.dtype(), shape)->strides();
    Strides strides = Strides::filled(shape.size(), 1);
    // From the innermost axis outwards, old axes are merged into an evenly spaced run, and new ones are cut from it.
    std::size_t old_axis = layout.rank();
    std::int64_t run = 1;
    std::int64_t stride = 1;
    for (std::size_t axis = shape.size(); axis-- > 0;) {
        while (run % shape[axis] != 0) {
            const std::int64_t size = layout.shape()[--old_axis];
            if (size == 1) continue;
            if (run == 1) stride = layout.strides()[old_axis];
            if (layout.strides()[old_axis] != stride * run) return std::nullopt;
            run *= size;
        }
        strides[axis] = stride;
        stride *= shape[axis];
        run /= shape[axis];
    }
    return strides;
}

Array broadcast_to(const Array& array, const Shape& shape) {
    Strides strides = Strides::filled(shape.size(), 0);
    const std::size_t first = shape.size() - array.shape().size();
    for (std::size_t axis = first; axis < shape.size(); ++axis) {
        if (array.shape()[axis - first] > 1) strides[axis] = array.strides()[axis - first];
    }
    return array.view(shape, std::move(strides));
}

Array without_repeats(const Array& array) {
    Shape shape = array.shape();
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        if (array.strides()[axis] == 0) shape[axis] = 1;
    }
    return array.view(std::move(shape), array.strides());
}

}  // namespace tenon::internal
