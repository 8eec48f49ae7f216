// Ops that depend on the order along an axis: running sums and sorting.
#include <tenon/ops.hpp>
#include <tenon/pointwise.hpp>

#include "ops/along_axis.hpp"
#include "ops/composite.hpp"
#include "ops/core_ops.hpp"
#include "tensor/axes.hpp"
#include "tensor/promotion.hpp"

namespace tenon {
namespace {

const Op& scan_op = define_op({
    .name = "scan",
    .shape_rule = [](const Signature& signature) -> Layouts {
        const Layout& x = signature.input(0);
        base::checked_axis(signature);
        if (!is_floating(x.dtype()) && x.dtype() != DType::i64) fail("the input must be floating or i64, but is ", x);
        return {Layout::ordered_like(x.dtype(), x.shape(), x)};
    },
});

const Op& sort_op = define_op({
    .name = "sort",
    .shape_rule = [](const Signature& signature) -> Layouts {
        const Layout& x = signature.input(0);
        base::checked_axis(signature);
        return {Layout::contiguous(x.dtype(), x.shape()), Layout::contiguous(DType::i64, x.shape())};
    },
});

const Op& topk_op = define_op({
    .name = "topk",
    .shape_rule = [](const Signature& signature) -> Layouts {
        Shape shape = signature.input(0).shape();
        const std::int64_t axis = base::checked_axis(signature), k = signature.attributes.integer("k");
        if (k < 0 || k > shape[axis]) fail("k is ", k, " for axis ", axis, " of shape ", shape);
        shape[axis] = k;
        return {Layout::contiguous(DType::i64, shape)};
    },
    .decompose =
        [](const Call& call) {
            const std::int64_t axis = call.attributes.integer("axis");
            const bool is_whole = call.outputs[0]->shape() == call.inputs[0]->shape();
            const Arrays sorted =
                apply(sort_op, call.inputs, {{"axis", axis}, {"descending", call.attributes.integer("descending")}},
                      {{}, is_whole ? call.outputs[0] : ArrayRef()});
            if (!is_whole)
                internal::output(call, 0).copy_(Tensor(sorted[1]).slice(axis, 0, call.attributes.integer("k")));
        },
});

}  // namespace

Tensor cumsum(const Tensor& input, Axis dim) {
    const std::int64_t axis = internal::wrap_axis("cumsum", dim, input.shape());
    if (input.dim() == 0) return cumsum(input.reshape(1), 0).reshape({});
    const Tensor x = is_floating(input.dtype()) ? internal::autocast_up(input) : input.to(DType::i64);
    return record(
        internal::run(scan_op, {x}, {{"axis", axis}}), {.name = "cumsum", .inputs = {x}},
        [axis](const Saved&, const Tensor& grad) { return Grads{flip(cumsum(flip(grad, axis), axis), axis)}; });
}

ValuesAndIndices sort(const Tensor& input, Axis dim, Flag descending) {
    const std::int64_t axis = internal::wrap_axis("sort", dim, input.shape());
    if (input.dim() == 0) return {input.clone(), zeros_like(input, {.dtype = DType::i64})};
    const Arrays sorted = apply(sort_op, {input}, {{"axis", axis}, {"descending", bool{descending}}});
    const Tensor indices(sorted[1]);
    return {record(Tensor(sorted[0]), {.name = "sort", .inputs = {input}, .saved = {indices}},
                   [axis](const Saved& saved, const Tensor& grad) {
                       return Grads{internal::spread_along(grad, saved[0], grad.shape(), {axis})};
                   }),
            indices};
}

Tensor argsort(const Tensor& input, Axis dim, Flag descending) {
    if (input.dim() == 0) return sort(input.detach(), dim, descending).indices;
    // Unlike `sort`, this spares a kernel the values, which it may have to fetch from all over the line.
    const std::int64_t axis = internal::wrap_axis("argsort", dim, input.shape());
    return internal::run(topk_op, {input}, {{"axis", axis}, {"k", input.size(axis)}, {"descending", bool{descending}}});
}

ValuesAndIndices topk(const Tensor& input, std::int64_t k, Axis dim, Flag largest) {
    const std::int64_t axis = internal::wrap_axis("topk", dim, input.shape());
    if (k < 0 || k > (input.dim() == 0 ? 1 : input.size(axis)))
        fail("topk: k is ", k, " for axis ", axis, " of shape ", input.shape());
    if (input.dim() == 0) return sort(input);
    const Tensor indices =
        k == 1 && largest ? argmax(input, axis, true)
                          : internal::run(topk_op, {input}, {{"axis", axis}, {"k", k}, {"descending", bool{largest}}});
    return {gather(input, axis, indices), indices};
}

}  // namespace tenon
