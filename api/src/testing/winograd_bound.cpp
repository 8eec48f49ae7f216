#include "winograd_bound.hpp"
#include "host_array.hpp"
#include "memory_guard.hpp"
#include "oracle.hpp"

#include <algorithm>
#include <cmath>

namespace tenon::differential {
namespace {

/// The roundings of the three transforms and of the product that one term passes through, at most.
constexpr double transform_roundings = 32;

/// The side of the kernel's tiles, or 0.
std::int64_t tile_side(const KernelInfo& kernel) {
    if (!kernel.op.starts_with("convolution")) return 0;
    return kernel.variant == "winograd2" ? 2 : kernel.variant == "winograd4" ? 4 : 0;
}

/// The index along `axis` of the element at a row-major position.
std::int64_t index_along(const Shape& shape, std::size_t axis, std::size_t position) {
    return static_cast<std::int64_t>(position) / shape.part(axis + 1, shape.size()).numel() % shape[axis];
}

/// Of the finite elements, since others send the whole convolution to the direct kernel.
std::vector<double> magnitudes(const Array& array) {
    std::vector<double> values = to_doubles(packed_copy(array));
    for (double& value : values) value = std::isfinite(value) ? std::fabs(value) : 0;
    return values;
}

}  // namespace

void allow_for_winograd(const KernelInfo& kernel, const Call& call, Estimate& expected) {
    const std::int64_t side = tile_side(kernel);
    if (side == 0) return;
    const bool is_forward = kernel.op == "convolution", is_of_weight = kernel.op == "convolution_backward_weight";
    const Array &image = *call.inputs[is_of_weight ? 1 : 0], &factor = *call.inputs[is_of_weight ? 0 : 1];

    const std::size_t factor_axis = is_forward ? 0 : 1;
    const std::vector<double> factors = magnitudes(factor);
    std::vector<double> sums(factor.shape()[factor_axis]);
    for (std::size_t at = 0; at < factors.size(); ++at)
        sums[index_along(factor.shape(), factor_axis, at)] += factors[at];

    const auto tiles = [&](std::size_t axis) { return (factor.shape()[axis] + side - 1) / side; };
    const std::int64_t terms = is_of_weight ? factor.shape()[0] * tiles(2) * tiles(3) : image.shape()[1];
    const double growth = side == 2 ? 16 : 176;
    const double share = growth * (static_cast<double>(terms) + transform_roundings) * 0x1p-24;
    const double largest = std::ranges::max(magnitudes(image));
    for (std::size_t at = 0; at < expected.bounds.size(); ++at) {
        expected.bounds[at] += share * largest * sums[index_along(expected.values.shape(), is_of_weight ? 0 : 1, at)];
    }
}

void settle_winograd(const Op& op, const Call& call, const KernelInfo& kernel) {
    if (tile_side(kernel) == 0 || !call.outputs[0]->device().is_cpu()) return;
    Oracle oracle;
    const Array result = host_array(call.outputs[0]->layout_ptr());
    apply(op, call.inputs, call.attributes, {result});
    Estimate expected = oracle.estimate(result);
    allow_for_winograd(kernel, call, expected);
    if (const auto mismatch = find_mismatch(*call.outputs[0], expected)) {
        throw KernelFault(text_of("kernel ", describe(kernel), " is wrong: ", *mismatch));
    }
    copy_elements(result, *call.outputs[0]);
}

}  // namespace tenon::differential
