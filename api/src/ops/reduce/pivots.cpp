#include "pivots.hpp"

#include <tenon/ops.hpp>
#include <tenon/pointwise.hpp>

#include <limits>

namespace tenon::internal {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// For each group, the median of three of its elements, or 0 if that is not finite. One outlier cannot become it.
Tensor pivots_of(const Tensor& x, const Axes& axes) {
    const DType wide = compute_type(x.dtype());
    if (x.numel() == 0) return zeros({}, {.dtype = wide, .device = x.device()});
    const auto element_at = [&](double share) {
        Tensor elements = x.detach();
        for (const std::int64_t axis : axes) {
            const auto place = static_cast<std::int64_t>(share * static_cast<double>(x.size(axis)));
            elements = elements.slice(axis, place, place + 1);
        }
        return elements;
    };
    return Tensor(
        map_elements(wide, {element_at(0.2), element_at(0.5), element_at(0.8)}, [](Value a, Value b, Value c) {
            const Value median = maximum(minimum(a, b), minimum(maximum(a, b), c));
            return where(abs(median) < infinity, median, 0);
        })[0]);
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

}  // namespace tenon::internal
