#include "pivots.hpp"

#include <tenon/ops.hpp>
#include <tenon/pointwise.hpp>

#include <array>
#include <limits>

#include "reduce_elements.hpp"

namespace tenon::internal {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

Layouts pivot_layouts(const Signature& signature) {
    const Layout& x = signature.input(0);
    const Shape shape = reduced_shape(x.shape(), signature.attributes.integers("axes"));
    return {Layout::ordered_like(compute_type(x.dtype()), shape, x)};
}

/// Three elements of each group.
std::array<Array, 3> candidates_in(const Array& x, const Axes& axes) {
    const auto element_at = [&](double share) {
        Tensor elements(x);
        for (const std::int64_t axis : axes) {
            const auto place = static_cast<std::int64_t>(share * static_cast<double>(x.shape()[axis]));
            elements = elements.slice(axis, place, place + 1);
        }
        return elements.array();
    };
    return {element_at(0.2), element_at(0.5), element_at(0.8)};
}

/// Their median, or 0 if that is not finite. One outlier cannot become it.
constexpr auto pivot_among = [](Value a, Value b, Value c) {
    const Value median = maximum(minimum(a, b), minimum(maximum(a, b), c));
    return where(abs(median) < infinity, median, 0);
};

void choose_pivots(const Call& call) {
    const auto [a, b, c] = candidates_in(*call.inputs[0], call.attributes.integers("axes"));
    map_elements(call.outputs[0]->dtype(), {a, b, c}, pivot_among, call.outputs);
}

template <bool IsRoot>
constexpr auto spread = [](Value x, Value a, Value b, Value c, Value count, Value divisor) {
    const Value distance = x - pivot_among(a, b, c), deviation = distance - group_sum(distance) / count;
    const Value variance = group_sum(deviation * deviation) / divisor;
    return IsRoot ? sqrt(variance) : variance;
};

/// Any finite number among a group's elements will do. It is an op so that an exporter can choose its own.
const Op& pivots_op = define_op({.name = "pivots", .shape_rule = pivot_layouts, .decompose = choose_pivots});

Tensor pivots_of(const Tensor& x, const Axes& axes) {
    if (x.numel() == 0) return zeros({}, {.dtype = compute_type(x.dtype()), .device = x.device()});
    return Tensor(apply(pivots_op, {x}, {{"axes", axes}})[0]);
}

}  // namespace

Tensor pivoted_mean(const Tensor& x, const Axes& axes) {
    const Tensor pivots = pivots_of(x, axes);
    const Tensor distances(
        map_elements(pivots.dtype(), {x, pivots}, [](Value value, Value pivot) { return value - pivot; })[0]);
    return pivots + mean(distances, axes, true);
}

Tensor deviations(const Tensor& x, const Axes& axes) {
    const Tensor distances = x - pivots_of(x, axes);
    return distances - mean(distances, axes, true);
}

Tensor spread_in_one_op(const Tensor& x, const Axes& axes, double divisor, bool is_root) {
    const auto [a, b, c] = candidates_in(x.array(), axes);
    const Array count = Array::immediate(x.numel() / a.numel()), by = Array::immediate(divisor);
    const ArrayRef inputs[] = {x, a, b, c, count, by};
    const DType wide = compute_type(x.dtype());
    return is_root ? reduce_elements(wide, inputs, axes, spread<true>)
                   : reduce_elements(wide, inputs, axes, spread<false>);
}

}  // namespace tenon::internal
