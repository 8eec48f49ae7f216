// The ops that return views: only shape, strides and offset change.
#include <tenon/ops/shape.hpp>

#include "array/view_strides.hpp"
#include "autograd/graph.hpp"
#include "tensor/axes.hpp"
#include "tensor/image_order.hpp"

namespace tenon {
namespace {

using internal::record_view;
using internal::view_strides;
using internal::wrap_axis;

Tensor restore_shape(const Tensor& grad, const Shape& shape) {
    return reshape(grad, shape);
}

Shape resolve_wildcard(const char* op, const Shape& shape, const Shape& from) {
    Shape sizes = shape;
    std::int64_t* wildcard = std::find(sizes.begin(), sizes.end(), -1);
    if (wildcard != sizes.end()) *wildcard = 1;
    const bool is_valid = std::all_of(sizes.begin(), sizes.end(), [](std::int64_t size) { return size >= 0; });
    const bool is_ambiguous = wildcard != sizes.end() && sizes.numel() == 0;
    if (is_valid && wildcard != sizes.end() && !is_ambiguous) *wildcard = from.numel() / sizes.numel();
    if (!is_valid || is_ambiguous || sizes.numel() != from.numel())
        fail(op, ": cannot turn shape ", from, " into ", shape);
    return sizes;
}

std::int64_t existing_axis(const char* op, const Tensor& input, std::int64_t dim) {
    if (input.dim() == 0) fail(op, ": a 0-d tensor has no axis ", dim);
    return wrap_axis(op, dim, input.shape());
}

Array sliced(const Array& array, std::int64_t axis, std::int64_t start, std::int64_t length, std::int64_t step = 1) {
    Shape shape = array.shape();
    Strides strides = array.strides();
    shape[axis] = length;
    if (length > 1) strides[axis] *= step;
    return array.view(std::move(shape), std::move(strides), start * array.strides()[axis]);
}

Tensor reshaped_view(const Tensor& input, Shape shape, Strides strides) {
    return record_view("reshape", input.array().view(std::move(shape), std::move(strides)), input, restore_shape);
}

Tensor reshaped_copy(const Tensor& input, const Shape& shape) {
    const Tensor copy = input.is_contiguous() ? input.clone() : input.contiguous();
    return reshaped_view(copy, shape, Layout::contiguous(input.dtype(), shape)->strides());
}

}  // namespace

Tensor reshape(const Tensor& input, const Shape& shape) {
    Shape sizes = resolve_wildcard("reshape", shape, input.shape());
    const std::optional<Layout> row_major = internal::layout_if_row_major(input);
    if (row_major && view_strides(*row_major, sizes)) return view(input, sizes);
    if (row_major) return reshaped_copy(input, sizes);
    std::optional<Strides> strides = view_strides(input.array().layout(), sizes);
    return strides ? reshaped_view(input, std::move(sizes), std::move(*strides)) : reshaped_copy(input, sizes);
}

Tensor view(const Tensor& input, const Shape& shape) {
    Shape sizes = resolve_wildcard("view", shape, input.shape());
    if (std::optional<Strides> strides = view_strides(input.array().layout(), sizes))
        return reshaped_view(input, std::move(sizes), std::move(*strides));

    // PyTorch would refuse too where the program itself has turned or cut a matrix. Any other order may be an image's.
    const Tensor& base = internal::impl_of(input).base;
    if (base.defined() && base.dim() <= 2 && base.is_contiguous()) {
        fail("view: shape ", input.shape(), " with strides ", input.strides(), " has no view as ", shape,
             "; use reshape");
    }
    Tensor copy = reshaped_copy(input, sizes);
    Storage::make_twins(input.array().storage(), copy.array().storage());
    return copy;
}

Tensor flatten(const Tensor& input, std::int64_t start_dim, std::int64_t end_dim) {
    const Shape& shape = input.shape();
    const std::int64_t first = wrap_axis("flatten", start_dim, shape);
    const std::int64_t last = wrap_axis("flatten", end_dim, shape);
    if (first > last) fail("flatten: axis ", start_dim, " comes after axis ", end_dim, " in shape ", shape);
    if (shape.empty()) return reshape(input, 1);
    Shape sizes = shape.part(0, first);
    sizes.push_back(shape.part(first, last + 1).numel());
    sizes.append(shape.part(last + 1, shape.size()));
    return reshape(input, sizes);
}

Tensor permute(const Tensor& input, const Axes& dims) {
    const Array& array = input.array();
    Shape shape;
    Strides strides;
    Axes inverse = Axes::filled(input.dim(), -1);
    for (const std::int64_t dim : dims) {
        const std::int64_t axis = existing_axis("permute", input, dim);
        inverse[axis] = static_cast<std::int64_t>(shape.size());
        shape.push_back(array.shape()[axis]);
        strides.push_back(array.strides()[axis]);
    }
    if (dims.size() != inverse.size() || inverse.contains(-1))
        fail("permute: ", dims, " is no order of the axes of shape ", input.shape());
    return record_view("permute", array.view(std::move(shape), std::move(strides)), input,
                       [inverse](const Tensor& grad, const Shape&) {
                           // A view would hold on to `grad`, and so be copied before it could become a transposed
                           // weight's gradient.
                           return grad_enabled() ? permute(grad, inverse) : permute(grad, inverse).detach();
                       });
}

Tensor transpose(const Tensor& input, std::int64_t dim0, std::int64_t dim1) {
    const std::int64_t first = wrap_axis("transpose", dim0, input.shape());
    const std::int64_t second = wrap_axis("transpose", dim1, input.shape());
    Axes order = internal::moving_axis(input.dim(), 0, 0);
    if (first != second) std::swap(order[first], order[second]);
    return permute(input, order);
}

Tensor squeeze(const Tensor& input, const Axes& dims) {
    const Axes axes = internal::wrap_axes("squeeze", dims, input.shape());
    Shape shape;
    for (std::int64_t axis = 0; axis < input.dim(); ++axis) {
        if (input.shape()[axis] != 1 || !axes.contains(axis)) shape.push_back(input.shape()[axis]);
    }
    return reshape(input, shape);
}

Tensor unsqueeze(const Tensor& input, std::int64_t dim) {
    Shape shape = input.shape();
    shape.insert(wrap_axis("unsqueeze", dim, shape, 1), 1);
    return reshape(input, shape);
}

Tensor expand(const Tensor& input, const Shape& shape) {
    const auto refuse = [&] { fail("expand: shape ", input.shape(), " cannot be expanded to ", shape); };
    if (shape.size() < input.shape().size()) refuse();
    const std::size_t added = shape.size() - input.shape().size();
    Shape sizes = shape;
    Strides strides = Strides::filled(shape.size(), 0);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        const std::int64_t old_size = axis < added ? 1 : input.shape()[axis - added];
        if (sizes[axis] == -1 && axis >= added) sizes[axis] = old_size;
        if (sizes[axis] < 0 || (sizes[axis] != old_size && old_size != 1)) refuse();
        if (axis >= added && sizes[axis] == old_size) strides[axis] = input.strides()[axis - added];
    }
    // The engine sums a gradient to its input's shape.
    return record_view("expand", input.array().view(std::move(sizes), std::move(strides)), input,
                       [](const Tensor& grad, const Shape&) { return grad; });
}

