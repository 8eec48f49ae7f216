// Reading and writing along one axis by a tensor of indices.
#include <tenon/ops.hpp>
#include <tenon/pointwise.hpp>

#include "ops/along_axis.hpp"
#include "ops/core_ops.hpp"
#include "tensor/axes.hpp"
#include "tensor/promotion.hpp"

namespace tenon {
namespace internal {
namespace {

const Op& scatter_op = define_op({
    .name = "scatter",
    .shape_rule = base::scatter_layouts,
    .empty_rule = base::scatter_nothing,
    .may_alias = [](const Signature&, std::size_t, std::size_t input) { return input == 0; },
    .index_range = base::positions_along_axis,
});

Attributes attributes_of(IndexedAxis along) {
    return {{"axis", along.axis}, {"wrap", along.wrap}};
}

/// The gradients of `put_along`. Where several elements were written to one place, only the last has an effect.
Grads gradients_of_put(const Saved& saved, const Tensor& grad, IndexedAxis along) {
    const Tensor index = saved[0];
    if (!saved.needs(1)) return {put_along(grad, index, scalar_like(0, grad).expand(index.shape()), along), Tensor()};
    // Lines that share their indices have the same writers.
    Tensor distinct = index;
    for (std::int64_t axis = 0; axis < index.dim(); ++axis) {
        if (axis != along.axis && index.strides()[axis] == 0) distinct = distinct.slice(axis, 0, 1);
    }
    const std::int64_t count = index.size(along.axis);
    const Tensor numbers = arange(count, {count <= INT32_MAX ? DType::i32 : DType::i64, index.device()});
    const Tensor order = slice_index(numbers, distinct.shape(), along.axis);
    Shape shape = distinct.shape();
    shape[along.axis] = grad.size(along.axis);
    const Tensor writers = put_along(scalar_like(-1, order).expand(shape), distinct, order, along);
    return {saved.needs(0) ? where(writers < 0, grad, 0) : Tensor(),
            where(take_along(writers, distinct, along) == order, take_along(grad, index, along), 0)};
}

}  // namespace

Tensor take_along(const Tensor& source, const Tensor& index, IndexedAxis along) {
    return record(Tensor(apply(base::gather_op, {source, index}, attributes_of(along))[0]),
                  {.name = "gather", .inputs = {source}, .saved = {index}},
                  [along](const Saved& saved, const Tensor& grad) {
                      return Grads{spread_along(grad, saved[0], saved.input_shape(0), along)};
                  });
}

Tensor spread_along(const Tensor& grad, const Tensor& index, const Shape& shape, IndexedAxis along) {
    const Tensor wide = widened(grad);
    return add_along(scalar_like(0, wide).expand(shape), index, wide, along);
}

Tensor add_along(const Tensor& base, const Tensor& index, const Tensor& source, IndexedAxis along) {
    const DType wide = base.dtype() == DType::boolean ? DType::i32 : compute_type(base.dtype());
    if (source.dtype() != base.dtype()) fail("the source is ", source.dtype(), ", but the input is ", base.dtype());
    if (wide != base.dtype()) return add_along(base.to(wide), index, source.to(wide), along).to(base.dtype());
    return record(Tensor(apply(base::scatter_add_op, {base, index, source}, attributes_of(along))[0]),
                  {.name = "scatter_add", .inputs = {base, source}, .saved = {index}},
                  [along](const Saved& saved, const Tensor& grad) {
                      return Grads{grad, saved.needs(1) ? take_along(grad, saved[0], along) : Tensor()};
                  });
}

Tensor put_along(const Tensor& base, const Tensor& index, const Tensor& source, IndexedAxis along) {
    return record(Tensor(apply(scatter_op, {base, index, source}, attributes_of(along))[0]),
                  {.name = "scatter", .inputs = {base, source}, .saved = {index}},
                  [along](const Saved& saved, const Tensor& grad) { return gradients_of_put(saved, grad, along); });
}

void write_along(const Tensor& target, const Tensor& index, const Tensor& source, IndexedAxis along, bool accumulate) {
    apply(accumulate ? base::scatter_add_op : scatter_op, {target, index, source}, attributes_of(along), {target});
}

Tensor slice_index(const Tensor& positions, Shape shape, std::int64_t axis) {
    shape[axis] = positions.numel();
    return positions.reshape(along_axis(static_cast<std::int64_t>(shape.size()), axis, shape[axis])).expand(shape);
}

Tensor bounds_passed(const Tensor& bounds, std::int64_t count) {
    const Tensor marks = spread_along(scalar_like(1, bounds).expand(bounds.shape()), bounds, count + 1, {0});
    return cumsum(marks.slice(0, 0, count), 0);
}

Tensor as_index(const Tensor& index) {
    if (!is_index_type(index.dtype()))
        fail("indices must be i64, or other integers than u8, but are ", index.array().layout());
    return index.to(DType::i64);
}

}  // namespace internal

namespace {

using internal::as_index;

Tensor at_least_1d(const Tensor& tensor) {
    return tensor.dim() == 0 ? tensor.reshape(1) : tensor;
}

/// The leading corner of `tensor` that `index` reaches, with the whole of `whole_axis`.
Tensor corner(Tensor tensor, const Tensor& index, std::int64_t whole_axis) {
    const Shape shape = tensor.shape();
    if (index.dim() != tensor.dim()) fail("index ", index.shape(), " and shape ", shape, " differ in rank");
    for (std::int64_t axis = 0; axis < index.dim(); ++axis) {
        if (axis == whole_axis || index.size(axis) == shape[axis]) continue;
        if (index.size(axis) > shape[axis])
            fail("index ", index.shape(), " is larger than shape ", shape, " along axis ", axis);
        tensor = tensor.slice(axis, 0, index.size(axis));
    }
    return tensor;
}

Tensor scatter_with(const char* name, const std::function<decltype(internal::put_along)>& combine, const Tensor& input,
                    std::int64_t dim, const Tensor& index, const Operand& src) {
    const std::int64_t axis = internal::wrap_axis(name, dim, input.shape());
    return named(name, [&] {
        const Tensor whole = at_least_1d(input);
        const Tensor places = at_least_1d(as_index(index));
        const Tensor base = corner(whole, places, axis);
        const Tensor source = src.tensor().dim() == 0 ? internal::scalar_like(src, input).expand(places.shape())
                                                      : corner(src.tensor(), places, -1);
        Tensor result = combine(base, places, source, {axis});
        if (base.shape() != whole.shape()) {
            const Tensor part = std::exchange(result, whole.clone());
            corner(result, places, axis).copy_(part);
        }
        return input.dim() == 0 ? result.reshape({}) : result;
    });
}

}  // namespace

Tensor gather(const Tensor& input, std::int64_t dim, const Tensor& index) {
    const std::int64_t axis = internal::wrap_axis("gather", dim, input.shape());
    return named("gather", [&] {
        const Tensor places = at_least_1d(as_index(index));
        const Tensor result = internal::take_along(corner(at_least_1d(input), places, axis), places, {axis});
        return index.dim() == 0 ? result.reshape({}) : result;
    });
}

Tensor index_select(const Tensor& input, std::int64_t dim, const Tensor& index) {
    const std::int64_t axis = internal::wrap_axis("index_select", dim, input.shape());
    return named("index_select", [&] {
        if (index.dim() > 1) fail("the index must be a vector, but has shape ", index.shape());
        const Tensor source = at_least_1d(input);
        const Tensor result =
            internal::take_along(source, internal::slice_index(as_index(index), source.shape(), axis), {axis});
        return input.dim() == 0 ? result.reshape({}) : result;
    });
}

Tensor scatter(const Tensor& input, std::int64_t dim, const Tensor& index, const Operand& src) {
    return scatter_with("scatter", internal::put_along, input, dim, index, src);
}

Tensor scatter_add(const Tensor& input, std::int64_t dim, const Tensor& index, const Tensor& src) {
    return scatter_with("scatter_add", internal::add_along, input, dim, index, src);
}

Tensor scatter_reduce(const Tensor& input, std::int64_t dim, const Tensor& index, const Tensor& src,
                      ScatterReduction reduce, const ScatterReduceOptions& options) {
    const auto combine = [&](const Tensor& base, const Tensor& places, const Tensor& source,
                             internal::IndexedAxis along) {
        return internal::reduce_along(base, places, source, along.axis, reduce, options.include_self);
    };
    return scatter_with("scatter_reduce", combine, input, dim, index, src);
}

}  // namespace tenon
