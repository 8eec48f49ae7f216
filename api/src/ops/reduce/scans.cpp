// Running products, extremes and log-sums. Neighbours are combined in pairs, the pairs are scanned, and the positions
// between them are filled in: twice a loop's work, in a number of maps that grows with the length's logarithm.
#include "ops/scan.hpp"

#include <tenon/ops.hpp>
#include <tenon/pointwise.hpp>

#include <numbers>

#include "ops/along_axis.hpp"
#include "ops/composite.hpp"
#include "ops/core_ops.hpp"
#include "tensor/axes.hpp"
#include "tensor/promotion.hpp"

namespace tenon {
namespace internal {
namespace {

/// Every other position from `start` up to `stop`.
Tensors alternate(Tensors parts, std::int64_t axis, std::int64_t start, std::int64_t stop) {
    for (Tensor& part : parts) part = part.slice(axis, start, stop, 2);
    return parts;
}

Tensors blanks_like(Tensors parts) {
    for (Tensor& part : parts) part = empty_like(part);
    return parts;
}

void combine_into(const Tensors& results, const Tensors& earlier, const Tensors& later,
                  const expression::Program& program) {
    SmallVector<ArrayRef, 4> arguments, destinations;
    arguments.append(earlier);
    arguments.append(later);
    destinations.append(results);
    base::map(program, arguments, destinations);
}

Tensors scan_in_pairs(const Tensors& parts, std::int64_t axis, const expression::Program& program) {
    const std::int64_t size = parts[0].size(axis);
    Tensors results = blanks_like(parts);
    for (std::size_t at = 0; at < parts.size(); ++at) results[at].slice(axis, 0, 1).copy_(parts[at].slice(axis, 0, 1));
    if (size < 2) return results;

    const Tensors seconds = alternate(parts, axis, 1, size);
    Tensors pairs = blanks_like(seconds);
    combine_into(pairs, alternate(parts, axis, 0, size - 1), seconds, program);
    pairs = scan_in_pairs(pairs, axis, program);
    for (std::size_t at = 0; at < parts.size(); ++at) {
        results[at].slice(axis, 1, size, 2).copy_(pairs[at]);
        pairs[at] = pairs[at].slice(axis, 0, (size - 1) / 2);
    }
    combine_into(alternate(results, axis, 2, size), pairs, alternate(parts, axis, 2, size), program);
    return results;
}

}  // namespace

Tensors scan(const Tensors& parts, std::int64_t axis, const expression::Formula& combine) {
    const NoGrad no_grad;
    return scan_in_pairs(parts, axis, combine.program(parts[0].dtype()));
}

}  // namespace internal

namespace {

using namespace internal;

/// Each element one position later, with `first` in the place that this leaves.
Tensor delayed(const Tensor& x, std::int64_t axis, double first) {
    if (x.size(axis) == 0) return x;
    return cat({full_like(x.slice(axis, 0, 1), first), x.slice(axis, 0, -1)}, axis);
}

/// All inputs are alike, in a type that is computed in.
Layouts recurrence_layouts(const Signature& signature) {
    const Layout& x = signature.input(0);
    base::checked_axis(signature);
    if (x.dtype() != compute_type(x.dtype()) || x.dtype() == DType::boolean) fail("it cannot compute in ", x.dtype());
    if (signature.has_input(1)) expect_input(signature, 1, "factors", x.dtype(), x.shape());
    return {Layout::ordered_like(x.dtype(), x.shape(), x)};
}

void decompose_running_product(const Call& call) {
    output(call, 0).copy_(
        scan({input(call, 0)}, call.attributes.integer("axis"), [](Value a, Value b) { return a * b; })[0]);
}

void decompose_carry_back(const Call& call) {
    const std::int64_t axis = call.attributes.integer("axis");
    const Tensors reversed = scan({flip(input(call, 0), axis), flip(input(call, 1), axis)}, axis,
                                  [](Value sum, Value gain, Value term, Value factor) {
                                      // A product of factors may overflow where there is nothing to carry.
                                      return Values{term + where(sum == 0, 0, factor * sum), gain * factor};
                                  });
    output(call, 0).copy_(flip(reversed[0], axis));
}

void decompose_running_logsumexp(const Call& call) {
    output(call, 0).copy_(scan({input(call, 0)}, call.attributes.integer("axis"), [](Value a, Value b) {
        return where(a == b, a + std::numbers::ln2, maximum(a, b) + log1p(exp(-abs(a - b))));
    })[0]);
}

const Op& running_logsumexp_op = define_op({
    .name = "running_logsumexp",
    .shape_rule =
        [](const Signature& signature) {
            floating_input(signature);
            return recurrence_layouts(signature);
        },
    .decompose = decompose_running_logsumexp,
});
const Op& running_product_op =
    define_op({.name = "running_product", .shape_rule = recurrence_layouts, .decompose = decompose_running_product});
const Op& carry_back_op = define_op({
    .name = "carry_back",
    .shape_rule =
        [](const Signature& signature) {
            signature.input(1);
            return recurrence_layouts(signature);
        },
    .decompose = decompose_carry_back,
});

/// The solution of h[i] = terms[i] + factors[i] * h[i + 1], which is how a gradient runs back through a scan.
Tensor carried_back(const Tensor& terms, const Tensor& factors, std::int64_t axis) {
    const Tensor result = run(carry_back_op, {terms, factors}, {{"axis", axis}});
    return record(result, {.name = "scan", .inputs = {terms, factors}, .saved = {factors, result}},
                  [axis](const Saved& saved, const Tensor& grad) {
                      const Tensor links = flip(delayed(saved[0], axis, 0), axis);
                      const Tensor onward = flip(carried_back(flip(grad, axis), links, axis), axis);
                      return Grads{onward, onward * flip(delayed(flip(saved[1], axis), axis, 0), axis)};
                  });
}

/// Each element one position earlier, and the last once more.
Tensor advanced(const Tensor& x, std::int64_t axis) {
    return cat({x.slice(axis, 1), x.slice(axis, -1)}, axis);
}

template <bool IsMax>
constexpr auto later_extreme = [](Value best, Value best_at, Value next, Value next_at) {
    const Value wins = (IsMax ? next >= best : next <= best) | isnan(next);
    return Values{where(wins, next, best), where(wins, next_at.as(DType::i64), best_at.as(DType::i64))};
};

void decompose_running_extreme(const Call& call) {
    const Tensor x = input(call, 0);
    const std::int64_t axis = call.attributes.integer("axis");
    if (size_of(x.dtype()) < size_of(compute_type(x.dtype()))) {
        const Arrays found =
            apply(*find_op("running_extreme"), {x.to(compute_type(x.dtype()))}, call.attributes, {{}, call.outputs[1]});
        output(call, 0).copy_(Tensor(found[0]));
        return;
    }
    const Tensor positions = slice_index(arange(x.size(axis), {.device = x.device()}), x.shape(), axis);
    const Tensors found = call.attributes.integer("largest") != 0 ? scan({x, positions}, axis, later_extreme<true>)
                                                                  : scan({x, positions}, axis, later_extreme<false>);
    output(call, 0).copy_(found[0]);
    output(call, 1).copy_(found[1]);
}

const Op& running_extreme_op = define_op({
    .name = "running_extreme",
    .shape_rule = [](const Signature& signature) -> Layouts {
        const Layout& x = signature.input(0);
        base::checked_axis(signature);
        return {Layout::ordered_like(x.dtype(), x.shape(), x), Layout::ordered_like(DType::i64, x.shape(), x)};
    },
    .decompose = decompose_running_extreme,
});

ValuesAndIndices running_extreme(const char* name, const Tensor& input, std::int64_t dim, bool largest) {
    const std::int64_t axis = wrap_axis(name, dim, input.shape());
    if (input.dim() == 0) return {input.clone(), zeros_like(input, {.dtype = DType::i64})};
    const Arrays found = apply(running_extreme_op, {input}, {{"axis", axis}, {"largest", largest}});
    const Tensor indices(found[1]);
    return {record(Tensor(found[0]), {.name = name, .inputs = {input}, .saved = {indices}},
                   [axis](const Saved& saved, const Tensor& grad) {
                       return Grads{spread_along(grad, saved[0], grad.shape(), {axis})};
                   }),
            indices};
}

}  // namespace

Tensor cumprod(const Tensor& input, Axis dim) {
    const std::int64_t axis = wrap_axis("cumprod", dim, input.shape());
    if (input.dim() == 0) return cumprod(input.reshape(1), 0).reshape({});
    const DType dtype = is_floating(input.dtype()) ? autocast_up(input.dtype()) : DType::i64;
    const Tensor x = input.to(compute_type(dtype));
    const Tensor products = run(running_product_op, {x}, {{"axis", axis}});
    // The gradient divides by nothing, so zeros need no care.
    return record(products, {.name = "cumprod", .inputs = {x}, .saved = {x, products}},
                  [axis](const Saved& saved, const Tensor& grad) {
                      return Grads{delayed(saved[1], axis, 1) * carried_back(grad, advanced(saved[0], axis), axis)};
                  })
        .to(dtype);
}

ValuesAndIndices cummax(const Tensor& input, Axis dim) {
    return running_extreme("cummax", input, dim, true);
}

ValuesAndIndices cummin(const Tensor& input, Axis dim) {
    return running_extreme("cummin", input, dim, false);
}

Tensor logcumsumexp(const Tensor& input, Axis dim) {
    const std::int64_t axis = wrap_axis("logcumsumexp", dim, input.shape());
    require_floating("logcumsumexp", input);
    if (input.dim() == 0) return input.clone();
    const Tensor x = widened(input);
    const Tensor sums = run(running_logsumexp_op, {x}, {{"axis", axis}});
    return record(sums, {.name = "logcumsumexp", .inputs = {x}, .saved = {x, sums}},
                  [axis](const Saved& saved, const Tensor& grad) {
                      const Tensor y = saved[1];
                      return Grads{exp(saved[0] - y) * carried_back(grad, exp(y - advanced(y, axis)), axis)};
                  })
        .to(autocast_up(input.dtype()));
}

}  // namespace tenon