Tensor select(const Tensor& input, std::int64_t dim, std::int64_t index) {
    const std::int64_t axis = existing_axis("select", input, dim);
    const std::int64_t size = input.shape()[axis];
    if (index < -size || index >= size)
        fail("select: index ", index, " is out of range for axis ", axis, " of shape ", input.shape());
    Shape shape = input.shape();
    Strides strides = input.strides();
    const std::int64_t first = index < 0 ? index + size : index, shift = first * strides[axis];
    shape.erase(axis);
    strides.erase(axis);
    return internal::record_part("select", input.array().view(std::move(shape), std::move(strides), shift), input,
                                 {axis, first, first + 1, 1, true});
}

Tensor slice(const Tensor& input, std::int64_t dim, std::optional<std::int64_t> start, std::optional<std::int64_t> end,
             std::int64_t step) {
    const std::int64_t axis = existing_axis("slice", input, dim);
    if (step < 1) fail("slice: the step must be positive, but is ", step, "; flip reverses an axis");
    const std::int64_t size = input.shape()[axis];
    const auto place = [&](std::int64_t at) { return std::clamp<std::int64_t>(at < 0 ? at + size : at, 0, size); };
    const std::int64_t first = place(start.value_or(0));
    const std::int64_t stop = place(end.value_or(size));
    const std::int64_t length = stop > first ? (stop - first - 1) / step + 1 : 0;
    return internal::record_part("slice", sliced(input.array(), axis, first, length, step), input,
                                 {axis, first, stop, step, false});
}

