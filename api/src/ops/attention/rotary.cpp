#include <tenon/ops.hpp>

#include "tensor/axes.hpp"
#include "tensor/promotion.hpp"

namespace tenon {
namespace {

Tensor checked_frequencies(const Tensor& x, const RotaryOptions& options) {
    const std::int64_t width = x.size(-1);
    if (const Tensor& given = options.frequencies; given.defined()) {
        if (given.dim() != 1 || 2 * given.size(0) > width)
            fail("frequencies ", given.shape(), " must be a vector of at most half of the ", width, " features");
        return given.to(x.dtype());
    }
    if (width % 2 != 0) fail("input ", x.shape(), " has an odd number of features");
    if (!(options.base > 0)) fail("the base is ", options.base);
    return 1 / pow(options.base, arange(0, width, 2, {.dtype = x.dtype(), .device = x.device()}) / width);
}

/// Ready to broadcast against `x`.
Tensor checked_positions(const Tensor& x, const Tensor& positions) {
    const std::int64_t length = x.size(-2);
    if (!positions.defined()) return arange(length, {.dtype = x.dtype(), .device = x.device()}).unsqueeze(1);
    Shape shape = internal::along_axis(x.dim(), x.dim() - 2, length);
    if (positions.dim() == 2 && x.dim() > 2 && (positions.size(0) == x.size(0) || positions.size(0) == 1))
        shape[0] = positions.size(0);
    if (positions.dim() < 1 || positions.dim() > 2 || positions.size(-1) != length ||
        positions.numel() != shape.numel())
        fail("positions ", positions.shape(), " are neither [L] nor [N, L] for the input ", x.shape());
    return positions.to(x.device()).to(x.dtype()).reshape(shape);
}

}  // namespace

Tensor rotary_embedding(const Tensor& input, const Tensor& positions, const RotaryOptions& options) {
    internal::require_floating("rotary_embedding", input);
    return named("rotary_embedding", [&] {
        if (input.dim() < 2) fail("the input must be [..., L, E], but has shape ", input.shape());
        const Tensor x = internal::widened(input);
        const Tensor angles = checked_positions(x, positions) * checked_frequencies(x, options);
        const std::int64_t pairs = angles.size(-1);
        const Tensor first = options.interleaved ? x.slice(-1, 0, 2 * pairs, 2) : x.slice(-1, 0, pairs);
        const Tensor second = options.interleaved ? x.slice(-1, 1, 2 * pairs, 2) : x.slice(-1, pairs, 2 * pairs);
        const Tensor cosines = cos(angles), sines = sin(angles);
        const Tensors halves{(first * cosines - second * sines).to(input.dtype()),
                             (second * cosines + first * sines).to(input.dtype())};
        const Tensor turned = options.interleaved ? stack(halves, -1).flatten(-2) : cat(halves, -1);
        return 2 * pairs == x.size(-1) ? turned : cat({turned, input.slice(-1, 2 * pairs)}, -1);
    });
}

}  // namespace tenon
