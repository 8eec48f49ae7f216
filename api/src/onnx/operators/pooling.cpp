// Pooling. What PyTorch's functions cannot express is padded first.
#include "windows.hpp"

namespace tenon::onnx {
namespace {

struct Pool : Windows {
    Pool(const OnnxNode& node, const Tensor& x)
        : Windows(node, x.shape(), node.integers("kernel_shape")),
          ceils(node.integer("ceil_mode", 0) != 0),
          overhang(Shape::filled(2 * rank, 0)) {
        for (Int axis = 0; axis < rank; ++axis) {
            const Int size = x.size(2 + axis) + pads[axis], room = size + pads[axis + rank] - reach(axis);
            const Int last = (room + strides[axis] - 1) / strides[axis] * strides[axis];
            if (ceils && last < size) overhang[axis + rank] = last - room;
            is_plain &= pads[axis] <= sizes[axis] / 2;
        }
    }

    /// Those of the attribute, and the overhang.
    Shape all_pads() const {
        Shape all = pads;
        for (Int at = 0; at < 2 * rank; ++at) all[at] += overhang[at];
        return all;
    }

    /// Of an image that has its padding.
    Tensor sums(const Tensor& x) const {
        if (dilations.numel() == 1)
            return pick(avg_pool1d, avg_pool2d, avg_pool3d)(x, sizes, {.stride = strides, .divisor_override = 1});
        Shape filters(x.size(1), 1);
        filters.append(sizes);
        return pick(conv1d, conv2d, conv3d)(x, ones(filters, like(x)), {}, {strides, 0, dilations, x.size(1)});
    }

    bool ceils;
    /// How far the last window reaches past the padding.
    Shape overhang;
    bool is_plain = is_symmetric();
};

/// From positions in the padded channels to those in the whole input.
Tensor whole_positions(const Pool& pool, const Tensor& x, const Tensor& padded_x, Tensor places, bool is_column_major) {
    const Shape sizes = x.shape().part(2, x.dim());
    Shape channels = Shape::filled(x.dim(), 1);
    std::copy_n(x.shape().begin(), 2, channels.begin());
    Tensor result = positions(channels.numel(), x).reshape(channels) * sizes.numel();
    for (Int axis = pool.rank - 1; axis >= 0; --axis) {
        const Int size = padded_x.size(2 + axis);
        const Int step = (is_column_major ? sizes.part(0, axis) : sizes.part(axis + 1, pool.rank)).numel();
        result = result + clamp(remainder(places, size) - pool.pads[axis], 0) * step;
        places = floor_divide(places, size);
    }
    return result;
}

Results maxima(const OnnxNode& node) {
    const Tensor x = node.input(0);
    const Pool pool(node, x);
    const auto largest = pool.pick(max_pool1d, max_pool2d, max_pool3d);
    if (pool.is_plain && !node.wants(1))
        return largest(x, pool.sizes, {pool.strides, pool.before(), pool.dilations, pool.ceils});
    const Scalar lowest = is_floating(x.dtype()) ? Scalar(-INFINITY) : Scalar(lowest_whole(x.dtype()));
    const Tensor whole = padded(x, pool.all_pads(), {.value = lowest});
    const MaxPoolOptions options{.stride = pool.strides, .dilation = pool.dilations};
    if (!node.wants(1)) return largest(whole, pool.sizes, options);
    const auto [values, places] = pool.pick(max_pool1d_with_indices, max_pool2d_with_indices, max_pool3d_with_indices)(
        whole, pool.sizes, options);
    return {values, whole_positions(pool, x, whole, places, node.integer("storage_order", 0) != 0)};
}

Results averages(const OnnxNode& node) {
    const Tensor x = node.input(0);
    const Pool pool(node, x);
    const bool counts_pads = node.integer("count_include_pad", 0) != 0;
    if (pool.is_plain && pool.dilations.numel() == 1)
        return pool.pick(avg_pool1d, avg_pool2d, avg_pool3d)(x, pool.sizes,
                                                             {pool.strides, pool.before(), pool.ceils, counts_pads});
    const Tensor wide = widened(x), pixels = ones_like(wide.slice(0, 0, 1).slice(1, 0, 1));
    const Tensor counted = padded(padded(pixels, pool.pads, {.value = counts_pads ? 1 : 0}), pool.overhang);
    return (pool.sums(padded(wide, pool.all_pads())) / pool.sums(counted)).to(x.dtype());
}

Results norms(const OnnxNode& node) {
    const Tensor x = node.input(0);
    const Pool pool(node, x);
    const auto p = static_cast<double>(positive(node, "p", 2));
    return pow(pool.sums(padded(pow(abs(widened(x)), p), pool.all_pads())), 1 / p).to(x.dtype());
}

Results unpooled(const OnnxNode& node) {
    const Tensor x = node.input(0);
    const Windows windows(node, x.shape(), node.integers("kernel_shape"));
    Shape shape = x.shape();
    for (Int axis = 0; axis < windows.rank; ++axis)
        shape[2 + axis] = (shape[2 + axis] - 1) * windows.strides[axis] + windows.reach(axis) - windows.pads[axis] -
                          windows.pads[axis + windows.rank];
    if (node.has_input(2)) shape = node.integers_of(2);
    return scatter(zeros(shape, like(x)).flatten(), 0, node.input(1).flatten(), x.flatten()).reshape(shape);
}

/// Over the spatial axes, of which there may be none.
template <Tensor (*reduce)(const Tensor&, const Axes&, Flag)>
Results global(const OnnxNode& node) {
    const Tensor x = node.input(0);
    return x.dim() < 3 ? x : reduce(x, axes_from(2, x.dim()), true);
}

Results global_norm(const OnnxNode& node) {
    const Tensor x = node.input(0);
    return x.dim() < 3 ? abs(x) : norm(x, static_cast<double>(positive(node, "p", 2)), axes_from(2, x.dim()), true);
}

constexpr Operator rows[] = {
    {"AveragePool", 7, averages},
    {"GlobalAveragePool", 1, global<mean>},
    {"GlobalLpPool", 2, global_norm},
    {"GlobalMaxPool", 1, global<amax>},
    {"LpPool", 2, norms},
    {"MaxPool", 1, maxima},
    {"MaxUnpool", 9, unpooled},
};

}  // namespace

const Family pooling_operators = rows;

}  // namespace tenon::onnx
