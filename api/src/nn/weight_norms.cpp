#include <tenon/autocast.hpp>
#include <tenon/autograd.hpp>
#include <tenon/nn/weight_norms.hpp>
#include <tenon/ops.hpp>

#include "initial_values.hpp"
#include "tensor/axes.hpp"
#include "tensor/promotion.hpp"

namespace tenon::nn {
namespace {

Tensor unit(const Tensor& vector, double eps) {
    return vector / clamp(norm(vector), eps);
}

}  // namespace

NormedWeight::NormedWeight(const Tensor& weight, std::optional<std::int64_t> dim) {
    if (dim) dim_ = internal::wrap_axis("weight_norm", *dim, weight.shape());
    const InitScope scope({weight.dtype(), weight.device()});
    weight_v = Parameter(weight);
    weight_g = Parameter(lengths());
}

Tensor NormedWeight::lengths() const {
    Axes others;
    for (std::int64_t axis = 0; axis < weight_v.dim(); ++axis) {
        if (axis != dim_) others.push_back(axis);
    }
    return norm(internal::widened(weight_v), 2, others, dim_.has_value());
}

Tensor NormedWeight::value() const {
    return (weight_v * (weight_g / lengths())).to(weight_v.dtype());
}

SpectralWeight::SpectralWeight(const Tensor& weight, const SpectralNormOptions& options, bool is_transposed)
    : options_(options) {
    if (options.n_power_iterations < 1) fail("spectral_norm: n_power_iterations is ", options.n_power_iterations);
    options_.dim = internal::wrap_axis("spectral_norm", options.dim.value_or(is_transposed ? 1 : 0), weight.shape());
    const InitScope scope({weight.dtype(), weight.device()});
    weight_orig = Parameter(weight);
    const std::int64_t rows = weight.size(*options_.dim);
    weight_u = Buffer(unit(internal::initial_normal(rows), options.eps));
    weight_v = Buffer(unit(internal::initial_normal(weight.numel() / std::max<std::int64_t>(rows, 1)), options.eps));
}

Tensor SpectralWeight::matrix() const {
    return movedim(internal::widened(weight_orig), *options_.dim, 0).contiguous().flatten(1);
}

Tensor SpectralWeight::value() const {
    const Autocast in_full(std::nullopt);
    const Tensor rows = matrix();
    // Copies, since the next call changes the buffers while this one's graph still needs them.
    Tensor u = internal::widened(weight_u).clone(), v = internal::widened(weight_v).clone();
    if (is_training()) {
        const NoGrad no_grad;
        for (std::int64_t round = 0; round < options_.n_power_iterations; ++round) {
            v = unit(matmul(u, rows), options_.eps);
            u = unit(matmul(rows, v), options_.eps);
        }
        weight_u.copy_(u);
        weight_v.copy_(v);
    }
    return (weight_orig / dot(u, matmul(rows, v))).to(weight_orig.dtype());
}

}  // namespace tenon::nn
