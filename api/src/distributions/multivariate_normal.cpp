#include <tenon/autocast.hpp>
#include <tenon/distributions.hpp>
#include <tenon/ops.hpp>
#include <tenon/ops/linalg.hpp>

#include <cmath>
#include <numbers>

namespace tenon::distributions {
namespace {

const double log_two_pi = std::log(2 * std::numbers::pi);

Tensor diagonals(const Tensor& matrices) {
    return matrices.flatten(-2).slice(-1, 0, {}, matrices.size(-1) + 1);
}

/// Half of the covariance's.
Tensor half_log_determinant(const Tensor& factor) {
    return sum(log(diagonals(factor)), -1);
}

/// `|inverse(factor) matrices|^2`.
Tensor whitened_squares(const Tensor& factor, const Tensor& matrices) {
    return sum(pow(linalg::solve_triangular(factor, matrices, {.upper = false}), 2), {-2, -1});
}

}  // namespace

MultivariateNormal::MultivariateNormal(const Tensor& loc, const Covariance& spread)
    : Distribution({"MultivariateNormal"}, {spread.validate_args}) {
    named("MultivariateNormal", [&] {
        Tensors forms{spread.covariance_matrix, spread.precision_matrix, spread.scale_tril};
        std::erase_if(forms, [](const Tensor& form) { return !form.defined(); });
        if (forms.size() != 1) fail("it needs exactly one of covariance_matrix, precision_matrix and scale_tril");
        const Tensor& matrix = forms[0];
        if (loc.dim() < 1 || matrix.dim() < 2 || matrix.size(-1) != loc.size(-1) || matrix.size(-2) != loc.size(-1))
            fail("loc ", loc.shape(), " and the matrix ", matrix.shape(), " do not fit [..., n] and [..., n, n]");
        Shape shape = broadcast_shapes(loc.shape().part(0, loc.dim() - 1), matrix.shape().part(0, matrix.dim() - 2));
        set_shapes(shape, loc.size(-1));
        shape.push_back(loc.size(-1));
        loc_ = loc.to(matrix.dtype()).expand(shape);
        require("loc", loc, "a number", !isnan(loc));

        if (spread.scale_tril.defined()) {
            scale_tril_ = matrix;
            require("scale_tril", matrix, "lower triangular, with a positive diagonal",
                    all(triu(matrix, 1) == 0, {-2, -1}) & all(diagonals(matrix) > 0, -1));
            return;
        }
        // The factor of an inverse is the inverse of the factor that is taken from the other corner.
        const bool is_inverse = spread.precision_matrix.defined();
        const auto [factor, info] = linalg::cholesky_ex(is_inverse ? flip(matrix, {-2, -1}) : matrix);
        require(is_inverse ? "precision_matrix" : "covariance_matrix", matrix, "symmetric and positive definite",
                (info == 0) & all(isclose(matrix, matrix.transpose(-2, -1), {.atol = 1e-6}), {-2, -1}));
        scale_tril_ = !is_inverse ? factor
                                  : linalg::solve_triangular(flip(factor, {-2, -1}).transpose(-2, -1),
                                                             eye(loc.size(-1), {matrix.dtype(), matrix.device()}),
                                                             {.upper = false});
    });
}

Tensor MultivariateNormal::covariance_matrix() const {
    const Autocast in_full(std::nullopt);
    Shape shape = loc_.shape();
    shape.push_back(loc_.size(-1));
    return matmul(scale_tril_, scale_tril_.transpose(-2, -1)).expand(shape);
}

Tensor MultivariateNormal::entropy() const {
    return (half_log_determinant(scale_tril_) + static_cast<double>(loc_.size(-1)) * (1 + log_two_pi) / 2)
        .expand(batch_shape());
}

Tensor MultivariateNormal::variance() const {
    return sum(scale_tril_ * scale_tril_, -1).expand(loc_.shape());
}

Tensor MultivariateNormal::draw(const Shape& shape) const {
    const Autocast in_full(std::nullopt);
    const Tensor noise = randn(shape, {.dtype = loc_.dtype(), .device = loc_.device()});
    return loc_ + matmul(noise.unsqueeze(-2), scale_tril_.transpose(-2, -1)).squeeze(-2);
}

void MultivariateNormal::require_support(const Tensor& value) const {
    require("the value", value, "a number", !isnan(value));
}

Tensor MultivariateNormal::log_density(const Tensor& value) const {
    const Tensor squares = whitened_squares(scale_tril_, (value - loc_).to(loc_.dtype()).unsqueeze(-1));
    return -(squares + static_cast<double>(loc_.size(-1)) * log_two_pi) / 2 - half_log_determinant(scale_tril_);
}

Tensor kl_divergence(const MultivariateNormal& p, const MultivariateNormal& q) {
    return named("kl_divergence", [&] {
        if (p.event_shape() != q.event_shape())
            fail("the events have shapes ", p.event_shape(), " and ", q.event_shape());
        const Tensor squares = whitened_squares(q.scale_tril(), p.scale_tril()) +
                               whitened_squares(q.scale_tril(), (q.loc() - p.loc()).unsqueeze(-1));
        return half_log_determinant(q.scale_tril()) - half_log_determinant(p.scale_tril()) +
               (squares - p.loc().size(-1)) / 2;
    });
}

}  // namespace tenon::distributions
