// Convolution and its two adjoints, one of which is also the transposed convolution.
// A call that no kernel takes is offered again without its bias, and then in f32. Failing that, the image is unfolded
// into a matrix, with a batch of one product for each group.
#include "convolution.hpp"

#include <tenon/core/settings.hpp>
#include <tenon/ops.hpp>
#include <tenon/pointwise.hpp>

#include "ops/composite.hpp"
#include "ops/window.hpp"
#include "tensor/axes.hpp"
#include "tensor/promotion.hpp"

namespace tenon {
namespace {

using namespace internal;

Window window_for(const Shape& image, const Shape& weight, const Attributes& attributes) {
    const std::int64_t groups = attributes.integer("groups");
    if (image.size() < 3 || weight.size() != image.size())
        fail("input ", image, " and weight ", weight, " differ in rank");
    if (groups < 1 || weight[0] % groups != 0)
        fail("the ", weight[0], " filters of weight ", weight, " cannot form groups=", groups);
    if (image[1] % groups != 0 || image[1] / groups != weight[1]) {
        fail("input ", image, " has ", image[1], " channels, but weight ", weight, " with groups=", groups, " needs ",
             Shape(weight[1], groups).numel());
    }
    return {image, weight.part(2, weight.size()), attributes};
}

/// [a, b, rest...] as the view [groups, a, rest..., b / groups].
Tensor by_group(const Tensor& images, std::int64_t groups) {
    Shape shape = images.shape();
    shape[1] /= groups;
    shape.insert(1, groups);
    return images.reshape(shape).transpose(0, 1).permute(moving_axis(images.dim() + 1, 2, images.dim()));
}

/// A weight as the view [groups, out / groups, window..., in / groups].
Tensor filters_by_group(const Tensor& weight, std::int64_t groups) {
    Shape shape = weight.shape();
    shape[0] /= groups;
    shape.insert(0, groups);
    return weight.reshape(shape).permute(moving_axis(weight.dim() + 1, 2, weight.dim()));
}

/// A grouped view as matrices, whose rows are axes 1 to `last_row_axis`.
Tensor matrices(const Tensor& grouped, std::int64_t last_row_axis) {
    const Shape& shape = grouped.shape();
    return grouped.reshape(
        {shape[0], shape.part(1, last_row_axis + 1).numel(), shape.part(last_row_axis + 1, shape.size()).numel()});
}

Tensor pixel_rows(const Tensor& images, const Window& window, std::int64_t groups) {
    return matrices(by_group(images, groups), window.rank() + 1);
}

void write_product(const Tensor& grouped, const Tensor& a, const Tensor& b) {
    grouped.copy_(matmul(a, b).reshape(grouped.shape()));
}

bool is_narrow(const Call& call) {
    return call.inputs[0]->dtype() != compute_type(call.inputs[0]->dtype());
}

void run_widened(const Op& op, const Call& call) {
    output(call, 0).copy_(run(op, {widened(input(call, 0)), widened(input(call, 1))}, call.attributes));
}

void decompose_forward(const Call& call) {
    const Tensor x = input(call, 0);
    const Tensor weight = input(call, 1);
    if (const Tensor bias = input(call, 2); bias.defined()) {
        apply(convolution_ops.forward, {x, weight}, call.attributes, call.outputs);
        output(call, 0) += bias.reshape(along_axis(x.dim(), 1, bias.numel()));
        return;
    }
    if (is_narrow(call)) return run_widened(convolution_ops.forward, call);
    const std::int64_t groups = call.attributes.integer("groups");
    const Window window = window_for(x.shape(), weight.shape(), call.attributes);
    write_product(by_group(output(call, 0), groups), pixel_rows(window.unfold(x, 0), window, groups),
                  matrices(filters_by_group(weight, groups), 1).transpose(1, 2));
}

void decompose_backward_data(const Call& call) {
    if (is_narrow(call)) return run_widened(convolution_ops.backward_data, call);
    const Tensor grad = input(call, 0);
    const Tensor weight = input(call, 1);
    const Tensor result = output(call, 0);
    const std::int64_t groups = call.attributes.integer("groups");
    const Window window = window_for(result.shape(), weight.shape(), call.attributes);
    Shape shape = window.output_shape(result.size(1));
    shape.append(window.size());
    const Tensor patches(Array::empty(Layout::channels_last(grad.dtype(), shape), grad.device()));
    write_product(by_group(patches, groups), pixel_rows(grad, window, groups),
                  matrices(filters_by_group(weight, groups), 1));
    result.copy_(window.fold(patches));
}

void decompose_backward_weight(const Call& call) {
    if (is_narrow(call)) return run_widened(convolution_ops.backward_weight, call);
    const Tensor x = input(call, 1);
    const Tensor result = output(call, 0);
    const std::int64_t groups = call.attributes.integer("groups");
    const Window window = window_for(x.shape(), result.shape(), call.attributes);
    write_product(filters_by_group(result, groups), pixel_rows(input(call, 0), window, groups).transpose(1, 2),
                  pixel_rows(window.unfold(x, 0), window, groups));
}

Layouts forward_layouts(const Signature& signature) {
    const Layout& x = floating_input(signature);
    const Layout& weight = signature.input(1);
    if (x.dtype() != weight.dtype()) fail("the input is ", x.dtype(), ", but the weight is ", weight.dtype());
    const Window window = window_for(x.shape(), weight.shape(), signature.attributes);
    if (signature.has_input(2)) expect_input(signature, 2, "bias", x.dtype(), weight.shape()[0]);
    return {Layout::channels_last(x.dtype(), window.output_shape(weight.shape()[0]))};
}

/// The attribute `shape` is that of the result: the image's, or else the weight's.
template <bool ForData>
Layouts backward_layouts(const Signature& signature) {
    const Layout& other = floating_input(signature, 1);
    const Shape& shape = signature.attributes.integers("shape");
    const Shape& weight = ForData ? other.shape() : shape;
    const Window window = window_for(ForData ? shape : other.shape(), weight, signature.attributes);
    expect_input(signature, 0, "gradient", other.dtype(), window.output_shape(weight[0]));
    return {Layout::channels_last(other.dtype(), shape)};
}

const Op& forward_op = define_op({
    .name = "convolution",
    .shape_rule = forward_layouts,
    .decompose = decompose_forward,
    .fusion = Fusion::first,
    .is_timed = true,
});
const Op& backward_data_op = define_op({
    .name = "convolution_backward_data",
    .shape_rule = backward_layouts<true>,
    .decompose = decompose_backward_data,
    .fusion = Fusion::first,
    .is_timed = true,
});
const Op& backward_weight_op = define_op({
    .name = "convolution_backward_weight",
    .shape_rule = backward_layouts<false>,
    .decompose = decompose_backward_weight,
    .fusion = Fusion::first,
    .is_timed = true,
});

/// Writes the padding that keeps the size of `x` into `attributes`. Kernels pad both ends alike, so where an axis needs
/// an odd amount, the result is `x` with one more zero at that end.
Tensor padded_to_same(const Tensor& x, const Shape& weight, Attributes& attributes) {
    const std::int64_t rank = x.dim() - 2;
    const Axes& stride = attributes.integers("stride");
    if (stride != Axes::filled(rank, 1)) fail("padding \"same\" needs a stride of 1, but that is ", stride);
    const Axes size = checked_per_axis("window", weight.part(2, weight.size()), rank, 1);
    Axes padding;
    Shape extra = Shape::filled(2 * rank, 0);
    for (std::int64_t axis = 0; axis < rank; ++axis) {
        const std::int64_t total = (size[axis] - 1) * attributes.integers("dilation")[axis];
        padding.push_back(total / 2);
        extra[2 * (rank - axis) - 1] = total % 2;
    }
    attributes = attributes.with({"padding", padding});
    return extra.contains(1) ? pad(x, extra) : x;
}

void require_weight_rank(const Tensor& weight, std::int64_t rank) {
    if (weight.dim() != rank + 2) fail("the weight needs ", rank + 2, " axes, but has shape ", weight.shape());
}

template <class Options>
Attributes attributes_of(const Options& options, const Axes& padding, std::int64_t rank) {
    return {{"stride", checked_per_axis("stride", options.stride, rank, 1)},
            {"padding", checked_per_axis("padding", padding, rank, 0)},
            {"dilation", checked_per_axis("dilation", options.dilation, rank, 1)},
            {"groups", options.groups}};
}

Tensor convolution(const char* name, std::int64_t rank, const Tensor& input, const Tensor& weight, const Tensor& bias,
                   const ConvFuncOptions& options) {
    return named(name, [&] {
        require_weight_rank(weight, rank);
        Attributes attributes = attributes_of(options, options.padding.amounts(), rank);
        return with_batch_axis(input, rank, [&](const Tensor& batch) {
            Tensor x = autocast_down(batch);
            if (options.padding.is_same()) x = padded_to_same(x, weight.shape(), attributes);
            return Convolution{convolution_ops, attributes}.forward(
                x.channels_last(), autocast_down(weight).channels_last(),
                bias.defined() ? autocast_down(bias).contiguous() : bias);
        });
    });
}

/// The shape of the image that a convolution would turn into `x`.
Shape transposed_shape(const Shape& x, const Shape& weight, const Attributes& attributes, const Axes& output_padding) {
    const std::int64_t groups = attributes.integer("groups");
    const Axes& stride = attributes.integers("stride");
    const Axes& padding = attributes.integers("padding");
    const Axes& dilation = attributes.integers("dilation");
    if (x[1] != weight[0]) fail("input ", x, " has ", x[1], " channels, but weight ", weight, " needs ", weight[0]);
    if (groups < 1 || x[1] % groups != 0) fail("the ", x[1], " channels of input ", x, " cannot form groups=", groups);
    Shape shape{x[0], Shape(weight[1], groups).numel()};
    for (std::size_t axis = 0; axis < stride.size(); ++axis) {
        if (output_padding[axis] >= std::max(stride[axis], dilation[axis])) {
            fail("output_padding ", output_padding, " must be less than stride ", stride, " or dilation ", dilation);
        }
        shape.push_back(Shape(x[axis + 2] - 1, stride[axis]).numel() + (weight[axis + 2] - 1) * dilation[axis] + 1 +
                        output_padding[axis] - 2 * padding[axis]);
        if (x[axis + 2] == 0 || shape.back() < 1) {
            fail("input ", x, " and weight ", weight, " with stride ", stride, " and padding ", padding,
                 " give no output");
        }
    }
    return shape;
}

/// An output padding of a whole stride, which dilation allows, makes room for more windows than `x` has pixels.
Tensor with_pixel_for_each_window(const Tensor& x, const Axes& stride, const Axes& output_padding) {
    Shape extra;
    for (std::size_t axis = stride.size(); axis-- > 0;) extra.append(Shape(0, output_padding[axis] / stride[axis]));
    return extra == Shape::filled(extra.size(), 0) ? x : pad(x, extra);
}

Tensor transposed_convolution(const char* name, std::int64_t rank, const Tensor& input, const Tensor& given_weight,
                              const Tensor& given_bias, const ConvTransposeFuncOptions& options) {
    return named(name, [&] {
        const Tensor weight = autocast_down(given_weight);
        const Tensor bias = autocast_down(given_bias);
        require_weight_rank(weight, rank);
        const Attributes attributes = attributes_of(options, options.padding, rank);
        const Axes output_padding = checked_per_axis("output_padding", options.output_padding, rank, 0);
        return with_batch_axis(autocast_down(input), rank, [&](const Tensor& x) {
            if (x.dtype() != weight.dtype()) fail("the input is ", x.dtype(), ", but the weight is ", weight.dtype());
            const Shape shape = transposed_shape(x.shape(), weight.shape(), attributes, output_padding);
            if (bias.defined() && (bias.dtype() != x.dtype() || bias.shape() != Shape(shape[1])))
                fail("the bias must be ", x.dtype(), Shape(shape[1]), ", but is ", bias.array().layout());
            const Tensor pixels = with_pixel_for_each_window(x, attributes.integers("stride"), output_padding);
            const Tensor y = Convolution{convolution_ops, attributes}.data_gradient(pixels.channels_last(),
                                                                                    weight.channels_last(), shape);
            return bias.defined() ? y + bias.reshape(along_axis(y.dim(), 1, shape[1])) : y;
        });
    });
}

/// What a product saves of one factor, which only the gradient of the other needs.
TensorRef saved_for(const Tensor& other, const Tensor& factor) {
    return other.requires_grad() ? TensorRef(factor) : TensorRef();
}

/// A weight's gradient. A kernel may add its terms one by one in f32, so a large batch is taken in parts. Tensor cores
/// need none, since their kernels share the terms among hundreds of sums.
Tensor sum_over_samples(const Op& op, const Tensor& grad, const Tensor& x, const Attributes& attributes) {
    constexpr std::int64_t most_terms = 1 << 17;
    const bool has_tensor_cores = !x.device().is_cpu() && (x.dtype() != DType::f32 || tf32_allowed());
    const std::int64_t pixels = std::max<std::int64_t>(grad.shape().part(2, grad.dim()).numel(), 1);
    const std::int64_t part = std::max<std::int64_t>(most_terms / pixels, 1);
    if (x.size(0) <= part || x.dtype() == DType::f64 || has_tensor_cores) return run(op, {grad, x}, attributes);
    const NoGrad no_grad;
    Tensor total;
    for (std::int64_t first = 0; first < x.size(0); first += part) {
        const Tensor share = run(op, {grad.slice(0, first, first + part), x.slice(0, first, first + part)}, attributes);
        total = total.defined() ? total + share : widened(share);
    }
    return total.to(x.dtype());
}

}  // namespace

const ConvolutionOps internal::convolution_ops{forward_op, backward_data_op, backward_weight_op,
                                               &Tensor::channels_last};

Tensor Convolution::forward(const Tensor& x, const Tensor& weight, const Tensor& bias) const {
    return record(
        run(ops.forward, {x, weight, bias}, attributes),
        {.name = ops.forward.name, .inputs = {x, weight, bias}, .saved = {saved_for(weight, x), saved_for(x, weight)}},
        [*this](const Saved& saved, const Tensor& incoming) {
            const Tensor grad = incoming.channels_last();
            return Grads{saved.needs(0) ? data_gradient(grad, saved[1], saved.input_shape(0)) : Tensor(),
                         saved.needs(1) ? weight_gradient(grad, saved[0], saved.input_shape(1)) : Tensor(),
                         saved.needs(2) ? sum(grad, all_but_channels(grad.dim())) : Tensor()};
        });
}

Tensor Convolution::data_gradient(const Tensor& grad, const Tensor& weight, const Shape& shape) const {
    return record(run(ops.backward_data, {grad, weight}, attributes.with({"shape", shape})),
                  {.name = ops.backward_data.name,
                   .inputs = {grad, weight},
                   .saved = {saved_for(weight, grad), saved_for(grad, weight)}},
                  [*this](const Saved& saved, const Tensor& incoming) {
                      const Tensor x = incoming.channels_last();
                      return Grads{saved.needs(0) ? forward(x, saved[1]) : Tensor(),
                                   saved.needs(1) ? weight_gradient(saved[0], x, saved.input_shape(1)) : Tensor()};
                  });
}

Tensor Convolution::weight_gradient(const Tensor& grad, const Tensor& x, const Shape& shape) const {
    return record(sum_over_samples(ops.backward_weight, grad, x, attributes.with({"shape", shape})),
                  {.name = ops.backward_weight.name, .inputs = {grad, x}, .saved = {grad, x}},
                  [*this](const Saved& saved, const Tensor& incoming) {
                      const Tensor weight = (incoming.*ops.in_weight_order)();
                      return Grads{saved.needs(0) ? forward(saved[1], weight) : Tensor(),
                                   saved.needs(1) ? data_gradient(saved[0], weight, saved.input_shape(1)) : Tensor()};
                  });
}

Padding::Padding(const char* name) : is_same_(std::string_view(name) == "same") {
    if (!is_same_ && std::string_view(name) != "valid")
        fail("padding \"", name, "\" is neither \"same\" nor \"valid\"");
}

Tensor conv1d(const Tensor& input, const Tensor& weight, const Tensor& bias, const ConvFuncOptions& options) {
    return convolution("conv1d", 1, input, weight, bias, options);
}

Tensor conv2d(const Tensor& input, const Tensor& weight, const Tensor& bias, const ConvFuncOptions& options) {
    return convolution("conv2d", 2, input, weight, bias, options);
}

Tensor conv3d(const Tensor& input, const Tensor& weight, const Tensor& bias, const ConvFuncOptions& options) {
    return convolution("conv3d", 3, input, weight, bias, options);
}

Tensor conv_transpose1d(const Tensor& input, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeFuncOptions& options) {
    return transposed_convolution("conv_transpose1d", 1, input, weight, bias, options);
}

Tensor conv_transpose2d(const Tensor& input, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeFuncOptions& options) {
    return transposed_convolution("conv_transpose2d", 2, input, weight, bias, options);
}

Tensor conv_transpose3d(const Tensor& input, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeFuncOptions& options) {
    return transposed_convolution("conv_transpose3d", 3, input, weight, bias, options);
}

}  // namespace tenon
