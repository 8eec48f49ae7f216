// Shapes, views, joining and cutting, and new tensors.
#include "operators.hpp"

namespace tenon::onnx {
namespace {

Int clamped(Int position, Int size, Int least, Int most) {
    return std::max(std::min(position < 0 ? position + size : position, most), least);
}

Results shape_of(const OnnxNode& node) {
    const Shape shape = node.input(0).shape();
    const Int rank = std::ssize(shape), start = clamped(node.integer("start", 0), rank, 0, rank);
    return tensor(shape.part(start, clamped(node.integer("end", rank), rank, start, rank)), {.device = node.device()});
}

Results reshaped(const OnnxNode& node) {
    const Tensor x = node.input(0);
    Shape shape = node.integers_of(1);
    for (Int axis = 0; axis < std::ssize(shape); ++axis) {
        if (shape[axis] == 0 && node.integer("allowzero", 0) == 0) shape[axis] = x.size(axis);
    }
    return x.reshape(shape);
}

Results flattened(const OnnxNode& node) {
    const Tensor x = node.input(0);
    const Int axis = node.integer("axis", 1), cut = axis == x.dim() ? axis : wrapped(axis, x.dim());
    return x.reshape({x.shape().part(0, cut).numel(), x.shape().part(cut, x.dim()).numel()});
}

Results squeezed(const OnnxNode& node) {
    const Tensor x = node.input(0);
    const Axes axes = list_of(node, "axes", 1);
    for (const Int axis : axes) {
        if (x.size(axis) != 1) fail("axis ", axis, " of ", x.shape(), " does not have size 1");
    }
    return squeeze(x, axes);
}

Results unsqueezed(const OnnxNode& node) {
    Tensor x = node.input(0);
    Axes axes = list_of(node, "axes", 1);
    for (Int& axis : axes) axis = wrapped(axis, x.dim() + std::ssize(axes));
    std::ranges::sort(axes);
    for (const Int axis : axes) x = x.unsqueeze(axis);
    return x;
}

Results transposed(const OnnxNode& node) {
    Axes reversed = axes_from(0, node.input(0).dim());
    std::ranges::reverse(reversed);
    return permute(node.input(0), node.has("perm") ? node.integers("perm") : reversed);
}

Results joined(const OnnxNode& node) {
    Tensors parts;
    for (std::size_t index = 0; index < node.input_count(); ++index) parts.push_back(node.input(index));
    // Exporters start a growing tensor from an empty one of any shape.
    if (std::ranges::any_of(parts, &Tensor::numel))
        std::erase_if(parts, [](const Tensor& part) { return part.numel() == 0; });
    return parts.size() == 1 ? parts[0] : cat(parts, node.integer("axis"));
}

Results parts_of(const OnnxNode& node) {
    const Tensor x = node.input(0);
    const Int axis = node.integer("axis", 0), size = x.size(axis), count = static_cast<Int>(node.output_count());
    Shape sizes = list_of(node, "split", 1);
    for (Int left = size; !node.has("split") && !node.has_input(1) && std::ssize(sizes) < count; left -= sizes.back())
        sizes.push_back(std::min(left, (size + count - 1) / count));
    return split(x, sizes, axis);
}

Results sliced(const OnnxNode& node) {
    Tensor x = node.input(0);
    const Shape starts = list_of(node, "starts", 1), ends = list_of(node, "ends", 2), steps = node.integers_of(4);
    const Axes axes = list_of(node, "axes", 3);
    for (Int at = 0; at < std::ssize(starts); ++at) {
        const Int axis = axes.empty() ? at : axes[at], size = x.size(axis);
        const Int step = steps.empty() ? 1 : std::clamp(steps[at], -size - 1, size + 1);
        if (step >= 0) {
            x = x.slice(axis, clamped(starts[at], size, 0, size), clamped(ends[at], size, 0, size), step);
            continue;
        }
        const Int first = clamped(starts[at], size, 0, size - 1), stop = clamped(ends[at], size, -1, size - 1);
        x = flip(x.slice(axis, stop + 1, first + 1), axis).slice(axis, 0, {}, -step);
    }
    return x;
}

/// Beyond the image's own size, a mirror image or a wrap repeats.
Tensor padded_by_copies(const Tensor& x, Int axis, Int before, Int after, PadMode mode) {
    const Int size = x.size(axis), period = mode == PadMode::reflect ? std::max<Int>(2 * size - 2, 1) : size;
    if (size == 0) fail("an empty axis has nothing to pad with");
    const Tensor places = arange(-before, size + after, {.device = x.device()});
    const Tensor turned = mode == PadMode::replicate ? clamp(places, 0, size - 1) : remainder(places, period);
    return index_select(x, axis, mode == PadMode::reflect ? minimum(turned, period - turned) : turned);
}

Results padding(const OnnxNode& node) {
    Tensor x = node.input(0);
    const Axes axes = node.has_input(3) ? node.integers_of(3) : axes_from(0, x.dim());
    const Shape given = list_of(node, "pads", 1);
    if (given.size() != 2 * axes.size()) fail("pads ", given, " do not fit ", axes.size(), " axes");
    Shape amounts = Shape::filled(2 * x.dim(), 0);
    for (std::size_t at = 0; at < given.size(); ++at)
        amounts[wrapped(axes[at % axes.size()], x.dim()) + (at < axes.size() ? 0 : x.dim())] =
            checked(given[at], -(1 << 30), "a pad");

    Shape crops = amounts, additions = amounts;
    for (Int& amount : crops) amount = std::min<Int>(amount, 0);
    for (Int& amount : additions) amount = std::max<Int>(amount, 0);

    const auto mode = static_cast<PadMode>(choice(node, "mode", {"constant", "reflect", "edge", "wrap"}));
    if (mode == PadMode::constant) {
        const Scalar value =
            is_floating(x.dtype()) ? Scalar(node.real_of(2, node.real("value", 0))) : Scalar(node.integer_of(2, 0));
        return padded(padded(x, additions, {.value = value}), crops);
    }
    x = padded(x, crops);
    for (Int axis = 0; axis < x.dim(); ++axis) {
        const Int before = additions[axis], after = additions[axis + x.dim()];
        if (before + after > 0) x = padded_by_copies(x, axis, before, after, mode);
    }
    return x;
}

Results centred(const OnnxNode& node) {
    const Tensor x = node.input(0);
    const Axes axes = node.has("axes") ? node.integers("axes") : axes_from(0, x.dim());
    const Shape sizes = node.integers_of(1);
    Shape amounts = Shape::filled(2 * x.dim(), 0);
    for (std::size_t at = 0; at < axes.size(); ++at) {
        const Int axis = wrapped(axes[at], x.dim()), change = checked(sizes[at], 0, "a size") - x.size(axis);
        amounts[axis] = change / 2;
        amounts[axis + x.dim()] = change - change / 2;
    }
    return padded(x, amounts);
}

Results depth_to_space(const OnnxNode& node) {
    const Tensor x = node.input(0);
    const Int block = positive(node, "blocksize");
    if (choice(node, "mode", {"DCR", "CRD"}) == 1) return pixel_shuffle(x, block);
    return pixel_shuffle(x.reshape({x.size(0), block * block, -1, x.size(2), x.size(3)}).transpose(1, 2).flatten(1, 2),
                         block);
}

Results space_to_depth(const OnnxNode& node) {
    const Tensor x = node.input(0), y = pixel_unshuffle(x, positive(node, "blocksize"));
    if (choice(node, "mode", {"DCR", "CRD"}) == 1) return y;
    return y.reshape({y.size(0), x.size(1), -1, y.size(2), y.size(3)}).transpose(1, 2).flatten(1, 2);
}

Results filled(const OnnxNode& node) {
    const Tensor value = node.has("value") ? node.tensor("value") : zeros({}, {.device = node.device()});
    return value.reshape({}).to(node.device()).expand(node.integers_of(0));
}

Results range(const OnnxNode& node) {
    const Tensor start = node.input(0);
    if (node.real_of(2) == 0) fail("the step is 0");
    if ((node.real_of(1) - node.real_of(0)) / node.real_of(2) <= 0) return empty(0, like(start));
    if (is_floating(start.dtype())) return arange(node.real_of(0), node.real_of(1), node.real_of(2), like(start));
    return arange(node.integer_of(0), node.integer_of(1), node.integer_of(2), like(start));
}

Results identity_matrix(const OnnxNode& node) {
    const Tensor x = node.input(0);
    const TensorOptions here{.device = node.device()};
    const Tensor offsets = arange(x.size(1), here) - arange(x.size(0), here).unsqueeze(1);
    return (offsets == node.integer("k", 0)).to(dtype_in(node, "dtype", x.dtype()));
}

Results expanded(const OnnxNode& node) {
    return node.input(0).expand(broadcast_shapes(node.input(0).shape(), node.integers_of(1)));
}

Results triangle(const OnnxNode& node) {
    return (node.integer("upper", 1) != 0 ? triu : tril)(node.input(0), node.integer_of(1, 0));
}

constexpr Operator rows[] = {
    {"CenterCropPad", 18, centred},
    {"Concat", 4, joined},
    {"ConstantOfShape", 9, filled},
    {"DepthToSpace", 1, depth_to_space},
    {"Expand", 8, expanded},
    {"EyeLike", 9, identity_matrix, {.outlines = {0}}},
    {"Flatten", 1, flattened},
    {"Pad", 2, padding, {.settings = {2}}},
    {"Range", 11, range},
    {"Reshape", 5, reshaped},
    {"Shape", 1, shape_of, {.outlines = {0}}},
    {"Size", 1, [](N n) -> Results { return full({}, n.input(0).numel(), {.device = n.device()}); }, {.outlines = {0}}},
    {"Slice", 1, sliced},
    {"SpaceToDepth", 1, space_to_depth},
    {"Split", 2, parts_of},
    {"Squeeze", 1, squeezed},
    {"Tile", 6, [](N n) -> Results { return repeat(n.input(0), n.integers_of(1)); }},
    {"Transpose", 1, transposed},
    {"Trilu", 14, triangle},
    {"Unsqueeze", 1, unsqueezed},
};

}  // namespace

const Family shape_operators = rows;

}  // namespace tenon::onnx
