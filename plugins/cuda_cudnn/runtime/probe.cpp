#include "probe.hpp"

#include <tenon/plugin/element.hpp>

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <sstream>

namespace tenon::cudnn {
namespace {

using plugin::Dims;
using Inputs = std::array<Filling, 2>;

/// Primes, so that neither rows nor the two operands repeat in step.
constexpr std::int64_t pattern_lengths[] = {4093, 4091};
/// The pixels of the gradient that are not zero, for the weight's gradient.
constexpr std::int64_t summed_pixels = 64;
constexpr std::int64_t spread_stretches = 16;
constexpr std::int64_t longest_stretch = 32;
/// The terms that the host should add up for all stretches together.
constexpr std::int64_t usual_terms = 1 << 18;

std::int64_t product_of(const Dims& sizes) {
    return plugin::TensorInfo{.shape = sizes}.numel();
}

/// Repeatable draws.
class Draws {
public:
    explicit Draws(DType dtype) : dtype_(dtype) {}

    /// Numbers that use all of the dtype's digits, of sizes from 1/4 to 1, so that their products do not underflow.
    std::vector<double> values(std::int64_t count, bool are_positive = false) {
        std::vector<double> all(count);
        for (double& value : all) {
            const double size = std::uniform_real_distribution(0.25, 1.0)(engine_);
            double stored = 0;
            store_element(dtype_, &stored, 0, are_positive || engine_() % 2 == 0 ? size : -size);
            value = load_element<double>(dtype_, &stored);
        }
        return all;
    }

    /// Up to `count` places in [0, end): the first, the last, and one in each equal part between them.
    Dims places(std::int64_t count, std::int64_t end) {
        count = std::min(count, end);
        Dims all;
        for (std::int64_t part = 0; part < count; ++part) {
            const std::int64_t first = end * part / count;
            all.push_back(std::uniform_int_distribution(first, end * (part + 1) / count - 1)(engine_));
        }
        all.front() = 0;
        all.back() = end - 1;
        return all;
    }

private:
    DType dtype_;
    std::mt19937 engine_;
};

/// One element of the result.
struct Sum {
    double value = 0;
    double magnitude = 0;
    double terms = 0;

    void add(double term) {
        value += term;
        magnitude += std::fabs(term);
        terms += 1;
    }
};

/// The arithmetic of a convolution. Pixels are numbered through all samples, and taps through the window.
class Reference {
public:
    explicit Reference(const ConvolutionSizes& sizes)
        : channels(sizes.x[1]),
          filters(sizes.y[1]),
          group_channels(sizes.weight[1]),
          group_filters(filters / (channels / group_channels)),
          taps(product_of(sizes.weight) / filters / group_channels),
          pixels(product_of(sizes.y) / filters),
          sizes_(sizes) {}

    /// The pixel of x that a pixel of y reads through `tap`, unless that is padding.
    std::optional<std::int64_t> source(std::int64_t pixel, std::int64_t tap) const {
        return partner(pixel, tap, sizes_.y, sizes_.x, [](std::int64_t place, std::int64_t shift, std::int64_t stride) {
            return place * stride + shift;
        });
    }

    /// The pixel of y that reads a pixel of x through `tap`, if one does.
    std::optional<std::int64_t> reader(std::int64_t pixel, std::int64_t tap) const {
        return partner(pixel, tap, sizes_.x, sizes_.y, [](std::int64_t place, std::int64_t shift, std::int64_t stride) {
            return (place - shift) % stride == 0 ? (place - shift) / stride : -1;
        });
    }

    /// The pixel in the middle of the first sample of y.
    std::int64_t middle_pixel() const {
        std::int64_t pixel = 0;
        for (std::size_t axis = 2; axis < sizes_.y.size(); ++axis) pixel = pixel * sizes_.y[axis] + sizes_.y[axis] / 2;
        return pixel;
    }

    std::int64_t result_size() const {
        return product_of(sizes_.pass == Pass::forward ? sizes_.y : is_for_data() ? sizes_.x : sizes_.weight);
    }

