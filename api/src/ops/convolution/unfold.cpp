// `unfold` and `fold`, which are linear and each other's gradient.
#include <tenon/autograd.hpp>
#include <tenon/ops.hpp>

#include "ops/composite.hpp"
#include "ops/window.hpp"
#include "tensor/axes.hpp"
#include "tensor/promotion.hpp"

namespace tenon {
namespace {

using namespace internal;

/// The windows of an image, and the matrices of which they are the columns.
struct Columns {
    explicit Columns(const Attributes& attributes)
        : attributes(attributes),
          window(attributes.integers("shape"), attributes.integers("window"), attributes),
          split_shape(attributes.integers("shape").part(0, 2)) {
        if (window.rank() != 2) fail("shape ", attributes.integers("shape"), " does not have two spatial axes");
        split_shape.append(window.size());
        split_shape.append(window.output_shape(1).part(2, 4));
    }

    Columns(const Shape& image, const Axes& kernel_size, const UnfoldOptions& options)
        : Columns(Attributes{{"shape", image},
                             {"window", per_axis("kernel_size", kernel_size, 2)},
                             {"stride", per_axis("stride", options.stride, 2)},
                             {"padding", per_axis("padding", options.padding, 2)},
                             {"dilation", per_axis("dilation", options.dilation, 2)}}) {}

    Shape shape() const { return {split_shape[0], split_shape.part(1, 4).numel(), split_shape.part(4, 6).numel()}; }

    /// The matrices in the shape that `Window` uses.
    Tensor as_patches(const Tensor& matrices) const {
        return matrices.reshape(split_shape).permute({0, 1, 4, 5, 2, 3});
    }

    Attributes attributes;
    Window window;
    /// [n, c, window..., positions...].
    Shape split_shape;
};

const Op& fold_op = define_op({
    .name = "fold",
    .shape_rule = [](const Signature& signature) -> Layouts {
        const DType dtype = floating_input(signature).dtype();
        expect_input(signature, 0, "columns", dtype, Columns(signature.attributes).shape());
        return {Layout::contiguous(dtype, signature.attributes.integers("shape"))};
    },
    .decompose =
        [](const Call& call) {
            const Columns columns(call.attributes);
            output(call, 0).copy_(columns.window.fold(columns.as_patches(widened(input(call, 0)))));
        },
});

Tensor add_columns(const Tensor& matrices, const Columns& columns);

Tensor cut_columns(const Tensor& image, const Columns& columns) {
    Tensor matrices = empty(columns.shape(), {.dtype = image.dtype(), .device = image.device()});
    columns.as_patches(matrices).copy_(columns.window.unfold(image.detach(), 0));
    return record(std::move(matrices), {.name = "unfold", .inputs = {image}},
                  [columns](const Saved&, const Tensor& grad) { return Grads{add_columns(grad, columns)}; });
}

Tensor add_columns(const Tensor& matrices, const Columns& columns) {
    return record(run(fold_op, {matrices}, columns.attributes), {.name = "fold", .inputs = {matrices}},
                  [columns](const Saved&, const Tensor& grad) { return Grads{cut_columns(grad, columns)}; });
}

}  // namespace

Tensor unfold(const Tensor& input, const Axes& kernel_size, const UnfoldOptions& options) {
    require_floating("unfold", input);
    return named("unfold", [&] {
        return with_batch_axis(
            input, 2, [&](const Tensor& x) { return cut_columns(x, Columns(x.shape(), kernel_size, options)); });
    });
}

Tensor fold(const Tensor& input, const Axes& output_size, const Axes& kernel_size, const UnfoldOptions& options) {
    require_floating("fold", input);
    return named("fold", [&] {
        const Axes size = checked_per_axis("output_size", output_size, 2, 1);
        const Axes window = checked_per_axis("kernel_size", kernel_size, 2, 1);
        return with_batch_axis(input, 1, [&](const Tensor& matrices) {
            if (matrices.size(1) % window.numel() != 0)
                fail("the ", matrices.size(1), " rows of input ", input.shape(), " are not whole windows of ", window);
            const Columns columns({matrices.size(0), matrices.size(1) / window.numel(), size[0], size[1]}, window,
                                  options);
            if (columns.shape() != matrices.shape()) {
                fail("input ", input.shape(), " has ", matrices.size(2), " columns, but an image of ", size, " has ",
                     columns.shape()[2], " windows of ", window);
            }
            return add_columns(matrices, columns);
        });
    });
}

}  // namespace tenon