Tensor narrow(const Tensor& input, std::int64_t dim, std::int64_t start, std::int64_t length) {
    const std::int64_t size = input.shape()[existing_axis("narrow", input, dim)];
    const std::int64_t first = start < 0 ? start + size : start;
    if (first < 0 || length < 0 || length > size - first) {
        fail("narrow: ", length, " positions from ", start, " do not fit axis ", dim, " of shape ", input.shape());
    }
    return slice(input, dim, first, first + length);
}

Tensors split(const Tensor& input, const Shape& sizes, std::int64_t dim) {
    const std::int64_t axis = existing_axis("split", input, dim);
    const auto refuse = [&] {
        fail("split: sizes ", sizes, " do not add up to axis ", axis, " of shape ", input.shape());
    };
    Tensors parts;
    std::int64_t start = 0;
    for (const std::int64_t size : sizes) {
        if (size < 0 || size > input.shape()[axis] - start) refuse();
        parts.emplace_back(sliced(input.array(), axis, start, size));
        start += size;
    }
    if (start != input.shape()[axis]) refuse();
    // One node for all parts, whose gradients are then joined in a single pass.
    if (needs_recording({input})) {
        internal::attach(parts, {.name = "split", .inputs = {input}}, [axis](const Saved&, List<Tensor> grads) {
            return Grads{cat(Tensors(grads.begin(), grads.end()), axis)};
        });
    }
    for (const Tensor& part : parts) internal::link_view(part, input);
    return parts;
}

Tensors split(const Tensor& input, std::initializer_list<std::int64_t> sizes, std::int64_t dim) {
    return split(input, Shape(std::vector(sizes)), dim);
}

Tensors split(const Tensor& input, std::int64_t size, std::int64_t dim) {
    const std::int64_t total = input.shape()[existing_axis("split", input, dim)];
    if (size < (total > 0 ? 1 : 0)) fail("split: the size must be positive, but is ", size);
    Shape sizes = Shape::filled(total > 0 ? total / size : 1, std::min(size, total));
    if (total > 0 && total % size != 0) sizes.push_back(total % size);
    return split(input, sizes, dim);
}

Tensors chunk(const Tensor& input, std::int64_t chunks, std::int64_t dim) {
    const std::int64_t total = input.shape()[existing_axis("chunk", input, dim)];
    if (chunks < 1) fail("chunk: the number of chunks must be positive, but is ", chunks);
    return total == 0 ? split(input, Shape::filled(chunks, 0), dim) : split(input, (total - 1) / chunks + 1, dim);
}

Tensors unbind(const Tensor& input, std::int64_t dim) {
    const std::int64_t axis = existing_axis("unbind", input, dim);
    Tensors parts = split(input, Shape::filled(input.shape()[axis], 1), axis);
    for (Tensor& part : parts) part = squeeze(part, axis);
    return parts;
}

}  // namespace tenon
