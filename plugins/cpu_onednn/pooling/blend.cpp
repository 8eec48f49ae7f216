// Bound by memory. Up to eight vectors of a run stay in registers while its taps are added up, and are stored once.
#include "blend.hpp"

#include <span>

#include "simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "pooling/blend.cpp"
#include <hwy/foreach_target.h>

#include "simd/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::onednn::HWY_NAMESPACE {
namespace {

constexpr int most_vectors = 8;

/// The vectors from `first` on, of which the last starts at `last` and may overlap the one before it.
template <int Vectors>
HWY_INLINE void blend_vectors(const float* source, std::span<const Tap> taps, std::int64_t first, std::int64_t last,
                              float* target) {
    if constexpr (Vectors > 1) {
        if (last - first <= (Vectors - 2) * float_lanes)
            return blend_vectors<Vectors - 1>(source, taps, first, last, target);
    }
    const auto place = [=](int at) { return at == Vectors - 1 ? last : first + at * float_lanes; };
    Floats sums[Vectors];
#pragma GCC unroll 8
    for (int at = 0; at < Vectors; ++at) sums[at] = splat(0);
    for (const Tap& tap : taps) {
#pragma GCC unroll 8
        for (int at = 0; at < Vectors; ++at)
            sums[at] = hn::MulAdd(load(source + tap.offset + place(at)), splat(tap.weight), sums[at]);
    }
#pragma GCC unroll 8
    for (int at = 0; at < Vectors; ++at) store(target + place(at), sums[at]);
}

HWY_FLATTEN void blend(const float* source, const Tap* taps, const std::int64_t* starts, std::int64_t count,
                       std::int64_t length, float* target) {
    for (std::int64_t run = 0; run < count; ++run, target += length) {
        const std::span<const Tap> mine(taps + starts[run], taps + starts[run + 1]);
        std::int64_t at = 0;
        for (; at < length && length >= float_lanes; at += most_vectors * float_lanes) {
            const std::int64_t last = std::min(at + most_vectors * float_lanes, length) - float_lanes;
            blend_vectors<most_vectors>(source, mine, at, last, target);
        }
        for (; at < length; ++at) {
            float sum = 0;
            for (const Tap& tap : mine) sum += source[tap.offset + at] * tap.weight;
            target[at] = sum;
        }
    }
}

Blend find_blend() {
    return blend;
}

}  // namespace
}  // namespace tenon::onednn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::onednn {

HWY_EXPORT(find_blend);

Blend blend_function() {
    return HWY_DYNAMIC_DISPATCH(find_blend)();
}

}  // namespace tenon::onednn
#endif
