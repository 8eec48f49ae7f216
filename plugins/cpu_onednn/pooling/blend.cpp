// Bound by memory. Four vectors of a run stay in registers while its taps are added up, and are stored once.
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

template <int Vectors>
HWY_INLINE void blend_vectors(const float* source, std::span<const Tap> taps, float* target) {
    Floats sums[Vectors];
#pragma GCC unroll 4
    for (int at = 0; at < Vectors; ++at) sums[at] = splat(0);
    for (const Tap& tap : taps) {
#pragma GCC unroll 4
        for (int at = 0; at < Vectors; ++at)
            sums[at] = hn::MulAdd(load(source + tap.offset + at * float_lanes), splat(tap.weight), sums[at]);
    }
#pragma GCC unroll 4
    for (int at = 0; at < Vectors; ++at) store(target + at * float_lanes, sums[at]);
}

HWY_FLATTEN void blend(const float* source, const Tap* taps, const std::int64_t* starts, std::int64_t count,
                       std::int64_t length, float* target) {
    for (std::int64_t run = 0; run < count; ++run, target += length) {
        const std::span<const Tap> mine(taps + starts[run], taps + starts[run + 1]);
        std::int64_t at = 0;
        for (; at + 4 * float_lanes <= length; at += 4 * float_lanes) blend_vectors<4>(source + at, mine, target + at);
        for (; at + float_lanes <= length; at += float_lanes) blend_vectors<1>(source + at, mine, target + at);
        if (at < length && at > 0) {
            // The last vector overlaps the one before it.
            blend_vectors<1>(source + length - float_lanes, mine, target + length - float_lanes);
            continue;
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
