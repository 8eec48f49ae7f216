#include <tenon/autograd.hpp>
#include <tenon/nn/init.hpp>
#include <tenon/ops.hpp>

#include <cmath>
#include <numeric>

#include "initial_values.hpp"
#include "tensor/axes.hpp"

namespace tenon::nn::init {
namespace {

void require_weight(const char* name, const Tensor& weight) {
    internal::require_floating(name, weight, "weight");
    if (weight.dim() < 2) fail(name, ": a weight has at least 2 axes, but this one has shape ", weight.shape());
}

/// At least 1, so that an empty weight needs no special case.
double fan(const Tensor& weight, Fan which) {
    const std::int64_t window = weight.shape().part(2, weight.dim()).numel();
    return static_cast<double>(std::max<std::int64_t>(weight.size(which == Fan::in ? 1 : 0) * window, 1));
}

double kaiming_deviation(const char* name, const Tensor& weight, const KaimingOptions& options) {
    require_weight(name, weight);
    return calculate_gain(options.nonlinearity, options.a) / std::sqrt(fan(weight, options.mode));
}

double xavier_deviation(const char* name, const Tensor& weight, double gain) {
    require_weight(name, weight);
    if (!(gain >= 0)) fail(name, ": the gain is ", gain);
    return gain * std::sqrt(2 / (fan(weight, Fan::in) + fan(weight, Fan::out)));
}

const Tensor& uniform_with(const Tensor& weight, double deviation, Generator* generator) {
    const double bound = std::sqrt(3.0) * deviation;
    return uniform_(weight, -bound, bound, generator);
}

/// Gram-Schmidt on a few contiguous f64 rows.
void orthonormalise_block(const Tensor& block) {
    const std::int64_t length = block.size(1);
    const std::span<double> elements = block.span<double>();
    for (auto row = elements.begin(); row != elements.end(); row += length) {
        for (auto earlier = elements.begin(); earlier != row; earlier += length) {
            const double overlap = std::inner_product(row, row + length, earlier, 0.0);
            for (std::int64_t at = 0; at < length; ++at) row[at] -= overlap * earlier[at];
        }
        const double norm = std::sqrt(std::inner_product(row, row + length, row, 0.0));
        for (std::int64_t at = 0; at < length; ++at) row[at] /= norm;
    }
}

/// Gram-Schmidt in blocks, so that most of the work is matmul. The second round removes the first one's rounding. On
/// normal draws it gives every orthonormal matrix the same chance.
void orthonormalise_rows(const Tensor& matrix) {
    constexpr std::int64_t block_rows = 32;
    for (std::int64_t start = 0; start < matrix.size(0); start += block_rows) {
        const Tensor done = matrix.slice(0, 0, start);
        const Tensor block = matrix.slice(0, start, start + block_rows);
        for (int round = 0; round < 2; ++round) {
            if (start > 0) block -= matmul(matmul(block, done.t()), done);
            orthonormalise_block(block);
        }
    }
}

}  // namespace

double calculate_gain(Nonlinearity nonlinearity, double negative_slope) {
    switch (nonlinearity) {
        case Nonlinearity::tanh: return 5.0 / 3;
        case Nonlinearity::relu: return std::sqrt(2.0);
        case Nonlinearity::leaky_relu: return std::sqrt(2 / (1 + negative_slope * negative_slope));
        case Nonlinearity::selu: return 0.75;
        default: return 1;
    }
}

const Tensor& kaiming_uniform_(const Tensor& weight, const KaimingOptions& options) {
    return uniform_with(weight, kaiming_deviation("kaiming_uniform_", weight, options), options.generator);
}

const Tensor& kaiming_normal_(const Tensor& weight, const KaimingOptions& options) {
    return normal_(weight, 0, kaiming_deviation("kaiming_normal_", weight, options), options.generator);
}

const Tensor& xavier_uniform_(const Tensor& weight, double gain, Generator* generator) {
    return uniform_with(weight, xavier_deviation("xavier_uniform_", weight, gain), generator);
}

const Tensor& xavier_normal_(const Tensor& weight, double gain, Generator* generator) {
    return normal_(weight, 0, xavier_deviation("xavier_normal_", weight, gain), generator);
}

const Tensor& orthogonal_(const Tensor& weight, double gain, Generator* generator) {
    require_weight("orthogonal_", weight);
    if (weight.numel() == 0) return weight;
    if (internal::skips_init()) return constant_(weight, NAN);
    const NoGrad no_grad;
    const std::int64_t rows = weight.size(0);
    const std::int64_t columns = weight.numel() / rows;
    const Tensor wide = randn({std::min(rows, columns), std::max(rows, columns)},
                              {.dtype = DType::f64, .device = Device::cpu(), .generator = generator});
    orthonormalise_rows(wide);
    return weight.copy_(((rows <= columns ? wide : wide.t()) * gain).reshape(weight.shape()));
}

const Tensor& normal_(const Tensor& tensor, double mean, double deviation, Generator* generator) {
    const NoGrad no_grad;
    return internal::skips_init() ? tensor.fill_(NAN) : tensor.normal_(mean, deviation, generator);
}

const Tensor& uniform_(const Tensor& tensor, double low, double high, Generator* generator) {
    const NoGrad no_grad;
    return internal::skips_init() ? tensor.fill_(NAN) : tensor.uniform_(low, high, generator);
}

const Tensor& constant_(const Tensor& tensor, Scalar value) {
    const NoGrad no_grad;
    return tensor.fill_(value);
}

}  // namespace tenon::nn::init
