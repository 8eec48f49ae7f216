// Scattering with a reduction. No base op multiplies or compares in place, so for those the elements are sorted by
// their target, each run is scanned, and `scatter` keeps its last.
#include <tenon/ops.hpp>
#include <tenon/pointwise.hpp>

#include "ops/along_axis.hpp"
#include "ops/composite.hpp"
#include "ops/core_ops.hpp"
#include "ops/scan.hpp"
#include "tensor/promotion.hpp"

namespace tenon::internal {
namespace {

/// Without the axes along which it only repeats, as the index of whole rows does.
Tensor without_repeats(Tensor index, std::int64_t axis) {
    for (std::int64_t other = 0; other < index.dim(); ++other) {
        if (other != axis && index.strides()[other] == 0) index = index.slice(other, 0, 1);
    }
    return index;
}

/// How many elements arrive at each place. It broadcasts to the base.
Tensor arrivals(const Tensor& base, const Tensor& index, std::int64_t axis) {
    const Tensor places = without_repeats(index, axis);
    Shape shape = places.shape();
    shape[axis] = base.size(axis);
    return spread_along(scalar_like(1, places).expand(places.shape()), places, shape, {axis});
}

template <ScatterReduction Kind>
constexpr auto within_runs = [](Value a, Value a_place, Value b, Value b_place) {
    const Value both = Kind == ScatterReduction::prod   ? a * b
                       : Kind == ScatterReduction::amax ? maximum(a, b)
                                                        : minimum(a, b);
    return Values{where(a_place.as(DType::i64) == b_place.as(DType::i64), both, b), b_place.as(DType::i64)};
};

/// `base`, with the combination of what arrives wherever something does. It has no gradient.
template <ScatterReduction Kind>
Tensor combined(const Tensor& base, const Tensor& index, const Tensor& source, std::int64_t axis) {
    const NoGrad no_grad;
    const auto [ascending, order] = sort(without_repeats(index, axis), axis);
    const Tensor places = ascending.expand(index.shape());
    const Tensor values = take_along(source, order.expand(index.shape()), {axis});
    return put_along(base, places, scan({values, places}, axis, within_runs<Kind>)[0], {axis});
}

/// The product of what arrives at each place of `shape`.
Tensor products(const Shape& shape, const Tensor& index, const Tensor& source, std::int64_t axis) {
    const Tensor result = combined<ScatterReduction::prod>(scalar_like(1, source).expand(shape), index, source, axis);
    return record(result, {.name = "scatter_reduce", .inputs = {source}, .saved = {source, index}},
                  [axis](const Saved& saved, const Tensor& grad) {
                      // Zeros are set apart, so that neither this nor its derivative divides by one.
                      const Tensor x = saved[0], places = saved[1], is_zero = x == 0;
                      const auto of_others = [&](const Tensor& each) {
                          return take_along(spread_along(each, places, grad.shape(), {axis}), places, {axis}) - each;
                      };
                      const Tensor nonzero = where(is_zero, 1, x), zeros = of_others(is_zero.to(DType::i64));
                      const Tensor factor = where(zeros == 0, 1, where(zeros == 1, of_others(where(is_zero, x, 0)), 0));
                      const Tensor whole = grad * products(grad.shape(), places, nonzero, axis);
                      return Grads{take_along(whole, places, {axis}) / nonzero * factor};
                  });
}

const Op& scatter_extreme_op = define_op({
    .name = "scatter_extreme",
    .shape_rule = base::scatter_layouts,
    .decompose =
        [](const Call& call) {
            const Tensor base = input(call, 0), index = input(call, 1), source = input(call, 2);
            const std::int64_t axis = call.attributes.integer("axis");
            output(call, 0).copy_(call.attributes.integer("largest") != 0
                                      ? maximum(combined<ScatterReduction::amax>(base, index, source, axis), base)
                                      : minimum(combined<ScatterReduction::amin>(base, index, source, axis), base));
        },
    .empty_rule = base::scatter_nothing,
    .index_range = base::positions_along_axis,
});

Tensor extremes(const Tensor& base, const Tensor& index, const Tensor& source, std::int64_t axis, bool is_max,
                bool include_self) {
    // Any of the elements that arrive can stand in for one that is left out.
    const Tensor start = include_self ? base : put_along(base.detach(), index, source.detach(), {axis});
    const Tensor result =
        run(scatter_extreme_op, {start, index, source}, {{"axis", axis}, {"wrap", false}, {"largest", is_max}});
    return record(result, {.name = "scatter_reduce", .inputs = {base, source}, .saved = {base, source, index, result}},
                  [axis, include_self](const Saved& saved, const Tensor& grad) {
                      const Tensor own = saved[0], given = saved[1], places = saved[2], best = saved[3];
                      const Tensor own_wins = include_self ? (own == best) | isnan(own)
                                                           : (arrivals(own, places, axis) == 0).expand(own.shape());
                      const Tensor given_wins = (given == take_along(best, places, {axis})) | isnan(given);
                      const Tensor share =
                          widened(grad) / add_along(own_wins.to(DType::i32), places, given_wins.to(DType::i32), {axis});
                      return Grads{where(own_wins, share, 0), where(given_wins, take_along(share, places, {axis}), 0)};
                  });
}

}  // namespace

Tensor reduce_along(const Tensor& base, const Tensor& index, const Tensor& source, std::int64_t axis,
                    ScatterReduction reduce, bool include_self) {
    if (source.dtype() != base.dtype()) fail("the input is ", base.dtype(), " and the source ", source.dtype());
    if (reduce == ScatterReduction::amax || reduce == ScatterReduction::amin)
        return extremes(base, index, source, axis, reduce == ScatterReduction::amax, include_self);

    Tensor start = widened(base);
    const bool multiplies = reduce == ScatterReduction::prod, averages = reduce == ScatterReduction::mean;
    const Tensor counts = averages || !include_self ? arrivals(base, index, axis) : Tensor();
    if (!include_self) start = masked_fill(start, counts > 0, multiplies);
    if (multiplies) return (start * products(base.shape(), index, widened(source), axis)).to(base.dtype());
    const Tensor sums = add_along(start, index, widened(source), {axis});
    if (!averages) return sums.to(base.dtype());
    if (base.dtype() == DType::boolean) fail("bools have no mean");
    const Tensor divisors = include_self ? counts + 1 : maximum(counts, 1);
    return (is_floating(base.dtype()) ? sums / divisors : floor_divide(sums, divisors)).to(base.dtype());
}

}  // namespace tenon::internal
