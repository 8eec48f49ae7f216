// The distances between two sets of points.
#include <tenon/autocast.hpp>
#include <tenon/ops.hpp>
#include <tenon/pointwise.hpp>

#include "tensor/axes.hpp"
#include "tensor/promotion.hpp"

namespace tenon {
namespace {

Tensor by_product(const Tensor& a, const Tensor& b) {
    const Tensor products = matmul(a, b.transpose(-1, -2));
    const auto slope = [](auto grad, auto length, auto, auto, auto) {
        return where(length == 0, 0, grad / (2 * where(length == 0, 1, length)));
    };
    return pointwise(
        "cdist", a.dtype(), {sum(a * a, -1, true), sum(b * b, -1).unsqueeze(-2), products},
        [](Value aa, Value bb, Value ab) { return sqrt(maximum(aa + bb - 2 * ab, 0)); }, slope, slope,
        [](auto grad, auto length, auto, auto, auto) {
            return where(length == 0, 0, -grad / where(length == 0, 1, length));
        });
}

/// All differences together would take a row's length times the result's memory. So a few rows of `a` are taken at a
/// time, and backward computes their differences again.
Tensor by_differences(const Tensor& a, const Tensor& b, double p, std::int64_t batch) {
    const auto distances = [p](const Tensors& sides) {
        const Tensor differences = sides[0].unsqueeze(-2) - sides[1].unsqueeze(-3);
        return Tensors{differences.size(-1) == 0 ? sum(differences, -1) : norm(differences, p, -1)};
    };
    const std::int64_t most_elements = a.device().is_cpu() ? 1 << 20 : 1 << 25;
    const std::int64_t rows = most_elements / std::max<std::int64_t>(batch * b.size(-2) * b.size(-1), 1) + 1;
    if (rows >= a.size(-2)) return distances({a, b})[0];
    Tensors parts = split(a, rows, -2);
    for (Tensor& part : parts) part = checkpoint(distances, {part, b})[0];
    return cat(parts, -2);
}

}  // namespace

Tensor cdist(const Tensor& x1, const Tensor& x2, double p, CdistMode compute_mode) {
    internal::require_floating("cdist", x1);
    return named("cdist", [&] {
        if (x1.dim() < 2 || x2.dim() < 2 || x1.size(-1) != x2.size(-1))
            fail(x1.shape(), " and ", x2.shape(), " are not matrices with rows of one length");
        const DType dtype = internal::autocast_up(x1.dtype());
        if (dtype != internal::autocast_up(x2.dtype())) fail("x1 is ", x1.dtype(), " and x2 ", x2.dtype());
        if (!(p >= 0)) fail("p must not be negative, but is ", p);
        const Shape batch = broadcast_shapes(x1.shape().part(0, x1.dim() - 2), x2.shape().part(0, x2.dim() - 2));
        const bool multiplies = compute_mode == CdistMode::use_mm_for_euclid_dist_if_necessary
                                    ? std::max(x1.size(-2), x2.size(-2)) > 25
                                    : compute_mode == CdistMode::use_mm_for_euclid_dist;
        const Autocast in_full(std::nullopt);
        const Tensor a = internal::widened(x1), b = internal::widened(x2);
        return (p == 2 && multiplies ? by_product(a, b) : by_differences(a, b, p, batch.numel())).to(dtype);
    });
}

}  // namespace tenon
