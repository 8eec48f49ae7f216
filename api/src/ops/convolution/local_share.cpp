// Local-share convolution. The decompositions cut out the tile of the image that each cell reads, and stack the tiles
// along the channels. That leaves one ordinary convolution, with a group for each cell, which a backend may take.
#include <tenon/ops.hpp>

#include "convolution.hpp"
#include "ops/composite.hpp"
#include "ops/window.hpp"
#include "tensor/promotion.hpp"

namespace tenon {
namespace {

using namespace internal;

/// The axes of a weight.
enum { groups_axis, rows_axis, columns_axis, inputs_axis, height_axis, width_axis, outputs_axis, weight_rank };

Tensor empty_image(const Shape& shape, const Tensor& model) {
    return Tensor(Array::empty(Layout::channels_last(model.dtype(), shape), model.device()));
}

/// The grid of one call. A *tiled* tensor is `[n, c, rows, columns, h, w]`, and a *stacked* one is the image
/// `[n, rows * columns * c, h, w]`.
class Cells {
public:
    /// Throws if the geometry is impossible.
    Cells(const Shape& image, const Shape& weight, const Attributes& attributes)
        : image_(image), weight_(weight), attributes_(attributes) {
        if (image.size() != 4 || weight.size() != weight_rank)
            fail("input ", image, " needs 4 axes, and weight ", weight, " needs 7");
        const std::int64_t channels = Shape(weight[groups_axis], weight[inputs_axis]).numel();
        if (weight[groups_axis] < 1) fail("the weight has no groups");
        if (image[1] != channels)
            fail("input ", image, " has ", image[1], " channels, but the weight needs ", channels);
        grid_ = weight.part(rows_axis, columns_axis + 1);
        const Window window(image, weight.part(height_axis, width_axis + 1), attributes);
        output_ = window.output_shape(Shape(weight[groups_axis], weight[outputs_axis]).numel());
        for (std::size_t axis = 0; axis < 2; ++axis) {
            if (grid_[axis] < 1 || output_[axis + 2] % grid_[axis] != 0)
                fail("an output of size ", output_.part(2, 4), " cannot be cut into a grid of ", grid_, " cells");
            const std::int64_t stride = attributes.integers("stride")[axis];
            tile_stride_.push_back(output_[axis + 2] / grid_[axis] * stride);
            tile_.push_back(tile_stride_[axis] - stride + window.size()[axis]);
        }
    }

    const Shape& output_shape() const { return output_; }

    /// The convolution of stacked tiles.
    Convolution grouped() const {
        return {convolution_ops,
                {{"stride", attributes_.integers("stride")},
                 {"padding", Axes(0, 0)},
                 {"dilation", Axes(1, 1)},
                 {"groups", grid_.numel() * weight_[groups_axis]}}};
    }

    /// The window that moves from tile to tile of the input.
    Window tiling() const {
        return {image_, tile_, {{"stride", tile_stride_}, {"padding", attributes_.integers("padding")}}};
    }

    Shape stacked_input_shape() const { return {image_[0], grid_.numel() * image_[1], tile_[0], tile_[1]}; }

    Shape filters_shape() const {
        return {grid_.numel() * output_[1], weight_[inputs_axis], weight_[height_axis], weight_[width_axis]};
    }

    /// A tiled view of the output or its gradient.
    Tensor tiled(const Tensor& y) const {
        return y.reshape({output_[0], output_[1], grid_[0], output_[2] / grid_[0], grid_[1], output_[3] / grid_[1]})
            .transpose(3, 4);
    }

    /// A tiled view of a stacked tensor.
    Tensor unstacked(const Tensor& stack) const {
        const Shape& shape = stack.shape();
        return stack.reshape({shape[0], grid_[0], grid_[1], shape[1] / grid_.numel(), shape[2], shape[3]})
            .permute({0, 3, 1, 2, 4, 5});
    }

    /// A stacked copy of a tiled tensor.
    Tensor stacked(const Tensor& tiles) const {
        const Shape& shape = tiles.shape();
        Tensor stack = empty_image({shape[0], grid_.numel() * shape[1], shape[4], shape[5]}, tiles);
        unstacked(stack).copy_(tiles);
        return stack;
    }

    /// A view of the grouped convolution's filters in the shape of the weight.
    Tensor as_weight(const Tensor& filters) const {
        Shape shape{grid_[0], grid_[1], weight_[groups_axis], weight_[outputs_axis]};
        shape.append(weight_.part(inputs_axis, outputs_axis));
        return filters.reshape(shape).permute({2, 0, 1, 4, 5, 6, 3});
    }

