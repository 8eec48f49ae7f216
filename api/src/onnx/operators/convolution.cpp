// Convolution and its kin.
#include "windows.hpp"

namespace tenon::onnx {
namespace {

Shape window_of(const Tensor& weight) {
    return weight.shape().part(std::min<Int>(2, weight.dim()), weight.dim());
}

Results transposed(const OnnxNode& node) {
    const Tensor x = node.input(0), weight = node.input(1), bias = node.optional_input(2);
    Windows windows(node, x.shape(), window_of(weight));
    const Int rank = windows.rank, groups = positive(node, "group", 1);
    const Shape extra = per_axis(node, "output_padding", rank, 0), wanted = node.integers("output_shape");
    for (Int axis = 0; axis < rank && (windows.is_same || !wanted.empty()); ++axis) {
        const Int stride = windows.strides[axis],
                  whole = (x.size(2 + axis) - 1) * stride + extra[axis] + windows.reach(axis);
        const Int size = wanted.empty() ? x.size(2 + axis) * stride : checked(wanted[axis - rank], 0, "a size");
        windows.set_padding(axis, std::max<Int>(whole - size, 0));
        windows.pads[axis + rank] += std::min<Int>(whole - size, 0);
    }
    const auto spread = windows.pick(conv_transpose1d, conv_transpose2d, conv_transpose3d);
    if (windows.is_symmetric())
        return spread(x, weight, bias, {windows.strides, windows.before(), extra, groups, windows.dilations});
    Shape crops = windows.pads;
    for (Int& amount : crops) amount = -amount;
    const Tensor y = padded(spread(x, weight, {}, {windows.strides, 0, extra, groups, windows.dilations}), crops);
    return bias.defined() ? y + along(bias, 1, y.dim()) : y;
}

Results causal(const OnnxNode& node) {
    const Tensor x = node.input(0), weight = node.input(1);
    const Int dilation = positive(node, "dilation", 1), kept = (weight.size(2) - 1) * dilation;
    const Tensor whole = node.has_input(3) ? cat({node.input(3), x}, 2) : pad(x, {kept, 0});
    if (x.size(2) == 0) return {x, whole};
    const Tensor y = conv1d(widened(whole), widened(weight), widened(node.optional_input(2)),
                            {.dilation = dilation, .groups = x.size(1)});
    return {(choice(node, "activation", {"none", "silu", "swish"}) == 0 ? y : silu(y)).to(x.dtype()),
            whole.slice(2, x.size(2))};
}

/// Each element of a column is added where its tap lies in the padded image.
Results folded(const OnnxNode& node) {
    const Tensor columns = node.input(0);
    const Shape sizes = node.integers_of(1);
    Shape shape(columns.size(0), -1);
    shape.append(sizes);
    const Windows windows(node, shape, node.integers_of(2));
    const Int rank = windows.rank;
    Tensor places = zeros({}, {DType::i64, columns.device()});
    Shape crops = windows.pads;
    for (Int axis = 0; axis < rank; ++axis) {
        const Int size = shape[2 + axis] =
            checked(sizes[axis], 1, "a size") + windows.pads[axis] + windows.pads[axis + rank];
        const Tensor taps = positions(windows.sizes[axis], columns) * windows.dilations[axis];
        const Tensor starts =
            arange(0, size - windows.reach(axis) + 1, windows.strides[axis], {.device = columns.device()});
        places = places * size + along(taps, axis, 2 * rank) + along(starts, rank + axis, 2 * rank);
    }
    for (Int& amount : crops) amount = -amount;
    const Tensor terms = columns.reshape({columns.size(0), -1, places.numel()});
    const Tensor start = zeros({terms.size(0), terms.size(1), shape.part(2, 2 + rank).numel()}, like(columns));
    return padded(index_add(start, 2, places.flatten(), terms).reshape(shape), crops);
}

constexpr Operator rows[] = {
    {"CausalConvWithState", 27, causal},
    {"Col2Im", 18, folded},
    {"Conv", 1, [](N n) -> Results { return convolve(n, n.input(0), n.input(1), n.optional_input(2)); }},
    {"ConvTranspose", 1, transposed},
};

}  // namespace

Tensor convolve(const OnnxNode& node, const Tensor& input, const Tensor& weight, const Tensor& bias) {
    const Windows windows(node, input.shape(), window_of(weight));
    const bool is_symmetric = windows.is_symmetric();
    return windows.pick(conv1d, conv2d, conv3d)(
        is_symmetric ? input : padded(input, windows.pads), weight, bias,
        {windows.strides, is_symmetric ? windows.before() : Shape(0), windows.dilations, positive(node, "group", 1)});
}

const Family convolution_operators = rows;

}  // namespace tenon::onnx
