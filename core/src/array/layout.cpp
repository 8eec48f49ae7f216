#include <tenon/core/error.hpp>
#include <tenon/core/layout.hpp>

#include "axis_order.hpp"
#include "process/hash.hpp"

namespace tenon {
namespace {

Axes row_major_order(std::size_t rank) {
    Axes order;
    for (std::size_t axis = 0; axis < rank; ++axis) order.push_back(static_cast<std::int64_t>(axis));
    return order;
}

Axes channels_last_order(std::size_t rank) {
    Axes order = row_major_order(rank);
    if (rank > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
    return order;
}

LayoutPtr packed(DType dtype, const Shape& shape, const Axes& order) {
    Strides strides = Strides::filled(shape.size(), 1);
    std::int64_t stride = 1;
    for (std::size_t at = order.size(); at-- > 0;) {
        strides[order[at]] = stride;
        if (__builtin_mul_overflow(stride, std::max<std::int64_t>(shape[order[at]], 1), &stride)) {
            fail("shape ", shape, " is too large to address");
        }
    }
    return Layout::strided(dtype, shape, std::move(strides));
}

bool is_packed(const Layout& layout, const Axes& order) {
    if (layout.numel() == 0) return true;
    std::int64_t expected = 1;
    for (std::size_t at = order.size(); at-- > 0;) {
        const std::int64_t size = layout.shape()[order[at]];
        if (size != 1 && layout.strides()[order[at]] != expected) return false;
        expected *= size;
    }
    return true;
}

}  // namespace

Axes internal::memory_order(const Layout& layout) {
    const Strides& strides = layout.strides();
    Axes places;
    for (std::int64_t axis = 0; axis < layout.rank(); ++axis) {
        if (layout.shape()[axis] > 1 && strides[axis] > 0) places.push_back(axis);
    }
    Axes sorted = places;
    std::sort(sorted.begin(), sorted.end(),
              [&](auto a, auto b) { return strides[a] != strides[b] ? strides[a] > strides[b] : a < b; });
    Axes order = row_major_order(layout.rank());
    for (std::size_t at = 0; at < places.size(); ++at) order[places[at]] = sorted[at];
    return order;
}

Shape Shape::filled(std::size_t count, std::int64_t value) {
    Shape result;
    result.resize(count, value);
    return result;
}

void Shape::fail_for_position(std::int64_t position) const {
    fail("there is no axis ", position, " in ", *this);
}

Shape Shape::part(std::size_t start, std::size_t stop) const {
    Shape result;
    for (std::size_t at = start; at < stop; ++at) result.push_back((*this)[at]);
    return result;
}

std::int64_t Shape::numel() const {
    std::int64_t product = 1;
    for (const std::int64_t size : *this) {
        if (__builtin_mul_overflow(product, size, &product)) fail("shape ", *this, " is too large to address");
    }
    return product;
}

std::string to_string(const Shape& shape) {
    std::string text = "[";
    for (const std::int64_t size : shape) text += text_of(text.size() > 1 ? ", " : "", size);
    return text + "]";
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
    const Shape& shorter = a.size() < b.size() ? a : b;
    Shape result = a.size() < b.size() ? b : a;
    for (std::size_t at = 0; at < shorter.size(); ++at) {
        std::int64_t& size = result[result.size() - shorter.size() + at];
        if (size == 1) size = shorter[at];
        if (shorter[at] != 1 && shorter[at] != size) fail("shapes ", a, " and ", b, " cannot be broadcast together");
    }
    return result;
}

Layout::Layout(DType dtype, Shape shape, Strides strides)
    : hash_(static_cast<std::size_t>(dtype) + 1),
      dtype_(dtype),
      shape_(std::move(shape)),
      strides_(std::move(strides)) {
    if (shape_.size() != strides_.size()) fail("shape ", shape_, " and strides ", strides_, " differ in length");
    bool overflows = false;
    for (std::size_t axis = 0; axis < shape_.size(); ++axis) {
        if (shape_[axis] < 0) fail("shape ", shape_, " has a negative size");
        if (strides_[axis] < 0) fail("strides ", strides_, " must not be negative");
        std::int64_t reach = 0;
        overflows |= __builtin_mul_overflow(std::max<std::int64_t>(shape_[axis] - 1, 0), strides_[axis], &reach);
        overflows |= __builtin_add_overflow(extent_, reach, &extent_);
        hash_ = internal::mix(internal::mix(hash_, shape_[axis]), strides_[axis]);
    }
    numel_ = shape_.numel();
    if (overflows || std::max(extent_, numel_) > INT64_MAX / 16) fail("shape ", shape_, " is too large to address");
    if (numel_ == 0) extent_ = 0;
}

LayoutPtr Layout::strided(DType dtype, Shape shape, Strides strides) {
    return std::make_shared<const Layout>(dtype, std::move(shape), std::move(strides));
}

LayoutPtr Layout::contiguous(DType dtype, const Shape& shape) {
    return packed(dtype, shape, row_major_order(shape.size()));
}

LayoutPtr Layout::opaque(std::size_t bytes, const void* writer) {
    auto layout = std::make_shared<Layout>(DType::u8, bytes, 1);
    layout->writer_ = writer;
    return layout;
}

LayoutPtr Layout::channels_last(DType dtype, const Shape& shape) {
    return packed(dtype, shape, channels_last_order(shape.size()));
}

LayoutPtr Layout::ordered_like(DType dtype, const Shape& shape, const Layout& model) {
    return packed(dtype, shape, internal::memory_order(model));
}

bool Layout::is_contiguous() const {
    return is_packed(*this, row_major_order(shape_.size()));
}

bool Layout::is_channels_last() const {
    return is_packed(*this, channels_last_order(shape_.size()));
}

bool Layout::may_overlap() const {
    if (numel_ <= 1) return false;
    const Axes order = internal::memory_order(*this);
    std::int64_t reach = 0;
    for (std::size_t at = order.size(); at-- > 0;) {
        const std::int64_t axis = order[at];
        if (shape_[axis] > 1 && strides_[axis] <= reach) return true;
        reach += (shape_[axis] - 1) * strides_[axis];
    }
    return false;
}

bool Layout::addresses_like(const Layout& other) const {
    if (this == &other) return true;
    if (shape_ != other.shape_) return false;
    for (std::size_t axis = 0; axis < shape_.size(); ++axis) {
        if (shape_[axis] > 1 && strides_[axis] != other.strides_[axis]) return false;
    }
    return true;
}

std::string to_string(const Layout& layout) {
    return text_of(layout.dtype(), layout.shape());
}

}  // namespace tenon
