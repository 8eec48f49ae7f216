// The norms of vectors and of matrices.
#include <tenon/ops.hpp>
#include <tenon/ops/linalg.hpp>

#include <cmath>
#include <functional>

#include "array/view_strides.hpp"
#include "tensor/axes.hpp"
#include "tensor/promotion.hpp"

namespace tenon::linalg {
namespace {

/// Applies `norm` to the matrices along `dims`, which it gets as the last two axes.
Tensor over_matrices(const Tensor& a, const Axes& dims, bool keepdim,
                     const std::function<Tensor(const Tensor&)>& norm) {
    constexpr const char* name = "linalg::matrix_norm";
    internal::require_floating(name, a);
    if (dims.size() != 2 || a.dim() < 2) fail(name, ": ", dims, " are not two axes of shape ", a.shape());
    const Shape kept = internal::reduced_shape(a.shape(), internal::wrap_axes(name, dims, a.shape()));
    const Tensor result = named(name, [&] { return norm(movedim(a, dims, {-2, -1})); });
    return keepdim ? result.reshape(kept) : result;
}

}  // namespace

Tensor vector_norm(const Tensor& x, double ord, const Axes& dims, Flag keepdim) {
    constexpr const char* name = "linalg::vector_norm";
    internal::require_floating(name, x);
    internal::wrap_axes(name, dims, x.shape());
    return named(name, [&] {
        if (ord == 1 || ord == 2 || ord == INFINITY) return norm(x, ord, dims, keepdim);
        const DType dtype = internal::autocast_up(x.dtype());
        if (ord == 0) return sum(x != 0, dims, keepdim).to(dtype);
        if (ord == -INFINITY) return amin(abs(x), dims, keepdim).to(dtype);
        // Zeros go round the powers, whose slopes there may be infinite.
        const auto power = [](const Tensor& base, double exponent) {
            const Tensor is_zero = base == 0;
            return where(is_zero, exponent > 0 ? 0 : INFINITY, pow(where(is_zero, 1, base), exponent));
        };
        return power(sum(power(abs(internal::widened(x)), ord), dims, keepdim), 1 / ord).to(dtype);
    });
}

Tensor matrix_norm(const Tensor& a, std::string_view ord, const Axes& dims, Flag keepdim) {
    return over_matrices(a, dims, keepdim, [&](const Tensor& matrices) {
        if (ord != "fro" && ord != "nuc") fail("ord must be fro, nuc or a number, but is '", ord, "'");
        return ord == "fro" ? norm(matrices, 2, {-2, -1}) : sum(svdvals(matrices), -1);
    });
}

Tensor matrix_norm(const Tensor& a, double ord, const Axes& dims, Flag keepdim) {
    return over_matrices(a, dims, keepdim, [&](const Tensor& matrices) {
        const double kind = std::fabs(ord);
        if (kind != 1 && kind != 2 && kind != INFINITY)
            fail("ord must be 1, 2, infinity or their negative, but is ", ord);
        const Tensor sizes = kind == 2 ? svdvals(matrices) : sum(abs(matrices), kind == 1 ? -2 : -1);
        if (ord > 0 && sizes.size(-1) == 0) return sum(sizes, -1);
        return ord > 0 ? amax(sizes, -1) : amin(sizes, -1);
    });
}

}  // namespace tenon::linalg
