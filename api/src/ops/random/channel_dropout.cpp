#include <tenon/ops/channel_dropout.hpp>
#include <tenon/ops/create.hpp>
#include <tenon/ops/math.hpp>
#include <tenon/ops/random.hpp>
#include <tenon/pointwise.hpp>

#include "tensor/axes.hpp"

namespace tenon {
namespace {

Tensor drop_channels(const char* name, std::int64_t rank, const Tensor& input, double p, bool training) {
    if (!(p >= 0 && p <= 1)) fail(name, ": p must be in [0, 1], but is ", p);
    if (input.dim() != rank + 1 && input.dim() != rank + 2)
        fail(name, ": the input needs ", rank + 1, " or ", rank + 2, " axes, but has shape ", input.shape());
    if (!training || p == 0) return input;
    internal::require_floating(name, input);
    Shape shape = input.shape().part(0, rank == 2 ? 2 : input.dim() - rank);
    shape.resize(input.dim(), 1);
    const Tensor factors = dropout(ones(shape, {.dtype = compute_type(input.dtype()), .device = input.device()}), p);
    return pointwise(
        name, input.dtype(), {input, factors}, [](Value x, Value factor) { return x * factor; },
        [](auto grad, auto, auto, auto factor) { return grad * factor; });
}

}  // namespace

Tensor dropout1d(const Tensor& input, double p, bool training) {
    return drop_channels("dropout1d", 1, input, p, training);
}

Tensor dropout2d(const Tensor& input, double p, bool training) {
    return drop_channels("dropout2d", 2, input, p, training);
}

Tensor dropout3d(const Tensor& input, double p, bool training) {
    return drop_channels("dropout3d", 3, input, p, training);
}

}  // namespace tenon
