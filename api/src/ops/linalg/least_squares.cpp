// What is built on the singular values: the pseudoinverse, the rank and least squares.
#include <tenon/autocast.hpp>
#include <tenon/autograd.hpp>
#include <tenon/ops.hpp>
#include <tenon/ops/linalg.hpp>

#include "matrices.hpp"

namespace tenon::linalg {
namespace {

double relative_tolerance(const Tensor& a, const RankOptions& options) {
    const double epsilon = a.dtype() == DType::f32 ? 0x1p-23 : 0x1p-52;
    return options.rtol.value_or(options.atol > 0 ? 0
                                                  : epsilon * static_cast<double>(std::max(a.size(-1), a.size(-2))));
}

/// Which of the singular `values` of `a` count as zero. NaN does not, so that it spreads.
Tensor is_negligible(const Tensor& a, const Tensor& values, const RankOptions& options) {
    return values <= maximum(values.slice(-1, 0, 1) * relative_tolerance(a, options), options.atol);
}

Tensor rank_of(const Tensor& a, const Tensor& values, const RankOptions& options) {
    return sum(!(is_negligible(a, values, options) | isnan(values)), -1);
}

/// `V / S` without the negligible values, which times `U^T` is the pseudoinverse.
Tensor scaled_vectors(const Tensor& a, const SVD& factors, const RankOptions& options) {
    return transposed(factors.Vh) * where(is_negligible(a, factors.S, options), 0, 1 / factors.S).unsqueeze(-2);
}

/// For a constant rank. It holds at repeated singular values too, where the gradient of `svd` does not. The products
/// are ordered so that none is square in the longer side.
Tensor pinv_gradient(const Tensor& a, const Tensor& inverse, const Tensor& grad) {
    if (a.size(-2) < a.size(-1)) return transposed(pinv_gradient(transposed(a), transposed(inverse), transposed(grad)));
    const Tensor turned = transposed(inverse), inner = matmul(grad, turned);
    const Tensor left = matmul(transposed(grad), matmul(inverse, turned)), right = matmul(turned, transposed(inner));
    return left - matmul(a, matmul(inverse, left)) + right - matmul(right, matmul(inverse, a)) - matmul(turned, inner);
}

/// Multiplying by the factors in turn leaves a far smaller residual than their product would.
Lstsq fit_by_svd(const Tensor& a, const Tensor& b, const RankOptions& options) {
    const SVD factors = svd(a, false);
    return {.solution = matmul(scaled_vectors(a, factors, options), matmul(transposed(factors.U), b)),
            .rank = rank_of(a, factors.S, options),
            .singular_values = factors.S};
}

/// Substitutes in R if its norm and its inverse's prove that no singular value is negligible.
Lstsq fit_by_qr(const Tensor& a, const Tensor& b, double tolerance) {
    const bool is_wide = a.size(-2) < a.size(-1);
    const auto [q, r] = qr(is_wide ? transposed(a) : a);
    const Tensor triangle = is_wide ? transposed(r) : r, side = is_wide ? b : matmul(transposed(q), b);
    const Tensor condition = matrix_norm(r) * matrix_norm(solve_triangular(r, identity_like(r), {.upper = true}));
    Lstsq fit;
    if (all(condition * tolerance < 1).item<bool>()) {
        fit.solution = solve_triangular(triangle, side, {.upper = !is_wide});
        fit.rank = full(condition.shape(), r.size(-1), {.device = r.device()});
    } else {
        fit = fit_by_svd(triangle, side, {.rtol = tolerance});
    }
    if (is_wide) fit.solution = matmul(q, fit.solution);
    return fit;
}

}  // namespace

Tensor pinv(const Tensor& a, const RankOptions& options) {
    return named("linalg::pinv", [&] {
        const Tensor matrices = as_matrices(a);
        const Autocast as_given(std::nullopt);
        const SVD factors = svd(matrices.detach(), false);
        const Tensor inverse = matmul(scaled_vectors(matrices, factors, options), transposed(factors.U));
        return record(
            inverse, {.name = "linalg::pinv", .inputs = {matrices}, .saved = {matrices, inverse}},
            [](const Saved& saved, const Tensor& grad) { return Grads{pinv_gradient(saved[0], saved[1], grad)}; });
    });
}

Tensor matrix_rank(const Tensor& a, const RankOptions& options) {
    return named("linalg::matrix_rank", [&] {
        const Tensor matrices = as_matrices(a.detach());
        return rank_of(matrices, svdvals(matrices), options);
    });
}

Lstsq lstsq(const Tensor& a, const Tensor& b, const LstsqOptions& options) {
    return named("linalg::lstsq", [&]() -> Lstsq {
        const Tensor matrices = as_matrices(a);
        const RightSide side(matrices, b, true);
        const Autocast as_given(std::nullopt);
        const double tolerance = relative_tolerance(matrices, {.rtol = options.rcond});
        const bool is_by_svd = options.driver == LstsqDriver::gelsd;
        const Lstsq fit = is_by_svd ? fit_by_svd(matrices.detach(), side.columns.detach(), {.rtol = tolerance})
                                    : fit_by_qr(matrices.detach(), side.columns.detach(), tolerance);
        const Tensor x = record(
            fit.solution,
            {.name = "linalg::lstsq",
             .inputs = {matrices, side.columns},
             .saved = {matrices, side.columns, fit.solution}},
            [tolerance](const Saved& saved, const Tensor& grad) {
                const Tensor inverse = pinv(saved[0], {.rtol = tolerance}), by_side = matmul(transposed(inverse), grad);
                if (!saved.needs(0)) return Grads{Tensor(), by_side};
                // The solution moves with the matrix itself, with its range, and with its null space.
                const Tensor solution = saved[2], residual = saved[1] - matmul(saved[0], solution);
                const Tensor unreached = grad - matmul(transposed(saved[0]), by_side);
                return Grads{matmul(residual, transposed(matmul(inverse, by_side))) -
                                 matmul(by_side, transposed(solution)) +
                                 matmul(matmul(transposed(inverse), solution), transposed(unreached)),
                             by_side};
            });
        const Tensor none = empty(0, {.dtype = x.dtype(), .device = x.device()});
        const bool has_residuals = is_by_svd && a.size(-2) > a.size(-1);
        return {side.restored(x), has_residuals ? sum(pow(matmul(matrices, x) - side.columns, 2), -2) : none, fit.rank,
                is_by_svd ? fit.singular_values : none};
    });
}

}  // namespace tenon::linalg
