// Resizing, which is linear: it and its adjoint are each other's gradient. Where an output pixel reads is given as a
// fraction of integers, so every backend picks the same pixels. The decompositions resize one axis after another.
#include <tenon/ops.hpp>
#include <tenon/ops/interpolate.hpp>
#include <tenon/pointwise.hpp>

#include <bit>
#include <cmath>
#include <numeric>

#include "filters.hpp"
#include "ops/along_axis.hpp"
#include "ops/composite.hpp"
#include "ops/linear_op.hpp"
#include "ops/window.hpp"
#include "resizing.hpp"
#include "tensor/axes.hpp"
#include "tensor/promotion.hpp"

namespace tenon {
namespace {

using namespace internal;

/// Output pixel `i` of an axis reads the input at `(start + i * step) / divisor`.
struct Sampling {
    std::int64_t start = 0;
    std::int64_t step = 1;
    std::int64_t divisor = 1;
};

Sampling sampling_of(const Attributes& attributes, std::size_t axis) {
    const auto value = [&](const char* name) {
        if (axis >= attributes.integers(name).size()) fail("the ", name, " has no value for spatial axis ", axis);
        return attributes.integers(name)[axis];
    };
    return {value("start"), value("step"), value("divisor")};
}

template <bool IsAdjoint>
Layouts layouts(const Signature& signature) {
    const Attributes& attributes = signature.attributes;
    Layouts result = resize_layouts<IsAdjoint>(signature);
    const Shape& resized = IsAdjoint ? signature.input(0).shape() : result[0]->shape();
    const std::string& mode = attributes.text("mode");
    if (mode != "nearest" && mode != "linear") fail("the mode '", mode, "' is neither nearest nor linear");
    for (std::size_t axis = 2; axis < resized.size(); ++axis) {
        constexpr std::int64_t limit = std::int64_t{1} << 62;
        const auto [start, step, divisor] = sampling_of(attributes, axis - 2);
        if (divisor < 1 || step < 0 || step > limit / resized[axis] || start <= -limit || start >= limit / 2)
            fail("pixel i cannot be read at (", start, " + i * ", step, ") / ", divisor);
    }
    return result;
}

/// For each output pixel along an axis, the input pixel that it reads. In linear mode it also reads `upper`, by
/// `share`.
struct Taps {
    Tensor lower;
    Tensor upper = {};
    Tensor share = {};
};

/// `axis` is one of `pixels`, which is `[n, spatial..., c]`. It is resized from `inputs` to `outputs`.
Taps taps_for(const Attributes& attributes, const Tensor& pixels, std::int64_t axis, std::int64_t inputs,
              std::int64_t outputs) {
    const Sampling sampling = sampling_of(attributes, axis - 1);
    const Tensor places =
        arange(outputs, {.device = pixels.device()}).reshape(along_axis(pixels.dim(), axis, outputs)) * sampling.step +
        sampling.start;
    const Array divisor = Array::immediate(sampling.divisor);
    const Array last = Array::immediate(inputs - 1);
    if (attributes.text("mode") == "nearest") {
        return {Tensor(map_elements(DType::i64, {places, divisor, last}, [](Value place, Value unit, Value end) {
            return minimum(maximum(place, 0).as(DType::f32).as(DType::i64) / unit, end);
        })[0])};
    }
    const Arrays taps =
        map_elements(compute_type(pixels.dtype()), {places, divisor, last}, [](Value place, Value unit, Value end) {
            const Value inside = maximum(place.as(DType::i64), 0);
            const Value lower = minimum(inside / unit.as(DType::i64), end.as(DType::i64));
            const Value rest = fmod(inside, unit.as(DType::i64));
            return Values{lower, minimum(lower + 1, end.as(DType::i64)), rest.as(expression::working_type()) / unit};
        });
    return {Tensor(taps[0]), Tensor(taps[1]), Tensor(taps[2])};
}

Tensor resize_axis(const Attributes& attributes, const Tensor& pixels, std::int64_t axis, std::int64_t size) {
    const Taps taps = taps_for(attributes, pixels, axis, pixels.size(axis), size);
    const auto read = [&](const Tensor& places) {
        return take_along(pixels, slice_index(places, pixels.shape(), axis), {axis});
    };
    if (!taps.share.defined()) return read(taps.lower);
    return Tensor(
        map_elements(taps.share.dtype(), {read(taps.lower), read(taps.upper), taps.share},
                     [](Value lower, Value upper, Value share) { return lower * (1 - share) + upper * share; })[0]);
}

Tensor resize_axis_adjoint(const Attributes& attributes, const Tensor& grad, std::int64_t axis, std::int64_t size) {
    const Taps taps = taps_for(attributes, grad, axis, size, grad.size(axis));
    Shape shape = grad.shape();
    shape[axis] = size;
    const Tensor lower = slice_index(taps.lower, shape, axis);
    if (!taps.share.defined()) return spread_along(grad, lower, shape, {axis});
    return add_along(spread_along(grad * (1 - taps.share), lower, shape, {axis}), slice_index(taps.upper, shape, axis),
                     grad * taps.share, {axis});
}

template <bool IsAdjoint>
void decompose_blend(const Call& call) {
    resize_each_axis(input(call, 0), output(call, 0), [&](const Tensor& pixels, std::int64_t axis, std::int64_t size) {
        return (IsAdjoint ? resize_axis_adjoint : resize_axis)(call.attributes, pixels, axis, size);
    });
}

const Op& interpolate_op =
    define_op({.name = "interpolate", .shape_rule = layouts<false>, .decompose = decompose_blend<false>});
const Op& interpolate_backward_op =
    define_op({.name = "interpolate_backward", .shape_rule = layouts<true>, .decompose = decompose_blend<true>});

/// `ratio` input pixels for each output pixel, with as many binary digits as positions below `size` leave room for.
Sampling binary_fraction(double ratio, std::int64_t size) {
    const int digits = 59 - static_cast<int>(std::bit_width(static_cast<std::uint64_t>(size)));
    return {0, std::llround(std::ldexp(ratio, digits)), std::int64_t{1} << digits};
}

/// A `factor` that does not give a whole size is used as it is, and not as the ratio of the sizes. It is 0 if none is
/// given.
Sampling sampling_for(const InterpolateOptions& options, std::int64_t inputs, std::int64_t outputs, double factor) {
    if (options.mode == InterpolationMode::nearest) {
        // PyTorch takes this ratio in f32, and which pixel is picked can depend on that rounding.
        const auto by_size = static_cast<float>(inputs) / static_cast<float>(outputs);
        return binary_fraction(factor != 0 ? static_cast<float>(1 / factor) : by_size, inputs);
    }
    if (options.align_corners) return {0, inputs - 1, std::max<std::int64_t>(outputs - 1, 1)};
    const bool is_whole = factor == 0 || static_cast<double>(inputs) * factor == static_cast<double>(outputs);
    const Sampling edges = is_whole ? Sampling{0, inputs, outputs} : binary_fraction(1 / factor, inputs);
    return {edges.step - edges.divisor, 2 * edges.step, 2 * edges.divisor};  // centres lie half a pixel further on
}

void check_mode(const Shape& input, const InterpolateOptions& options) {
    // Each mode's name, and the number of axes that it needs, or 0 if it only picks or averages pixels.
    constexpr std::pair<const char*, std::size_t> modes[] = {{"nearest", 0},      {"linear", 3},  {"bilinear", 4},
                                                             {"trilinear", 5},    {"bicubic", 4}, {"area", 0},
                                                             {"nearest_exact", 0}};
    const auto [name, rank] = modes[static_cast<int>(options.mode)];
    if (rank == 0 && options.align_corners) fail("align_corners is not for the mode ", name);
    if (rank != 4 && options.antialias) fail("antialias is not for the mode ", name);
    if (rank != 0 && input.size() != rank)
        fail("the mode ", name, " needs ", rank, " axes, but the input has shape ", input);
}

Axes scaled_sizes(const Shape& sizes, List<double> factors) {
    if (factors.size() != 1 && factors.size() != sizes.size())
        fail("the scale_factor needs one value or ", sizes.size(), ", but has ", factors.size());
    Axes scaled;
    for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
        const double factor = factors[axis % factors.size()];
        const double size = std::floor(static_cast<double>(sizes[axis]) * factor);
        if (!(size >= 1 && size <= largest_setting))
            fail("scale_factor ", factor, " turns a size of ", sizes[axis], " into ", size);
        scaled.push_back(static_cast<std::int64_t>(size));
    }
    return scaled;
}

Axes output_sizes(const Shape& input, const InterpolateOptions& options) {
    const Axes inputs = spatial_sizes(input);
    const auto& factors = options.scale_factor.values;
    if (options.size.empty() == factors.empty()) fail("exactly one of size and scale_factor is needed");
    if (options.recompute_scale_factor && factors.empty()) fail("recompute_scale_factor needs a scale_factor");
    return factors.empty() ? checked_per_axis("size", options.size, std::ssize(inputs), 1)
                           : scaled_sizes(inputs, factors);
}

/// 0 where the ratio of the sizes counts.
double factor_along(const InterpolateOptions& options, std::size_t axis) {
    const auto& factors = options.scale_factor.values;
    return factors.empty() || options.recompute_scale_factor ? 0 : factors[axis % factors.size()];
}

Attributes attributes_of(const Shape& input, const Axes& outputs, const InterpolateOptions& options) {
    const Axes inputs = spatial_sizes(input);
    Axes starts;
    Axes steps;
    Axes divisors;
    for (std::size_t axis = 0; axis < inputs.size(); ++axis) {
        const double factor = factor_along(options, axis);
        const auto [start, step, divisor] =
            inputs[axis] == outputs[axis] ? Sampling() : sampling_for(options, inputs[axis], outputs[axis], factor);
        const std::int64_t common = std::gcd(std::gcd(start, step), divisor);
        starts.push_back(start / common);
        steps.push_back(step / common);
        divisors.push_back(divisor / common);
    }
    return {{"mode", options.mode == InterpolationMode::nearest ? "nearest" : "linear"},
            {"start", starts},
            {"step", steps},
            {"divisor", divisors},
            {"shape", input},
            {"size", outputs}};
}

}  // namespace

Tensor interpolate(const Tensor& input, const InterpolateOptions& options) {
    require_floating("interpolate", input);
    return named("interpolate", [&] {
        using enum InterpolationMode;
        const Axes sizes = output_sizes(input.shape(), options);
        check_mode(input.shape(), options);
        const Tensor x = autocast_up(input);
        if (options.mode == area)
            return (x.dim() == 3   ? adaptive_avg_pool1d
                    : x.dim() == 4 ? adaptive_avg_pool2d
                                   : adaptive_avg_pool3d)(x, sizes)
                .channels_last();
        if (options.mode != bicubic && options.mode != nearest_exact && !options.antialias)
            return apply_linear(interpolate_op, interpolate_backward_op, x, attributes_of(x.shape(), sizes, options));
        // With the channels last, an index moves a whole pixel.
        Tensor pixels = movedim(widened(x), 1, -1);
        for (std::int64_t axis = 0; axis < std::ssize(sizes); ++axis)
            pixels = filter_axis(pixels, axis + 1, sizes[axis], factor_along(options, axis), options);
        const Tensor result = movedim(pixels, -1, 1).to(x.dtype()).channels_last();
        return result.array().storage() == x.array().storage() ? result.clone() : result;
    });
}

}  // namespace tenon