    /// The most terms in one element.
    std::int64_t depth() const {
        if (sizes_.pass == Pass::backward_weight) return summed_pixels;
        return taps * (is_for_data() ? group_filters : group_channels);
    }

    Sum element(std::int64_t offset, const Inputs& inputs) const {
        if (sizes_.pass == Pass::forward) return of_y(offset / filters, offset % filters, inputs[0], inputs[1]);
        if (is_for_data()) return of_x(offset / channels, offset % channels, inputs[0], inputs[1]);
        return of_weight(offset, inputs[0], inputs[1]);
    }

    const std::int64_t channels, filters, group_channels, group_filters, taps, pixels;

private:
    bool is_for_data() const { return sizes_.pass == Pass::backward_data; }

    /// `move(place, shift, stride)` gives the place along one axis of `to` for that along `from`.
    template <class Move>
    std::optional<std::int64_t> partner(std::int64_t pixel, std::int64_t tap, const Dims& from, const Dims& to,
                                        Move move) const {
        std::int64_t result = 0;
        std::int64_t pitch = 1;
        for (std::size_t axis = from.size() - 1; axis >= 2; --axis) {
            const std::int64_t shift = tap % sizes_.weight[axis] * sizes_.dilation[axis - 2] - sizes_.padding[axis - 2];
            const std::int64_t place = move(pixel % from[axis], shift, sizes_.stride[axis - 2]);
            if (place < 0 || place >= to[axis]) return std::nullopt;
            result += place * pitch;
            pitch *= to[axis];
            pixel /= from[axis];
            tap /= sizes_.weight[axis];
        }
        return result + pixel * pitch;
    }

    std::int64_t in_weight(std::int64_t filter, std::int64_t tap) const {
        return (filter * taps + tap) * group_channels;
    }

    std::int64_t in_x(std::int64_t pixel, std::int64_t filter) const {
        return pixel * channels + filter / group_filters * group_channels;
    }

    Sum of_y(std::int64_t pixel, std::int64_t filter, const Filling& x, const Filling& weight) const {
        Sum sum;
        for (std::int64_t tap = 0; tap < taps; ++tap) {
            const std::optional<std::int64_t> read = source(pixel, tap);
            for (std::int64_t at = 0; read && at < group_channels; ++at)
                sum.add(x.at(in_x(*read, filter) + at) * weight.at(in_weight(filter, tap) + at));
        }
        return sum;
    }

    Sum of_x(std::int64_t pixel, std::int64_t channel, const Filling& y, const Filling& weight) const {
        const std::int64_t first = channel / group_channels * group_filters;
        Sum sum;
        for (std::int64_t tap = 0; tap < taps; ++tap) {
            const std::optional<std::int64_t> read = reader(pixel, tap);
            for (std::int64_t filter = first; read && filter < first + group_filters; ++filter)
                sum.add(y.at(*read * filters + filter) * weight.at(in_weight(filter, tap) + channel % group_channels));
        }
        return sum;
    }

    /// `y` is zero outside its patches, which are whole pixels.
    Sum of_weight(std::int64_t offset, const Filling& y, const Filling& x) const {
        const std::int64_t filter = offset / group_channels / taps;
        Sum sum;
        for (const auto& [start, values] : y.patches) {
            const std::optional<std::int64_t> read = source(start / filters, offset / group_channels % taps);
            if (read) sum.add(values[filter] * x.at(in_x(*read, filter) + offset % group_channels));
        }
        return sum;
    }

