// Bound by memory. A vector of channels of one site stays in registers from its loads to its stores, so that all of a
// pass's streams are in flight together.
#include "rectified_passes.hpp"

#include "simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "norm/rectified_passes.cpp"
#include <hwy/foreach_target.h>

#include "simd/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::onednn::HWY_NAMESPACE {
namespace {

#if HWY_TARGET <= HWY_AVX2

using ByteTag = hn::Rebind<std::uint8_t, FloatTag>;

/// A vector of channels of one site.
struct Place {
    std::int64_t channel;
    /// Its offset in a pooled image.
    std::int64_t pooled;
    std::int64_t first_pixel;
};

template <class Visit>
HWY_INLINE void for_each_place(const Sites& sites, Range range, const Visit& visit) {
    std::int64_t row = range.begin / sites.columns, column = range.begin % sites.columns;
    for (std::int64_t site = range.begin; site < range.end; ++site) {
        const std::int64_t pixel = row * sites.row_step + column * sites.column_step;
        for (std::int64_t channel = 0; channel < sites.channels; channel += float_lanes) {
            visit(Place{channel, site * sites.channels + channel, pixel});
        }
        if (++column < sites.columns) continue;
        column = 0;
        ++row;
    }
}

/// Calls `visit(tap, offset in an image, offset in the bits)`.
template <bool pools, class Visit>
HWY_INLINE void for_each_tap(const Sites& sites, const Place& place, const Visit& visit) {
    const std::int64_t bytes = (place.channel >> 5) * sites.pixels * 4 + (place.channel >> 3 & 3);
    for (std::int64_t tap = 0; tap < (pools ? std::ssize(sites.taps) : 1); ++tap) {
        const std::int64_t pixel = place.first_pixel + (pools ? sites.taps[tap] : 0);
        visit(static_cast<std::int32_t>(tap), pixel * sites.channels + place.channel, bytes + pixel * 4);
    }
}

/// Moves through an image, and asks for the memory `ahead`, since the processor's own prefetching stops at each page.
struct Stream {
    std::int64_t ahead = 768;

    Floats get(const float* from) const {
        hwy::Prefetch(from + ahead);
        return load(from);
    }

