#include <tenon/ops.hpp>
#include <tenon/pointwise.hpp>

#include <cmath>

#include "ops/composite.hpp"
#include "ops/linear_op.hpp"
#include "ops/window.hpp"
#include "tensor/promotion.hpp"

namespace tenon {
namespace {

using namespace internal;

Window window_for(const Shape& image, const Attributes& attributes) {
    Window window(image, attributes.integers("window"), attributes);
    for (std::int64_t axis = 0; axis < window.rank(); ++axis) {
        if (2 * window.padding()[axis] > window.size()[axis])
            fail("padding ", window.padding(), " is more than half of the window ", window.size());
    }
    return window;
}

/// A pooled tensor with an axis of size 1 for each of the window's, so that it broadcasts against an unfolded one.
Tensor per_window(const Tensor& pooled, const Window& window) {
    Shape shape = pooled.shape();
    shape.resize(shape.size() + window.rank(), 1);
    return pooled.reshape(shape);
}

/// A single channel of ones, the size of an image of `shape`.
Tensor ones_like_image(Shape shape, DType dtype, Device device) {
    shape[0] = shape[1] = 1;
    return ones(shape, {.dtype = dtype, .device = device});
}

Layouts pool_layouts(const Signature& signature) {
    const Layout& x = floating_input(signature);
    const Window window = window_for(x.shape(), signature.attributes);
    return {Layout::channels_last(x.dtype(), window.output_shape(x.shape()[1]))};
}

Layouts unpool_layouts(const Signature& signature, const Shape& image) {
    const DType dtype = floating_input(signature).dtype();
    const Window window = window_for(image, signature.attributes);
    expect_input(signature, 0, "gradient", dtype, window.output_shape(image[1]));
    return {Layout::channels_last(dtype, image)};
}

Layouts max_pool_backward_layouts(const Signature& signature) {
    const Layout& grad = signature.input(0);
    expect_input(signature, 1, "input", grad.dtype(), signature.input(1).shape());
    expect_input(signature, 2, "result", grad.dtype(), grad.shape());
    return unpool_layouts(signature, signature.input(1).shape());
}

void decompose_max_pool(const Call& call) {
    const Window window = window_for(call.inputs[0]->shape(), call.attributes);
    output(call, 0).copy_(amax(window.unfold(input(call, 0), -INFINITY), window.window_axes()));
}

/// For each window of `x`, whose maxima are `y`, the row-major position that the gradient goes to, with the window's
/// axes kept. It is 0, which is padding, in a window of nothing else.
Tensor argmax_of(const Tensor& x, const Tensor& y, const Window& window) {
    const Tensor is_inside = window.unfold(ones_like_image(x.shape(), DType::boolean, x.device()), 0);
    const Tensor is_maximum(
        map_elements(x.dtype(), {window.unfold(x, 0), per_window(y, window), is_inside},
                     [](Value value, Value top, Value inside) { return inside & ((value == top) | isnan(value)); })[0]);
    return argmax(is_maximum, window.window_axes(), true);
}

Tensor offsets_in(const Window& window, Device device) {
    return arange(window.size().numel(), {.device = device}).reshape(window.size());
}

Tensor unpooled(const Tensor& grad, const Tensor& argmax, const Window& window) {
    return window.fold(where(argmax == offsets_in(window, grad.device()), per_window(widened(grad), window), 0));
}

void decompose_max_pool_backward(const Call& call) {
    const Window window = window_for(call.inputs[1]->shape(), call.attributes);
    output(call, 0).copy_(unpooled(input(call, 0), argmax_of(input(call, 1), input(call, 2), window), window));
}

Layouts argmax_layouts(const Signature& signature) {
    constexpr std::int64_t byte_values = 256;
    const Shape& window = signature.attributes.integers("window");
    const LayoutPtr pooled = pool_layouts(signature)[0];
    if (window.numel() > byte_values) fail("a byte cannot number the positions of the window ", window);
    return {Layout::channels_last(DType::u8, pooled->shape())};
}

void decompose_argmax(const Call& call) {
    const Tensor x = input(call, 0);
    const Window window = window_for(x.shape(), call.attributes);
    // Not by comparing with the maximum, which the oracle could never decide for an inexact x.
    const Tensor values = window.unfold(x, -INFINITY);
    const Tensor is_inside = window.unfold(ones_like_image(x.shape(), DType::boolean, x.device()), 0);
    const Tensor may_be_padding = amax(values, window.window_axes()) == -INFINITY;
    output(call, 0).copy_(
        where(may_be_padding, argmax(is_inside, window.window_axes()), argmax(values, window.window_axes())));
}

/// The row-major pixel of each window's maximum, or -1 for a window of nothing but padding.
Tensor indices_of(const Tensor& x, const Tensor& y, const Window& window) {
    const Tensor channel = ones_like_image(x.shape(), DType::i64, x.device());
    const Tensor pixels = window.unfold(arange(channel.numel(), {.device = x.device()}).reshape(channel.shape()), -1);
    const std::int64_t first = -window.rank();
    return take_along_dim(pixels.flatten(first), argmax_of(x, y, window).flatten(first), -1).squeeze(-1);
}

Layouts pool_with_indices_layouts(const Signature& signature) {
    const Layout& x = signature.input(0);
    if (x.dtype() == DType::boolean) fail("the input must hold numbers, but is ", x);
    const Shape pooled = window_for(x.shape(), signature.attributes).output_shape(x.shape()[1]);
    return {Layout::channels_last(x.dtype(), pooled), Layout::channels_last(DType::i64, pooled)};
}

Tensor max_pool_of_integers(const Tensor& x, const Attributes& attributes) {
    const Window window = window_for(x.shape(), attributes);
    const std::int64_t lowest = lowest_whole(x.dtype());
    if (size_of(x.dtype()) > 2) return amax(window.unfold(x, lowest), window.window_axes()).channels_last();
    // f32 holds these exactly, and has kernels. A window of nothing but padding gives -inf there.
    return clamp(run(*find_op("max_pool"), {x.to(DType::f32)}, attributes), lowest).to(x.dtype());
}

void decompose_pool_with_indices(const Call& call) {
    const Tensor x = input(call, 0);
    if (is_floating(x.dtype())) {
        apply(*find_op("max_pool"), call.inputs, call.attributes, call.outputs.part(0, 1));
    } else {
        output(call, 0).copy_(max_pool_of_integers(x, call.attributes));
    }
    output(call, 1).copy_(indices_of(x, output(call, 0), window_for(x.shape(), call.attributes)));
}

Layouts max_unpool_layouts(const Signature& signature) {
    expect_input(signature, 1, "argmax", DType::u8, signature.input(0).shape());
    return unpool_layouts(signature, signature.attributes.integers("shape"));
}

void decompose_max_unpool(const Call& call) {
    const Window window = window_for(call.outputs[0]->shape(), call.attributes);
    output(call, 0).copy_(unpooled(input(call, 0), per_window(input(call, 1), window), window));
}

Tensor average_divisors(const Shape& image, const Tensor& model, const Attributes& attributes) {
    const Window window = window_for(image, attributes);
    const Tensor pixels = ones_like_image(image, model.dtype(), model.device());
    return sum(window.unfold(pixels, attributes.integer("count_include_pad") != 0 ? 1 : 0, 0), window.window_axes());
}

void decompose_avg_pool(const Call& call) {
    const Tensor x = widened(input(call, 0));
    const Window window = window_for(x.shape(), call.attributes);
    output(call, 0).copy_(sum(window.unfold(x, 0), window.window_axes()) /
                          average_divisors(x.shape(), x, call.attributes));
}

void decompose_avg_pool_backward(const Call& call) {
    const Tensor grad = widened(input(call, 0));
    const Tensor result = output(call, 0);
    const Window window = window_for(result.shape(), call.attributes);
    Shape shape = grad.shape();
    shape.append(window.size());
    result.copy_(
        window.fold(per_window(grad / average_divisors(result.shape(), grad, call.attributes), window).expand(shape)));
}

const Op& max_pool_op = define_op({
    .name = "max_pool",
    .shape_rule = pool_layouts,
    .decompose = decompose_max_pool,
    .fusion = Fusion::anywhere,
    .is_timed = true,
});
const Op& max_pool_indices_op = define_op({
    .name = "max_pool_indices",
    .shape_rule = pool_with_indices_layouts,
    .decompose = decompose_pool_with_indices,
});
const Op& max_pool_backward_op = define_op({
    .name = "max_pool_backward",
    .shape_rule = max_pool_backward_layouts,
    .decompose = decompose_max_pool_backward,
    .fusion = Fusion::anywhere,
});
// `compile()` splits the gradient into these two, so that the input need not be kept for it.
[[maybe_unused]] const Op& argmax_op = define_op({
    .name = "max_pool_winners",
    .shape_rule = argmax_layouts,
    .decompose = decompose_argmax,
    .fusion = Fusion::anywhere,
});
[[maybe_unused]] const Op& max_unpool_op = define_op({
    .name = "max_unpool",
    .shape_rule = max_unpool_layouts,
    .decompose = decompose_max_unpool,
    .fusion = Fusion::anywhere,
});
const Op& avg_pool_op = define_op({
    .name = "avg_pool",
    .shape_rule = pool_layouts,
    .decompose = decompose_avg_pool,
    .fusion = Fusion::anywhere,
    .is_timed = true,
});
const Op& avg_pool_backward_op = define_op({
    .name = "avg_pool_backward",
    .shape_rule =
        [](const Signature& signature) { return unpool_layouts(signature, signature.attributes.integers("shape")); },
    .decompose = decompose_avg_pool_backward,
    .fusion = Fusion::anywhere,
    .is_timed = true,
});

template <class Options>
Attributes pool_attributes(const Axes& size, const Options& options, std::int64_t rank, Attribute extra) {
    return {{"window", per_axis("kernel_size", size, rank)},
            {"stride", per_axis("stride", options.stride.empty() ? size : options.stride, rank)},
            {"padding", per_axis("padding", options.padding, rank)},
            {"ceil_mode", options.ceil_mode},
            std::move(extra)};
}

Attributes max_pool_attributes(const Axes& size, const MaxPoolOptions& options, std::int64_t rank) {
    return pool_attributes(size, options, rank, {"dilation", per_axis("dilation", options.dilation, rank)});
}

Tensor take_at_maxima(const Tensor& image, const Tensor& x, const Tensor& y, const Attributes& attributes);

/// The gradient of max pooling from `x` to `y`. It is linear in `grad`, with the next function as its adjoint.
Tensor send_to_maxima(const Tensor& grad, const Tensor& x, const Tensor& y, const Attributes& attributes) {
    return record(run(max_pool_backward_op, {grad.channels_last(), x, y}, attributes),
                  {.name = "max_pool_backward", .inputs = {grad}, .saved = {x, y}},
                  [attributes](const Saved& saved, const Tensor& image) {
                      return Grads{take_at_maxima(image, saved[0], saved[1], attributes)};
                  });
}

Tensor take_at_maxima(const Tensor& image, const Tensor& x, const Tensor& y, const Attributes& attributes) {
    const Window window = window_for(x.shape(), attributes);
    const Tensor is_taken = argmax_of(x.detach(), y.detach(), window) == offsets_in(window, x.device());
    return record(sum(where(is_taken, window.unfold(image.detach(), 0), 0), window.window_axes()),
                  {.name = "max_pool", .inputs = {image}, .saved = {x, y}},
                  [attributes](const Saved& saved, const Tensor& grad) {
                      return Grads{send_to_maxima(grad, saved[0], saved[1], attributes)};
                  });
}

Tensor record_maxima(const char* name, const Tensor& x, const Tensor& y, const Attributes& attributes) {
    return record(y, {.name = name, .inputs = {x}, .saved = {x, y}},
                  [attributes](const Saved& saved, const Tensor& grad) {
                      return Grads{send_to_maxima(grad, saved[0], saved[1], attributes)};
                  });
}

Tensor max_pool(const char* name, std::int64_t rank, const Tensor& input, const Axes& size,
                const MaxPoolOptions& options) {
    return named(name, [&] {
        const Attributes attributes = max_pool_attributes(size, options, rank);
        return with_batch_axis(input, rank, [&](const Tensor& batch) {
            const Tensor x = batch.channels_last();
            if (kind_of(x.dtype()) == 1) return max_pool_of_integers(x, attributes);
            return record_maxima(name, x, run(max_pool_op, {x}, attributes), attributes);
        });
    });
}

ValuesAndIndices with_indices(const char* name, std::int64_t rank, const Tensor& input, const Axes& size,
                              const MaxPoolOptions& options) {
    return named(name, [&]() -> ValuesAndIndices {
        const Attributes attributes = max_pool_attributes(size, options, rank);
        Tensor indices;
        const Tensor values = with_batch_axis(input, rank, [&](const Tensor& batch) {
            const Tensor x = batch.channels_last();
            const Arrays found = apply(max_pool_indices_op, {x}, attributes);
            indices = Tensor(found[1]);
            return record_maxima(name, x, Tensor(found[0]), attributes);
        });
        return {values, indices.dim() > values.dim() ? indices.squeeze(0) : indices};
    });
}

Tensor avg_pool(const char* name, std::int64_t rank, const Tensor& input, const Axes& size,
                const AvgPoolOptions& options) {
    return named(name, [&] {
        const Attributes attributes =
            pool_attributes(size, options, rank, {"count_include_pad", options.count_include_pad});
        return with_batch_axis(input, rank, [&](const Tensor& x) {
            const Tensor y = apply_linear(avg_pool_op, avg_pool_backward_op, x, attributes.with({"shape", x.shape()}));
            if (!options.divisor_override) return y;
            if (*options.divisor_override == 0) fail("divisor_override is 0");
            const Tensor wide = widened(y);
            return (wide * (average_divisors(x.shape(), wide, attributes) / *options.divisor_override)).to(y.dtype());
        });
    });
}

}  // namespace

Tensor max_pool1d(const Tensor& input, const Axes& kernel_size, const MaxPoolOptions& options) {
    return max_pool("max_pool1d", 1, input, kernel_size, options);
}

Tensor max_pool2d(const Tensor& input, const Axes& kernel_size, const MaxPoolOptions& options) {
    return max_pool("max_pool2d", 2, input, kernel_size, options);
}

Tensor max_pool3d(const Tensor& input, const Axes& kernel_size, const MaxPoolOptions& options) {
    return max_pool("max_pool3d", 3, input, kernel_size, options);
}

ValuesAndIndices max_pool1d_with_indices(const Tensor& input, const Axes& kernel_size, const MaxPoolOptions& options) {
    return with_indices("max_pool1d_with_indices", 1, input, kernel_size, options);
}

ValuesAndIndices max_pool2d_with_indices(const Tensor& input, const Axes& kernel_size, const MaxPoolOptions& options) {
    return with_indices("max_pool2d_with_indices", 2, input, kernel_size, options);
}

ValuesAndIndices max_pool3d_with_indices(const Tensor& input, const Axes& kernel_size, const MaxPoolOptions& options) {
    return with_indices("max_pool3d_with_indices", 3, input, kernel_size, options);
}

Tensor avg_pool1d(const Tensor& input, const Axes& kernel_size, const AvgPoolOptions& options) {
    return avg_pool("avg_pool1d", 1, input, kernel_size, options);
}

Tensor avg_pool2d(const Tensor& input, const Axes& kernel_size, const AvgPoolOptions& options) {
    return avg_pool("avg_pool2d", 2, input, kernel_size, options);
}

Tensor avg_pool3d(const Tensor& input, const Axes& kernel_size, const AvgPoolOptions& options) {
    return avg_pool("avg_pool3d", 3, input, kernel_size, options);
}

}  // namespace tenon
