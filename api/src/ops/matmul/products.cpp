// The products that are a matmul or a multiplication between views.
#include <tenon/ops.hpp>
#include <tenon/pointwise.hpp>

#include <cmath>

#include "tensor/axes.hpp"
#include "tensor/image_order.hpp"
#include "tensor/promotion.hpp"

namespace tenon {
namespace {

using internal::regrouped;

Tensor product_of_rank(const char* name, std::int64_t rank, const Tensor& a, const Tensor& b) {
    if (a.dim() != rank || b.dim() != rank || (rank == 3 && a.size(0) != b.size(0))) {
        fail(name, ": ", a.shape(), " and ", b.shape(), " are not ",
             rank == 2 ? "two matrices" : "two batches of as many matrices");
    }
    return named(name, [&] { return matmul(a, b); });
}

Tensor add_product(const char* name, const Tensor& input, const Tensor& product, const AddProductOptions& options) {
    return named(name, [&] {
        if (broadcast_shapes(input.shape(), product.shape()) != product.shape())
            fail("the input ", input.shape(), " does not broadcast to the product's ", product.shape());
        const Tensor addend = internal::autocast_down(input);
        if (addend.dtype() != product.dtype())
            fail("the input is ", addend.dtype(), " and the product ", product.dtype());
        const auto scaled = [](const Tensor& tensor, double factor) {
            if (factor == 1) return tensor;
            if (is_floating(tensor.dtype())) return tensor * factor;
            if (!(factor == std::trunc(factor) && std::abs(factor) < 0x1p63))
                fail("integers cannot be scaled by ", factor);
            return tensor * static_cast<std::int64_t>(factor);
        };
        if (options.beta == 0) return scaled(product, options.alpha);
        return scaled(addend, options.beta) + scaled(product, options.alpha);
    });
}

/// The axes `summed` in that order, after all others or before them; and the sizes of those others.
std::pair<Axes, Shape> set_apart(const Tensor& tensor, const Axes& summed, bool come_last) {
    Axes wrapped, order;
    for (const std::int64_t dim : summed) wrapped.push_back(internal::wrap_axis("tensordot", dim, tensor.shape()));
    if (!summed.empty() && internal::wrap_axes("tensordot", summed, tensor.shape()).size() != summed.size())
        fail("tensordot: a tensor of shape ", tensor.shape(), " has no axes ", summed);
    Shape sizes;
    if (!come_last) order = wrapped;
    for (std::int64_t axis = 0; axis < tensor.dim(); ++axis) {
        if (std::ranges::count(wrapped, axis) > 0) continue;
        order.push_back(axis);
        sizes.push_back(tensor.size(axis));
    }
    if (come_last) order.append(wrapped);
    return {order, sizes};
}

/// In one pass.
Tensor cross_product(const Tensor& a, const Tensor& b, std::int64_t axis) {
    const DType dtype = promote_types(a.dtype(), b.dtype());
    internal::reject_bool("cross", {a, b});
    const Tensor result = empty(broadcast_shapes(a.shape(), b.shape()), {dtype, a.device()});
    const Tensors x = unbind(a.detach(), axis), y = unbind(b.detach(), axis), z = unbind(result, axis);
    const auto formula = [](Value x0, Value x1, Value x2, Value y0, Value y1, Value y2) {
        return Values{x1 * y2 - x2 * y1, x2 * y0 - x0 * y2, x0 * y1 - x1 * y0};
    };
    map_elements(dtype, {x[0], x[1], x[2], y[0], y[1], y[2]}, formula, {z[0], z[1], z[2]});
    return record(result, {.name = "cross", .inputs = {a, b}, .saved = {a, b}},
                  [axis](const Saved& saved, const Tensor& grad) {
                      const Tensor wide = internal::widened(grad);
                      return Grads{saved.needs(0) ? cross_product(saved[1], wide, axis) : Tensor(),
                                   saved.needs(1) ? cross_product(wide, saved[0], axis) : Tensor()};
                  });
}

}  // namespace

Tensor mm(const Tensor& a, const Tensor& b) {
    return product_of_rank("mm", 2, a, b);
}

Tensor bmm(const Tensor& a, const Tensor& b) {
    return product_of_rank("bmm", 3, a, b);
}

Tensor addmm(const Tensor& input, const Tensor& a, const Tensor& b, const AddProductOptions& options) {
    return add_product("addmm", input, product_of_rank("addmm", 2, a, b), options);
}

Tensor baddbmm(const Tensor& input, const Tensor& a, const Tensor& b, const AddProductOptions& options) {
    return add_product("baddbmm", input, product_of_rank("baddbmm", 3, a, b), options);
}

Tensor outer(const Tensor& a, const Tensor& b) {
    if (a.dim() != 1 || b.dim() != 1) fail("outer: ", a.shape(), " and ", b.shape(), " are not two vectors");
    return named("outer", [&] { return a.unsqueeze(1) * b; });
}

Tensor kron(const Tensor& a, const Tensor& b) {
    Shape left, right, shape;
    for (std::int64_t axis = -std::max(a.dim(), b.dim()); axis < 0; ++axis) {
        const std::int64_t blocks = -axis <= a.dim() ? a.size(axis) : 1, within = -axis <= b.dim() ? b.size(axis) : 1;
        left.append(Shape{blocks, 1});
        right.append(Shape{1, within});
        shape.push_back(blocks * within);
    }
    return named("kron", [&] { return regrouped(regrouped(a, left) * regrouped(b, right), shape); });
}

Tensor cross(const Tensor& a, const Tensor& b, Axis dim) {
    const std::int64_t axis = internal::wrap_axis("cross", dim, a.shape());
    if (a.dim() != b.dim() || a.dim() == 0 || a.size(axis) != 3 || b.size(axis) != 3)
        fail("cross: ", a.shape(), " and ", b.shape(), " need one rank, and a size of 3 along axis ", axis);
    return named("cross", [&] { return cross_product(a, b, axis); });
}

Tensor tensordot(const Tensor& a, const Tensor& b, const Axes& a_dims, const Axes& b_dims) {
    if (a_dims.size() != b_dims.size()) fail("tensordot: the axes ", a_dims, " and ", b_dims, " differ in number");
    auto [a_order, shape] = set_apart(a, a_dims, true);
    const auto [b_order, b_sizes] = set_apart(b, b_dims, false);
    std::int64_t depth = 1;
    for (std::size_t at = 0; at < a_dims.size(); ++at) {
        if (a.size(a_dims[at]) != b.size(b_dims[at]))
            fail("tensordot: axes ", a_dims, " of ", a.shape(), " do not match axes ", b_dims, " of ", b.shape());
        depth *= a.size(a_dims[at]);
    }
    const Tensor left = regrouped(a.permute(a_order), {shape.numel(), depth});
    const Tensor right = regrouped(b.permute(b_order), {depth, b_sizes.numel()});
    shape.append(b_sizes);
    return regrouped(named("tensordot", [&] { return matmul(left, right); }), shape);
}

Tensor tensordot(const Tensor& a, const Tensor& b, std::int64_t count) {
    if (count < 0 || count > std::min(a.dim(), b.dim()))
        fail("tensordot: ", a.shape(), " and ", b.shape(), " cannot be summed over ", count, " axes");
    Axes last, first;
    for (std::int64_t at = 0; at < count; ++at) {
        last.push_back(at - count);
        first.push_back(at);
    }
    return tensordot(a, b, last, first);
}

}  // namespace tenon
