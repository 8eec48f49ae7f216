// The ops that copy elements into a new arrangement.
#include <tenon/ops.hpp>
#include <tenon/pointwise.hpp>

#include "array/axis_order.hpp"
#include "ops/along_axis.hpp"
#include "ops/composite.hpp"
#include "ops/core_ops.hpp"
#include "tensor/axes.hpp"
#include "tensor/image_order.hpp"

namespace tenon {
namespace {

/// Channels-last if the inputs are, else row-major.
LayoutPtr joined_layout(const Tensors& tensors, DType dtype, const Shape& shape) {
    const auto is_image = [](const Tensor& tensor) { return tensor.array().layout().is_channels_last(); };
    const auto is_plain = [](const Tensor& tensor) { return tensor.is_contiguous(); };
    const bool are_images =
        std::all_of(tensors.begin(), tensors.end(), is_image) && !std::all_of(tensors.begin(), tensors.end(), is_plain);
    return are_images ? Layout::channels_last(dtype, shape) : Layout::contiguous(dtype, shape);
}

Layouts flip_layouts(const Signature& signature) {
    const Layout& x = signature.input(0);
    const Axes& axes = signature.attributes.integers("axes");
    if (axes.empty() || axes[0] < 0 || axes.back() >= x.rank() ||
        std::ranges::adjacent_find(axes, std::greater_equal()) != axes.end())
        fail("axes ", axes, " do not ascend within shape ", x.shape());
    return {Layout::ordered_like(x.dtype(), x.shape(), x)};
}

void decompose_flip(const Call& call) {
    const Axes order = internal::memory_order(call.outputs[0]->layout()), places = internal::inverse_of(order);
    const Axes& axes = call.attributes.integers("axes");
    const Tensor target = internal::output(call, 0).permute(order);
    Tensor x = internal::input(call, 0).permute(order);
    for (const std::int64_t axis : axes) {
        const Tensor backwards = arange(x.size(places[axis]) - 1, -1, -1, {.device = x.device()});
        x = Tensor(apply(base::gather_op, {x, internal::slice_index(backwards, x.shape(), places[axis])},
                         {{"axis", places[axis]}, {"wrap", false}},
                         {axis == axes.back() ? ArrayRef(target.array()) : ArrayRef()})[0]);
    }
}

const Op& flip_op = define_op({.name = "flip", .shape_rule = flip_layouts, .decompose = decompose_flip});

const Op& triangle_op = define_op({
    .name = "triangle",
    .shape_rule = [](const Signature& signature) -> Layouts {
        const Layout& x = signature.input(0);
        if (x.rank() < 2) fail("shape ", x.shape(), " has fewer than 2 axes");
        return {Layout::ordered_like(x.dtype(), x.shape(), x)};
    },
    .decompose =
        [](const Call& call) {
            const Tensor x = internal::input(call, 0), columns = arange(x.size(-1), {.device = x.device()});
            const Tensor edge =
                arange(x.size(-2), {.device = x.device()}).unsqueeze(1) + call.attributes.integer("diagonal");
            map_elements(
                x.dtype(), {x, call.attributes.integer("lower") != 0 ? columns <= edge : columns >= edge},
                [](Value value, Value is_kept) { return where(is_kept, value, 0); }, call.outputs);
        },
});

Tensor triangle(const char* name, const Tensor& input, std::int64_t diagonal, bool lower) {
    const Attributes attributes{{"diagonal", std::clamp(diagonal, INT64_MIN / 2, INT64_MAX / 2)}, {"lower", lower}};
    return record(named(name, [&] { return internal::run(triangle_op, {input}, attributes); }),
                  {.name = name, .inputs = {input}},
                  [=](const Saved&, const Tensor& grad) { return Grads{triangle(name, grad, diagonal, lower)}; });
}

}  // namespace

Tensor cat(const Tensors& tensors, std::int64_t dim) {
    if (tensors.empty()) fail("cat: there are no tensors to join");
    if (tensors[0].dim() == 0) fail("cat: 0-d tensors have no axis to join along; use stack");
    const std::int64_t axis = internal::wrap_axis("cat", dim, tensors[0].shape());
    Shape shape = tensors[0].shape();
    Shape sizes;
    DType dtype = tensors[0].dtype();
    std::int64_t total = 0;
    for (const Tensor& tensor : tensors) {
        if (tensor.dim() == tensors[0].dim()) shape[axis] = tensor.shape()[axis];
        if (shape != tensor.shape())
            fail("cat: shapes ", tensors[0].shape(), " and ", tensor.shape(), " differ off axis ", axis);
        dtype = promote_types(dtype, tensor.dtype());
        sizes.push_back(shape[axis]);
        total += shape[axis];
    }
    shape[axis] = total;

    Tensor result(Array::empty(joined_layout(tensors, dtype, shape), tensors[0].device()));
    const Tensors places = split(result, sizes, axis);
    named("cat", [&] {
        for (std::size_t at = 0; at < tensors.size(); ++at) base::copy(tensors[at].array(), places[at].array());
    });
    const std::vector<TensorRef> inputs(tensors.begin(), tensors.end());
    return record(std::move(result), {.name = "cat", .inputs = inputs},
                  [sizes, axis](const Saved&, const Tensor& grad) {
                      Grads grads;
                      grads.append(split(grad, sizes, axis));
                      return grads;
                  });
}

Tensor stack(const Tensors& tensors, std::int64_t dim) {
    if (tensors.empty()) fail("stack: there are no tensors to join");
    const std::int64_t axis = internal::wrap_axis("stack", dim, tensors[0].shape(), 1);
    Tensors slabs;
    for (const Tensor& tensor : tensors) {
        if (tensor.shape() != tensors[0].shape())
            fail("stack: shapes ", tensors[0].shape(), " and ", tensor.shape(), " differ");
        slabs.push_back(tensor.unsqueeze(axis));
    }
    return named("stack", [&] { return cat(slabs, axis); });
}

Tensor repeat(const Tensor& input, const Shape& repeats) {
    const auto is_negative = [](std::int64_t count) { return count < 0; };
    if (repeats.size() < input.shape().size() || std::any_of(repeats.begin(), repeats.end(), is_negative)) {
        fail("repeat: shape ", input.shape(), " cannot be repeated ", repeats, " times");
    }
    const std::size_t added = repeats.size() - input.shape().size();
    Shape single;
    Shape tiled;
    Shape merged;
    for (std::size_t axis = 0; axis < repeats.size(); ++axis) {
        const std::int64_t size = axis < added ? 1 : input.shape()[axis - added];
        single.append(Shape(1, size));
        tiled.append(Shape(repeats[axis], size));
        merged.push_back(Shape(repeats[axis], size).numel());
    }
    return empty(tiled, {.dtype = input.dtype(), .device = input.device()})
        .copy_(input.reshape(single))
        .reshape(merged);
}

Tensor flip(const Tensor& input, const Axes& dims) {
    if (dims.empty()) return input.clone();
    const Axes axes = internal::wrap_axes("flip", dims, input.shape());
    if (axes.empty()) return input.clone();
    return record(internal::run(flip_op, {input}, {{"axes", axes}}), {.name = "flip", .inputs = {input}},
                  [axes](const Saved&, const Tensor& grad) { return Grads{flip(grad, axes)}; });
}

Tensor tril(const Tensor& input, std::int64_t diagonal) {
    return triangle("tril", input, diagonal, true);
}

Tensor triu(const Tensor& input, std::int64_t diagonal) {
    return triangle("triu", input, diagonal, false);
}

}  // namespace tenon
