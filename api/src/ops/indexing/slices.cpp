// Writing whole slices by index or by a mask, and gathering with broadcasts.
#include <tenon/ops.hpp>
#include <tenon/pointwise.hpp>

#include "ops/along_axis.hpp"
#include "tensor/axes.hpp"
#include "tensor/image_order.hpp"
#include "tensor/promotion.hpp"

namespace tenon {
namespace {

using namespace internal;

/// The index of each element in the slices of `whole` at `index`.
Tensor places_of(const Tensor& whole, std::int64_t axis, const Tensor& index) {
    if (index.dim() > 1) fail("the index must be 0-d or 1-d, but is ", index.shape());
    return slice_index(as_index(index), whole.shape(), axis);
}

Tensor combine_slices(const char* name, decltype(put_along)* combine, const Tensor& input, std::int64_t dim,
                      const Tensor& index, const Tensor& source) {
    const std::int64_t axis = wrap_axis(name, dim, input.shape());
    if (input.dim() == 0)
        return combine_slices(name, combine, input.reshape(1), 0, index, source.flatten()).reshape({});
    return named(name, [&] {
        const Tensor places = places_of(input, axis, index);
        const Tensor slices = source.dim() == 0 ? source.reshape(1) : source;
        if (slices.shape() != places.shape()) {
            fail("input ", input.shape(), " with ", index.numel(), " positions along axis ", axis,
                 " needs a source of shape ", places.shape(), ", not ", source.shape());
        }
        return combine(input, places, slices, {axis});
    });
}

}  // namespace

Tensor index_add(const Tensor& input, std::int64_t dim, const Tensor& index, const Tensor& source) {
    return combine_slices("index_add", add_along, input, dim, index, source);
}

Tensor index_copy(const Tensor& input, std::int64_t dim, const Tensor& index, const Tensor& source) {
    return combine_slices("index_copy", put_along, input, dim, index, source);
}

Tensor index_fill(const Tensor& input, std::int64_t dim, const Tensor& index, const Operand& value) {
    const std::int64_t axis = wrap_axis("index_fill", dim, input.shape());
    if (input.dim() == 0) return index_fill(input.reshape(1), 0, index, value).reshape({});
    return named("index_fill", [&] {
        const Tensor blank = zeros(input.size(axis), {.dtype = DType::boolean, .device = input.device()});
        const Tensor places = places_of(blank, 0, index);
        const Tensor is_filled = put_along(blank, places, scalar_like(true, blank).expand(places.shape()), {0, true});
        return masked_fill(input, is_filled.reshape(along_axis(input.dim(), axis, input.size(axis))), value);
    });
}

Tensor take_along_dim(const Tensor& input, const Tensor& indices, std::optional<std::int64_t> dim) {
    const std::int64_t axis = wrap_axis("take_along_dim", dim.value_or(0), input.shape());
    if (!dim) return take_along_dim(regrouped(input, input.numel()), regrouped(indices, indices.numel()), 0);
    return named("take_along_dim", [&] {
        if (input.dim() != indices.dim())
            fail("input ", input.shape(), " and indices ", indices.shape(), " differ in rank");
        if (input.dim() == 0) return gather(input, 0, indices);
        Shape own = input.shape(), wanted = indices.shape();
        own[axis] = wanted[axis] = 1;
        own = wanted = broadcast_shapes(own, wanted);
        own[axis] = input.size(axis);
        wanted[axis] = indices.size(axis);
        return take_along(input.expand(own), as_index(indices).expand(wanted), {axis, true});
    });
}

Tensor masked_scatter(const Tensor& input, const Tensor& mask, const Tensor& source) {
    return named("masked_scatter", [&] {
        if (mask.dtype() != DType::boolean) fail("the mask must be bool, but is ", mask.array().layout());
        if (source.dtype() != input.dtype()) fail("the input is ", input.dtype(), " and the source ", source.dtype());
        const Shape shape = broadcast_shapes(input.shape(), mask.shape());
        const Tensor flags = regrouped(mask.expand(shape), shape.numel());
        const Tensor line = regrouped(source, source.numel());
        // What the mask leaves out reads from all over the source, so that the gradient's zeros do not meet in one sum.
        // In place of an empty source it reads a spare element, and the others are out of range.
        const auto place = [](Value flag, Value number, Value size, Value count) {
            const Value ratio = size.as(DType::f32) / count.as(DType::f32);
            const Value any = minimum((expression::position().as(DType::f32) * ratio).as(DType::i64), size - 1);
            return where(flag, number - minimum(size, 1), maximum(any, 0));
        };
        const Tensor places(map_elements(
            DType::i64, {flags, cumsum(flags, 0), Array::immediate(line.numel()), Array::immediate(flags.numel())},
            place)[0]);
        const Tensor values = take_along(line.numel() > 0 ? line : pad(line, {0, 1}), places, {0});
        return where(mask, regrouped(values, shape), input);
    });
}

}  // namespace tenon
