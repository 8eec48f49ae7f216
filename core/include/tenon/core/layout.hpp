// How a tensor's elements lie in memory.
#pragma once

#include <tenon/core/small_vector.hpp>
#include <tenon/plugin/dtype.hpp>

#include <concepts>
#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace tenon {

/// An integer, and not a bool that has slipped into its place.
template <class T>
concept WholeNumber = std::integral<T> && !std::same_as<T, bool>;

/// A list of sizes, such as `{64, 784}`. A single integer is a list of one.
class Shape : public SmallVector<std::int64_t, 6> {
public:
    Shape() = default;

    template <WholeNumber First, WholeNumber... Rest>
    Shape(First first, Rest... rest) {
        push_back(static_cast<std::int64_t>(first));
        (push_back(static_cast<std::int64_t>(rest)), ...);
    }

    Shape(const std::vector<std::int64_t>& sizes) { append(sizes); }

    /// A negative position counts from the last. One that is out of range throws.
    template <std::convertible_to<std::int64_t> Position>
    const std::int64_t& operator[](Position position) const {
        const auto given = static_cast<std::int64_t>(position);
        const std::size_t at = std::is_unsigned_v<Position> || given >= 0 ? given : given + size();
        if (at >= size()) fail_for_position(given);
        return data()[at];
    }

    template <std::convertible_to<std::int64_t> Position>
    std::int64_t& operator[](Position position) {
        return const_cast<std::int64_t&>(std::as_const(*this)[position]);
    }

    /// `count` copies of `value`.
    static Shape filled(std::size_t count, std::int64_t value);

    /// The entries from `start` up to `stop`.
    Shape part(std::size_t start, std::size_t stop) const;

    /// The product of the entries.
    std::int64_t numel() const;

    friend bool operator==(const Shape& a, const Shape& b) { return static_cast<const SmallVector&>(a) == b; }

private:
    [[noreturn]] void fail_for_position(std::int64_t position) const;
};

/// Strides, in elements.
using Strides = Shape;

/// A list of axes, or of one value per axis.
using Axes = Shape;

/// "[2, 3]".
std::string to_string(const Shape& shape);

/// The shape that `a` and `b` broadcast to, by NumPy's rule.
Shape broadcast_shapes(const Shape& a, const Shape& b);

class Layout;

/// Layouts never change, so arrays and plans share them.
using LayoutPtr = std::shared_ptr<const Layout>;

/// A dtype, a shape and strides.
class Layout {
public:
    /// Throws if a size or stride is negative, or if the array could not be addressed in 63 bits.
    Layout(DType dtype, Shape shape, Strides strides);

    static LayoutPtr strided(DType dtype, Shape shape, Strides strides);

    /// Row-major.
    static LayoutPtr contiguous(DType dtype, const Shape& shape);

    /// Axis 1 innermost and the others row-major: NHWC for an image. Below rank 2 it is row-major.
    static LayoutPtr channels_last(DType dtype, const Shape& shape);

    /// Without gaps, with the axes in the memory order of `model`, which has the same rank.
    static LayoutPtr ordered_like(DType dtype, const Shape& shape, const Layout& model);

    /// Bytes that mean something only to the kernel that `writer` stands for, and to its partner.
    static LayoutPtr opaque(std::size_t bytes, const void* writer);

    /// Null unless the layout is opaque.
    const void* writer() const { return writer_; }

    DType dtype() const { return dtype_; }
    const Shape& shape() const { return shape_; }
    const Strides& strides() const { return strides_; }
    std::int64_t rank() const { return static_cast<std::int64_t>(shape_.size()); }
    std::int64_t numel() const { return numel_; }

    /// Bytes from the start of the first element to the end of the last.
    std::size_t extent_bytes() const { return extent_ * size_of(dtype_); }

    bool is_contiguous() const;
    bool is_channels_last() const;

    /// Whether the elements fill their extent exactly once, in some axis order.
    bool is_dense() const { return extent_ == numel_ && !may_overlap(); }

    /// False if the strides prove that all elements are distinct.
    bool may_overlap() const;

    /// Whether the shapes are equal, and the strides too along every axis longer than 1.
    bool addresses_like(const Layout& other) const;

    std::size_t hash() const { return hash_; }
    bool operator==(const Layout& other) const = default;

private:
    std::size_t hash_ = 0;
    DType dtype_;
    Shape shape_;
    Strides strides_;
    std::int64_t numel_ = 1;
    std::int64_t extent_ = 1;
    const void* writer_ = nullptr;
};

/// "f32[2, 3]".
std::string to_string(const Layout& layout);

}  // namespace tenon
#pragma GCC visibility pop