    /// The reverse, as a copy.
    Tensor as_filters(const Tensor& weight) const {
        Tensor filters = empty_image(filters_shape(), weight);
        as_weight(filters).copy_(weight);
        return filters;
    }

private:
    Shape image_;
    Shape weight_;
    Attributes attributes_;
    Shape grid_;
    Shape output_;
    Shape tile_;
    Shape tile_stride_;
};

void decompose_share(const Call& call) {
    const Tensor x = input(call, 0);
    const Tensor weight = input(call, 1);
    const Tensor bias = input(call, 2);
    const Cells cells(x.shape(), weight.shape(), call.attributes);
    const Tensor stack = cells.grouped().forward(
        cells.stacked(cells.tiling().unfold(x, 0)), cells.as_filters(weight),
        bias.defined() ? bias.repeat(weight.size(rows_axis) * weight.size(columns_axis)) : bias);
    cells.tiled(output(call, 0)).copy_(cells.unstacked(stack));
}

void decompose_share_backward_data(const Call& call) {
    const Tensor weight = input(call, 1);
    const Tensor result = output(call, 0);
    const Cells cells(result.shape(), weight.shape(), call.attributes);
    const Tensor stack = cells.grouped().data_gradient(cells.stacked(cells.tiled(input(call, 0))),
                                                       cells.as_filters(weight), cells.stacked_input_shape());
    result.copy_(cells.tiling().fold(cells.unstacked(widened(stack))));
}

void decompose_share_backward_weight(const Call& call) {
    const Tensor x = input(call, 1);
    const Tensor result = output(call, 0);
    const Cells cells(x.shape(), result.shape(), call.attributes);
    result.copy_(cells.as_weight(cells.grouped().weight_gradient(cells.stacked(cells.tiled(input(call, 0))),
                                                                 cells.stacked(cells.tiling().unfold(x, 0)),
                                                                 cells.filters_shape())));
}

Layouts share_layouts(const Signature& signature) {
    const Layout& x = floating_input(signature);
    const Layout& weight = signature.input(1);
    if (x.dtype() != weight.dtype()) fail("the input is ", x.dtype(), ", but the weight is ", weight.dtype());
    const Cells cells(x.shape(), weight.shape(), signature.attributes);
    if (signature.has_input(2)) expect_input(signature, 2, "bias", x.dtype(), cells.output_shape()[1]);
    return {Layout::channels_last(x.dtype(), cells.output_shape())};
}

/// The attribute `shape` is that of the result: the image's, or else the weight's.
template <bool ForData>
Layouts share_backward_layouts(const Signature& signature) {
    const Layout& other = floating_input(signature, 1);
    const Shape& shape = signature.attributes.integers("shape");
    const Cells cells(ForData ? shape : other.shape(), ForData ? other.shape() : shape, signature.attributes);
    expect_input(signature, 0, "gradient", other.dtype(), cells.output_shape());
    return {(ForData ? Layout::channels_last : Layout::contiguous)(other.dtype(), shape)};
}

const ConvolutionOps local_share_ops{
    define_op({.name = "local_share", .shape_rule = share_layouts, .decompose = decompose_share}),
    define_op({.name = "local_share_backward_data",
               .shape_rule = share_backward_layouts<true>,
               .decompose = decompose_share_backward_data}),
    define_op({.name = "local_share_backward_weight",
               .shape_rule = share_backward_layouts<false>,
               .decompose = decompose_share_backward_weight}),
    &Tensor::contiguous,
};

}  // namespace

Tensor local_share_conv2d(const Tensor& input, const Tensor& weight, const Tensor& bias,
                          const LocalShareConvFuncOptions& options) {
    return named("local_share_conv2d", [&] {
        if (weight.dim() != weight_rank && weight.dim() != weight_rank - 1) {
            fail("the weight must be [rows, columns, in, kh, kw, out], with or without a leading axis for groups, but ",
                 "has shape ", weight.shape());
        }
        const Tensor filters = autocast_down(weight.dim() == weight_rank ? weight : weight.unsqueeze(0)).contiguous();
        const Convolution convolution{
            local_share_ops,
            {{"stride", per_axis("stride", options.stride, 2)}, {"padding", per_axis("padding", options.padding, 2)}}};
        return with_batch_axis(input, 2, [&](const Tensor& x) {
            return convolution.forward(autocast_down(x).channels_last(), filters,
                                       bias.defined() ? autocast_down(bias).contiguous() : bias);
        });
    });
}

}  // namespace tenon
