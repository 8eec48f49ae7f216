// Differentiable forms of the indexed base ops, for operands that already have matching shapes.
#pragma once

#include <tenon/ops/indexing.hpp>

namespace tenon::internal {

/// An axis to index along, and whether negative indices count from its end.
struct IndexedAxis {
    std::int64_t axis;
    bool wrap = false;
};

Tensor take_along(const Tensor& source, const Tensor& index, IndexedAxis along);
Tensor add_along(const Tensor& base, const Tensor& index, const Tensor& source, IndexedAxis along);
Tensor put_along(const Tensor& base, const Tensor& index, const Tensor& source, IndexedAxis along);

/// `scatter_reduce`.
Tensor reduce_along(const Tensor& base, const Tensor& index, const Tensor& source, std::int64_t axis,
                    ScatterReduction reduce, bool include_self);

/// Whether `scatter_add` takes this dtype as it is.
inline bool can_accumulate_in(DType dtype) {
    return dtype != DType::boolean && compute_type(dtype) == dtype;
}

/// `put_along`, or `add_along` for such a dtype, in place and without a gradient. It touches no other elements.
void write_along(const Tensor& target, const Tensor& index, const Tensor& source, IndexedAxis along, bool accumulate);

/// The gradient of `take_along` for a source of `shape`.
Tensor spread_along(const Tensor& grad, const Tensor& index, const Shape& shape, IndexedAxis along);

/// The vector `positions`, repeated to index whole slices of `shape` along `axis`.
Tensor slice_index(const Tensor& positions, Shape shape, std::int64_t axis);

/// As i64. Throws unless it is i64 or i32.
Tensor as_index(const Tensor& index);

/// For each of `count` positions, how many of `bounds` are at most that. One outside [0, count] is a bad index.
Tensor bounds_passed(const Tensor& bounds, std::int64_t count);

}  // namespace tenon::internal
