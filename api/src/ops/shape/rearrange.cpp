// The ops that copy elements into a new arrangement.
#include <tenon/ops.hpp>
#include <tenon/pointwise.hpp>

#include "array/axis_order.hpp"
#include "array/recorder.hpp"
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

Tensor pad_with_constant(const Tensor& input, const Shape& padding, Scalar value) {
    Shape shape = input.shape();
    Tensor kept = input.detach();
    for (std::size_t pair = 0; pair < padding.size() / 2; ++pair) {
        const auto axis = static_cast<std::int64_t>(shape.size() - 1 - pair);
        const std::int64_t cut_before = std::max<std::int64_t>(-padding[2 * pair], 0);
        const std::int64_t length = shape[axis] - cut_before - std::max<std::int64_t>(-padding[2 * pair + 1], 0);
        if (length < 0) fail("padding ", padding, " crops more than all of shape ", input.shape());
        kept = narrow(kept, axis, cut_before, length);
        shape[axis] += padding[2 * pair] + padding[2 * pair + 1];
    }

    Tensor result(Array::empty(Layout::ordered_like(input.dtype(), shape, input.array().layout()), input.device()));
    // Where a pass over memory costs more than a few launches, only the borders are filled. A graph keeps one form.
    constexpr std::int64_t least_for_borders = 1 << 16;
    const bool fills_borders = input.device().is_cpu() && result.numel() >= least_for_borders &&
                               result.numel() - kept.numel() < result.numel() / 8 &&
                               internal::Recorder::active() == nullptr;
    Tensor interior = fills_borders ? result : result.fill_(value);
    for (std::size_t pair = 0; pair < padding.size() / 2; ++pair) {
        const auto axis = static_cast<std::int64_t>(shape.size() - 1 - pair);
        const std::int64_t start = std::max<std::int64_t>(padding[2 * pair], 0);
        if (fills_borders) {
            interior.slice(axis, 0, start).fill_(value);
            interior.slice(axis, start + kept.size(axis)).fill_(value);
        }
        interior = narrow(interior, axis, start, kept.size(axis));
    }
    interior.copy_(kept);

    Shape opposite = padding;
    for (std::int64_t& amount : opposite) amount = -amount;
    return record(std::move(result), {.name = "pad", .inputs = {input}},
                  [opposite](const Saved&, const Tensor& grad) { return Grads{pad_with_constant(grad, opposite, 0)}; });
}

/// The position along `axis` that each padded one copies.
Tensor copied_positions(const Tensor& input, const Shape& padding, std::int64_t axis, PadMode mode) {
    const std::int64_t size = input.size(axis), before = padding[-2 * axis - 2], after = padding[-2 * axis - 1];
    // A circle is made of what cropping leaves.
    const std::int64_t first = std::max<std::int64_t>(-before, 0),
                       kept = size - first + std::min<std::int64_t>(after, 0);
    const std::int64_t most = mode == PadMode::reflect ? size - 1 : mode == PadMode::circular ? kept : INT64_MAX;
    if (std::max(before, after) > most || size == 0 || before + size + after < 1) {
        const char* verb = mode == PadMode::reflect    ? "reflected"
                           : mode == PadMode::circular ? "wrapped"
                                                       : "replicated";
        fail("padding ", padding, " cannot be ", verb, " within shape ", input.shape());
    }
    const Tensor positions = arange(-before, size + after, {.device = input.device()});
    if (mode == PadMode::replicate) return clamp(positions, 0, size - 1);
    if (mode == PadMode::circular) return first + remainder(positions - first, kept);
    return (size - 1) - abs((size - 1) - abs(positions));
}

/// `index_select`, but a channels-last image stays so, and is not transposed.
Tensor select_in_order(const Tensor& input, std::int64_t axis, const Tensor& positions) {
    const Layout& layout = input.array().layout();
    if (layout.is_contiguous() || !layout.is_channels_last()) return index_select(input, axis, positions);
    const Axes order = internal::memory_order(layout), places = internal::inverse_of(order);
    const Tensor view = index_select(input.permute(order), places[axis], positions).permute(places);
    return record(Tensor(view.array()), {.name = "pad", .inputs = {view}},
                  [](const Saved&, const Tensor& grad) { return Grads{grad}; });
}

Tensor pad_with_copies(const Tensor& input, const Shape& padding, PadMode mode) {
    Tensor result = input;
    std::int64_t axis = -1;
    // Many small planes take one pass, with an index for a whole plane. A graph keeps one form.
    constexpr std::int64_t least_planes = 16;
    if (padding.size() >= 4 && input.array().layout().is_contiguous() &&
        (input.shape().part(0, input.dim() - 2).numel() >= least_planes || internal::Recorder::active() != nullptr)) {
        const Tensor rows = copied_positions(input, padding, -2, mode);
        const Tensor columns = copied_positions(input, padding, -1, mode);
        Shape shape = input.shape();
        shape[-2] = rows.numel();
        shape[-1] = columns.numel();
        const Tensor places = (rows.unsqueeze(1) * input.size(-1) + columns).flatten();
        result = internal::regrouped(index_select(input.flatten(-2), -1, places), shape);
        axis = -3;
    }
    for (; -2 * axis <= std::ssize(padding); --axis)
        result = select_in_order(result, axis, copied_positions(input, padding, axis, mode));
    return padding.empty() ? input.clone() : result;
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

Tensor pad(const Tensor& input, const Shape& padding, const PadOptions& options) {
    return named("pad", [&] {
        if (padding.size() % 2 != 0 || padding.size() > 2 * input.shape().size()) {
            fail("padding ", padding, " is not a pair for each of the last axes of shape ", input.shape());
        }
        if (options.mode == PadMode::constant) return pad_with_constant(input, padding, options.value);
        if (options.value.as<double>() != 0) fail("only the mode constant takes a value, but got ", options.value);
        return pad_with_copies(input, padding, options.mode);
    });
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
