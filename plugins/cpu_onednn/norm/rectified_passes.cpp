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

/// The taps of a site are a window's, of any number.
constexpr int pooled = 0;

/// Calls `visit(tap, offset in an image, offset in the bits)`.
template <int taps, class Visit>
HWY_INLINE void for_each_tap(const Sites& sites, const Place& place, const Visit& visit) {
    const std::int64_t bytes = (place.channel >> 5) * sites.pixels * 4 + (place.channel >> 3 & 3);
    const auto visit_pixel = [&](std::int64_t tap, std::int64_t pixel) HWY_ATTR {
        visit(static_cast<std::int32_t>(tap), pixel * sites.channels + place.channel, bytes + pixel * 4);
    };
    for (std::int64_t tap = 0; taps == pooled && tap < std::ssize(sites.taps); ++tap)
        visit_pixel(tap, place.first_pixel + sites.taps[tap]);
#pragma GCC unroll 4
    for (std::int64_t tap = 0; tap < taps; ++tap) visit_pixel(tap, place.first_pixel + tap * sites.apart);
}

/// Moves through an image. The processor follows long streams best by itself, but not the short ones of windows, so
/// under pooling this asks for the next row of sites.
template <int taps>
struct Stream {
    explicit Stream(const Sites& sites) : ahead(sites.row_step * sites.channels) {}

    Floats get(const float* from) const {
        if (taps == pooled) hwy::Prefetch(from + ahead);
        return load(from);
    }

    void set(float* to, Floats value) const {
        if (taps == pooled) hwy::Prefetch(to + ahead);
        store(to, value);
    }

    std::int64_t ahead;
};

template <int taps>
HWY_INLINE void forward(const Sites& sites, Range range, const RectifiedNorm& all) {
    for_each_place(sites, range, [&](const Place& place) HWY_ATTR {
        const Floats mean = load(all.mean + place.channel), scale = load(all.scale + place.channel);
        const Floats shift = load(all.shift + place.channel);
        Floats best = splat(-1);
        auto winner = hn::Zero(IntTag());
        for_each_tap<taps>(sites, place, [&](std::int32_t tap, std::int64_t at, std::int64_t bits_at) HWY_ATTR {
            Floats sum = hn::MulAdd(Stream<taps>(sites).get(all.x + at) - mean, scale, shift);
            if (all.residual != nullptr) sum += Stream<taps>(sites).get(all.residual + at);
            const auto is_off = sum <= splat(0), is_full = sum >= splat(all.top);
            const Floats y = hn::IfThenZeroElse(is_off, hn::IfThenElse(is_full, splat(all.top), sum));
            if (all.y != nullptr) Stream<taps>(sites).set(all.y + at, y);
            if (all.bits != nullptr) hn::StoreMaskBits(FloatTag(), hn::Or(is_off, is_full), all.bits + bits_at);
            const auto wins = hn::AndNot(y <= best, best == best);  // the first NaN, else the first maximum
            best = hn::IfThenElse(wins, y, best);
            winner = hn::IfThenElse(hn::RebindMask(IntTag(), wins), hn::Set(IntTag(), tap), winner);
        });
        if (taps != pooled) return;
        if (all.pooled != nullptr) store(all.pooled + place.pooled, best);
        if (all.argmax != nullptr) hn::StoreU(hn::DemoteTo(ByteTag(), winner), ByteTag(), all.argmax + place.pooled);
    });
}

/// Calls `visit(offset in an image, derivative, x - mean)` for each pixel of a place.
template <int taps, class Visit>
HWY_INLINE void for_each_derivative(const Sites& sites, const Place& place, const RectifiedDerivative& all,
                                    const Visit& visit) {
    constexpr bool pools = taps == pooled;
    const Floats mean = load(all.mean + place.channel);
    const auto winner =
        pools ? hn::PromoteTo(IntTag(), hn::LoadU(ByteTag(), all.argmax + place.pooled)) : hn::Zero(IntTag());
    for_each_tap<taps>(sites, place, [&](std::int32_t tap, std::int64_t at, std::int64_t bits_at) HWY_ATTR {
        Floats derivative = load(all.grad + (pools ? place.pooled : at));
        if (!pools && all.other_grad != nullptr) derivative += load(all.other_grad + at);
        if (pools)
            derivative = hn::IfThenElseZero(hn::RebindMask(FloatTag(), winner == hn::Set(IntTag(), tap)), derivative);
        if (all.bits != nullptr)
            derivative = hn::IfThenZeroElse(hn::LoadMaskBits(FloatTag(), all.bits + bits_at), derivative);
        if (all.y != nullptr) {
            const Floats y = Stream<taps>(sites).get(all.y + at);
            derivative = hn::IfThenZeroElse(hn::Or(y <= splat(0), y >= splat(all.top)), derivative);
        }
        visit(at, derivative, Stream<taps>(sites).get(all.x + at) - mean);
    });
}

template <int taps>
HWY_INLINE void sum_derivatives(const Sites& sites, Range range, const RectifiedDerivative& all, float* sums,
                                float* derivatives) {
    for_each_place(sites, range, [&](const Place& place) HWY_ATTR {
        Floats first = splat(0), second = splat(0);
        for_each_derivative<taps>(sites, place, all,
                                  [&](std::int64_t at, Floats derivative, Floats deviation) HWY_ATTR {
                                      first += derivative;
                                      second = hn::MulAdd(derivative, deviation, second);
                                      if (derivatives != nullptr) Stream<taps>(sites).set(derivatives + at, derivative);
                                  });
        float* const own = sums + place.channel;
        store(own, load(own) + first);
        store(own + sites.channels, load(own + sites.channels) + second);
    });
}

template <int taps>
HWY_INLINE void input_gradient(const Sites& sites, Range range, const RectifiedDerivative& all,
                               const InputGradient& to) {
    for_each_place(sites, range, [&](const Place& place) HWY_ATTR {
        const Floats offset = load(to.offset + place.channel), factor = load(to.factor + place.channel);
        const Floats scale = load(to.scale + place.channel);
        for_each_derivative<taps>(
            sites, place, all, [&](std::int64_t at, Floats derivative, Floats deviation) HWY_ATTR {
                Stream<taps>(sites).set(to.x_grad + at, hn::NegMulAdd(deviation, factor, derivative - offset) * scale);
            });
    });
}

template <class Visit>
HWY_INLINE void with_taps(const Sites& sites, const Visit& visit) {
    if (!sites.taps.empty()) return visit.template operator()<pooled>();
    sites.apart != 0 ? visit.template operator()<Sites::streams>() : visit.template operator()<1>();
}

// These take copies, which no store can alias.

HWY_FLATTEN void any_forward(Sites sites, Range range, RectifiedNorm all) {
    with_taps(sites, [&]<int taps>() HWY_ATTR { forward<taps>(sites, range, all); });
}

HWY_FLATTEN void any_sum(Sites sites, Range range, RectifiedDerivative all, float* sums, float* derivatives) {
    with_taps(sites, [&]<int taps>() HWY_ATTR { sum_derivatives<taps>(sites, range, all, sums, derivatives); });
}

HWY_FLATTEN void any_gradient(Sites sites, Range range, RectifiedDerivative all, InputGradient to) {
    with_taps(sites, [&]<int taps>() HWY_ATTR { input_gradient<taps>(sites, range, all, to); });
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
