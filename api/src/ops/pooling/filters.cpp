#include "filters.hpp"

#include <tenon/ops.hpp>

#include <cmath>

#include "tensor/axes.hpp"

namespace tenon::internal {
namespace {

/// The input pixels that one output pixel adds up, each with its weight.
using Taps = std::vector<std::pair<std::int64_t, double>>;

/// Keys' kernel, whose slope at a distance of 1 is `slope`.
double cubic(double distance, double slope) {
    const double d = std::fabs(distance);
    if (d < 1) return ((slope + 2) * d - (slope + 3)) * d * d + 1;
    return d < 2 ? slope * (d - 1) * (d - 2) * (d - 2) : 0;
}

/// Four pixels around `place`, with the edge repeated.
Taps bicubic_taps(double place, std::int64_t inputs) {
    Taps taps;
    const auto first = static_cast<std::int64_t>(std::floor(place)) - 1;
    for (std::int64_t at = first; at < first + 4; ++at)
        taps.emplace_back(std::clamp<std::int64_t>(at, 0, inputs - 1), cubic(place - static_cast<double>(at), -0.75));
    return taps;
}

/// A kernel that is stretched by `ratio`, cut off at the edges, and scaled to a sum of 1.
Taps smoothing_taps(double centre, double ratio, std::int64_t inputs, bool is_cubic) {
    const double stretch = std::max(ratio, 1.0), reach = (is_cubic ? 2 : 1) * stretch;
    const auto end = std::min(static_cast<std::int64_t>(std::floor(centre + reach + 0.5)), inputs);
    Taps taps;
    double total = 0;
    for (auto at = std::max<std::int64_t>(static_cast<std::int64_t>(std::floor(centre - reach + 0.5)), 0); at < end;
         ++at) {
        const double distance = (static_cast<double>(at) + 0.5 - centre) / stretch;
        total +=
            taps.emplace_back(at, is_cubic ? cubic(distance, -0.5) : std::max(1 - std::fabs(distance), 0.0)).second;
    }
    for (auto& [at, weight] : taps) weight = total != 0 ? weight / total : 0;
    return taps.empty() ? Taps{{inputs - 1, 0}} : taps;
}

}  // namespace

Tensor filter_axis(const Tensor& x, std::int64_t axis, std::int64_t size, double factor,
                   const InterpolateOptions& options) {
    const std::int64_t inputs = x.size(axis);
    const auto quotient = [](std::int64_t a, std::int64_t b) {
        return b > 0 ? static_cast<double>(a) / static_cast<double>(b) : 0;
    };
    const double ratio = options.align_corners ? quotient(inputs - 1, size - 1)
                         : factor != 0         ? 1 / factor
                                               : quotient(inputs, size);
    if (size == inputs && (ratio == 1 || options.antialias)) return x;
    const TensorOptions here{.device = x.device()};
    if (options.mode == InterpolationMode::nearest_exact) {
        // In f32 as in PyTorch, since which pixel is picked can depend on that rounding.
        const Tensor centres = (arange(size, here).to(DType::f32) + 0.5) * static_cast<float>(ratio);
        return index_select(x, axis, clamp(centres.to(DType::i64), {}, inputs - 1));
    }

    std::vector<Taps> pixels;
    std::size_t most = 0;
    for (std::int64_t at = 0; at < size; ++at) {
        const double centre = ratio * (static_cast<double>(at) + 0.5);
        pixels.push_back(
            options.antialias
                ? smoothing_taps(centre, ratio, inputs, options.mode == InterpolationMode::bicubic)
                : bicubic_taps(options.align_corners ? ratio * static_cast<double>(at) : centre - 0.5, inputs));
        most = std::max(most, pixels.back().size());
    }
    std::vector<std::int64_t> places;
    std::vector<double> weights;
    for (const Taps& taps : pixels) {
        for (std::size_t tap = 0; tap < most; ++tap) {
            places.push_back(taps[std::min(tap, taps.size() - 1)].first);
            weights.push_back(tap < taps.size() ? taps[tap].second : 0);
        }
    }
    Shape split = x.shape(), shares = along_axis(x.dim(), axis, size);
    split[axis] = size;
    for (Shape* shape : {&split, &shares}) shape->insert(axis + 1, static_cast<std::int64_t>(most));
    const Tensor factors =
        tensor(weights, {.dtype = x.dtype(), .device = Device::cpu()}).to(x.device()).reshape(shares);
    return sum(index_select(x, axis, tensor(places, here)).reshape(split) * factors, axis + 1);
}

}  // namespace tenon::internal