    const ConvolutionSizes& sizes_;
};

/// Twice the most that one rounding costs. For f64 it allows for the host's own too.
double rounding_of(DType dtype) {
    return epsilon_of(dtype) * (dtype == DType::f64 ? 4 : 1);
}

/// What docs/kit/differential-testing.md allows a product.
double bound_of(const Sum& sum, const ConvolutionSizes& sizes) {
    if (!std::isfinite(sum.value)) return 0;
    const double summing = std::max(128.0, 2 * std::sqrt(sum.terms)) * rounding_of(compute_type(sizes.dtype));
    const double narrowing = sizes.dtype == DType::f32 && sizes.allows_tf32 ? 0x1p-9 : 0;
    return (summing + narrowing) * sum.magnitude + rounding_of(sizes.dtype) * std::fabs(sum.value);
}

/// Makes a pixel near the middle of `x` -inf, and returns the offsets in y of pixels that read it or lie next to one.
Dims plant_infinity(Filling& x, const Reference& reference, Draws& draws) {
    // A window may read nothing but padding.
    std::int64_t middle = reference.middle_pixel() - 1;
    std::optional<std::int64_t> pixel;
    while (!pixel && ++middle < reference.pixels) {
        for (std::int64_t tap = 0; tap < reference.taps && !pixel; ++tap)
            pixel = reference.source(middle, (reference.taps / 2 + tap) % reference.taps);
    }
    if (!pixel) return {};
    x.patches[*pixel * reference.channels].assign(reference.channels, -std::numeric_limits<double>::infinity());

    Dims offsets{middle * reference.filters};
    for (const std::int64_t tap : draws.places(5, reference.taps)) {
        const std::optional<std::int64_t> reader = reference.reader(*pixel, tap);
        for (int step = -1; reader && step <= 1; ++step)
            offsets.push_back(std::clamp<std::int64_t>(*reader + step, 0, reference.pixels - 1) * reference.filters);
    }
    return offsets;
}

}  // namespace

double Filling::at(std::int64_t offset) const {
    if (auto patch = patches.upper_bound(offset); patch != patches.begin()) {
        --patch;
        if (offset - patch->first < std::ssize(patch->second)) return patch->second[offset - patch->first];
    }
    return pattern[offset % std::ssize(pattern)];
}

ConvolutionProbe::ConvolutionProbe(const ConvolutionSizes& sizes) {
    const Reference reference(sizes);
    Draws draws(sizes.dtype);
    // With weights of both signs, the infinite pixel would give NaN.
    inputs_[1].pattern = draws.values(pattern_lengths[1], sizes.pass == Pass::forward);
    if (sizes.pass == Pass::backward_weight) {
        inputs_[0].pattern.assign(pattern_lengths[0], 0);
        for (const std::int64_t pixel : draws.places(summed_pixels, reference.pixels))
            inputs_[0].patches[pixel * reference.filters] = draws.values(reference.filters);
    } else {
        inputs_[0].pattern = draws.values(pattern_lengths[0]);
    }

    Dims starts = sizes.pass == Pass::forward ? plant_infinity(inputs_[0], reference, draws) : Dims{};
    for (const std::int64_t start : draws.places(spread_stretches, reference.result_size())) starts.push_back(start);
    const std::int64_t length = std::clamp<std::int64_t>(usual_terms / reference.depth() / std::ssize(starts), 1,
                                                         std::min(longest_stretch, reference.result_size()));
    for (const std::int64_t wanted : starts) {
        const std::int64_t start = std::min(wanted, reference.result_size() - length);
        std::vector<Expected>& stretch = stretches_[start];
        while (std::ssize(stretch) < length) {
            const Sum sum = reference.element(start + std::ssize(stretch), inputs_);
            stretch.push_back({sizes.has_relu ? std::max(sum.value, 0.0) : sum.value, bound_of(sum, sizes)});
        }
    }
}

std::optional<std::string> ConvolutionProbe::find_error(const ReadResult& read) const {
    for (const auto& [start, stretch] : stretches_) {
        const std::vector<double> actual = read(start, std::ssize(stretch));
        for (std::size_t at = 0; at < stretch.size(); ++at) {
            const auto [value, bound] = stretch[at];
            if (actual[at] == value || std::fabs(actual[at] - value) <= bound) continue;
            std::ostringstream text;
            text << "element " << start + at << " is " << actual[at] << ", not " << value << " +- " << bound;
            return text.str();
        }
    }
    return std::nullopt;
}

}  // namespace tenon::cudnn