    void set(float* to, Floats value) const {
        hwy::Prefetch(to + ahead);
        store(to, value);
    }
};

/// Under pooling, that is the next row of sites.
template <bool pools>
HWY_INLINE Stream pixels_of(const Sites& sites) {
    return pools ? Stream{sites.row_step * sites.channels} : Stream{};
}

template <bool pools>
HWY_INLINE void forward(const Sites& sites, Range range, const RectifiedNorm& all) {
    for_each_place(sites, range, [&](const Place& place) HWY_ATTR {
        const Floats mean = load(all.mean + place.channel), scale = load(all.scale + place.channel);
        const Floats shift = load(all.shift + place.channel);
        Floats best = splat(-1);
        auto winner = hn::Zero(IntTag());
        for_each_tap<pools>(sites, place, [&](std::int32_t tap, std::int64_t at, std::int64_t bits_at) HWY_ATTR {
            Floats sum = hn::MulAdd(pixels_of<pools>(sites).get(all.x + at) - mean, scale, shift);
            if (all.residual != nullptr) sum += pixels_of<pools>(sites).get(all.residual + at);
            const auto is_off = sum <= splat(0), is_full = sum >= splat(all.top);
            const Floats y = hn::IfThenZeroElse(is_off, hn::IfThenElse(is_full, splat(all.top), sum));
            if (all.y != nullptr) pixels_of<pools>(sites).set(all.y + at, y);
            if (all.bits != nullptr) hn::StoreMaskBits(FloatTag(), hn::Or(is_off, is_full), all.bits + bits_at);
            const auto wins = hn::AndNot(y <= best, best == best);  // the first NaN, else the first maximum
            best = hn::IfThenElse(wins, y, best);
            winner = hn::IfThenElse(hn::RebindMask(IntTag(), wins), hn::Set(IntTag(), tap), winner);
        });
        if (!pools) return;
        if (all.pooled != nullptr) Stream().set(all.pooled + place.pooled, best);
        if (all.argmax != nullptr) hn::StoreU(hn::DemoteTo(ByteTag(), winner), ByteTag(), all.argmax + place.pooled);
    });
}

/// Calls `visit(offset in an image, derivative, x - mean)` for each pixel of a place.
template <bool pools, class Visit>
HWY_INLINE void for_each_derivative(const Sites& sites, const Place& place, const RectifiedDerivative& all,
                                    const Visit& visit) {
    Floats grad = Stream().get(all.grad + place.pooled);
    if (all.other_grad != nullptr) grad += Stream().get(all.other_grad + place.pooled);
    const Floats mean = load(all.mean + place.channel);
    const auto winner =
        pools ? hn::PromoteTo(IntTag(), hn::LoadU(ByteTag(), all.argmax + place.pooled)) : hn::Zero(IntTag());
    for_each_tap<pools>(sites, place, [&](std::int32_t tap, std::int64_t at, std::int64_t bits_at) HWY_ATTR {
        Floats derivative = grad;
        if (pools)
            derivative = hn::IfThenElseZero(hn::RebindMask(FloatTag(), winner == hn::Set(IntTag(), tap)), derivative);
        if (all.bits != nullptr)
            derivative = hn::IfThenZeroElse(hn::LoadMaskBits(FloatTag(), all.bits + bits_at), derivative);
        if (all.y != nullptr) {
            const Floats y = pixels_of<pools>(sites).get(all.y + at);
            derivative = hn::IfThenZeroElse(hn::Or(y <= splat(0), y >= splat(all.top)), derivative);
        }
        visit(at, derivative, pixels_of<pools>(sites).get(all.x + at) - mean);
    });
}

template <bool pools>
HWY_INLINE void sum_derivatives(const Sites& sites, Range range, const RectifiedDerivative& all, float* sums,
                                float* derivatives) {
    for_each_place(sites, range, [&](const Place& place) HWY_ATTR {
        Floats first = splat(0), second = splat(0);
        for_each_derivative<pools>(sites, place, all,
                                   [&](std::int64_t at, Floats derivative, Floats deviation) HWY_ATTR {
                                       first += derivative;
                                       second = hn::MulAdd(derivative, deviation, second);
                                       if (derivatives != nullptr)
                                           pixels_of<pools>(sites).set(derivatives + at, derivative);
                                   });
        float* const own = sums + place.channel;
        store(own, load(own) + first);
        store(own + sites.channels, load(own + sites.channels) + second);
    });
}

template <bool pools>
HWY_INLINE void input_gradient(const Sites& sites, Range range, const RectifiedDerivative& all,
                               const InputGradient& to) {
    for_each_place(sites, range, [&](const Place& place) HWY_ATTR {
        const Floats offset = load(to.offset + place.channel), factor = load(to.factor + place.channel);
        const Floats scale = load(to.scale + place.channel);
        for_each_derivative<pools>(
            sites, place, all, [&](std::int64_t at, Floats derivative, Floats deviation) HWY_ATTR {
                pixels_of<pools>(sites).set(to.x_grad + at,
                                            hn::NegMulAdd(deviation, factor, derivative - offset) * scale);
            });
    });
}

// These take copies, which no store can alias.

HWY_FLATTEN void any_forward(Sites sites, Range range, RectifiedNorm all) {
    sites.taps.empty() ? forward<false>(sites, range, all) : forward<true>(sites, range, all);
}

HWY_FLATTEN void any_sum(Sites sites, Range range, RectifiedDerivative all, float* sums, float* derivatives) {
    sites.taps.empty() ? sum_derivatives<false>(sites, range, all, sums, derivatives)
                       : sum_derivatives<true>(sites, range, all, sums, derivatives);
}

HWY_FLATTEN void any_gradient(Sites sites, Range range, RectifiedDerivative all, InputGradient to) {
    sites.taps.empty() ? input_gradient<false>(sites, range, all, to) : input_gradient<true>(sites, range, all, to);
}

constexpr RectifiedPasses passes{float_lanes, any_forward, any_sum, any_gradient};

#else

constexpr RectifiedPasses passes{};

#endif

RectifiedPasses find_rectified_passes() {
    return passes;
}

}  // namespace
}  // namespace tenon::onednn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::onednn {

HWY_EXPORT(find_rectified_passes);

RectifiedPasses rectified_passes() {
    return HWY_DYNAMIC_DISPATCH(find_rectified_passes)();
}

}  // namespace tenon::onednn
#endif
