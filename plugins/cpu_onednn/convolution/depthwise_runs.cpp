// Vectors run along the channels. A tile is a vector of up to 8 pixels, or of up to 9 taps for the weight's gradient.
// With a load for each FMA that is still faster than memory, which is the limit for the usual small windows.
#include "depthwise_runs.hpp"

#include <algorithm>

#include "simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "convolution/depthwise_runs.cpp"
#include <hwy/foreach_target.h>

#include "simd/row_vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::onednn::HWY_NAMESPACE {
namespace {

constexpr int tile_pixels = 8;
constexpr int tile_taps = 9;

/// The processor cannot follow a tile's many short streams. Only the last tap's row is not yet in the cache.
HWY_INLINE void fetch_next_tile(const DepthwiseRun& run, const float* other, const float* own, std::int64_t pixel,
                                std::int64_t channel) {
    constexpr std::int64_t line = 16;
    if (channel % line != 0 || run.taps.empty()) return;
    const std::int64_t furthest = std::max(run.taps.front().pixel, run.taps.back().pixel);
    hwy::Prefetch(own + (pixel + tile_pixels) * run.own_step + channel);
    hwy::Prefetch(other + furthest + (pixel + tile_pixels) * run.other_step + channel);
    if (run.other_step > run.channels)
        hwy::Prefetch(other + furthest + (pixel + tile_pixels) * run.other_step + run.channels + channel);
}

template <int pixels>
HWY_INLINE void convolve_tile(const DepthwiseRun& run, const float* other, const float* weights, const float* bias,
                              float* own) {
    for_each_vector(run.channels, [&](std::int64_t channel, auto lanes) HWY_ATTR {
        Floats sums[pixels];
        HWY_UNROLL(8)
        for (int at = 0; at < pixels; ++at) sums[at] = bias != nullptr ? lanes.load(bias + channel) : splat(0);
        for (const Tap& tap : run.taps) {
            const Floats weight = lanes.load(weights + tap.weights + channel);
            const float* const from = other + tap.pixel + channel;
            HWY_UNROLL(8)
            for (int at = 0; at < pixels; ++at)
                sums[at] = hn::MulAdd(lanes.load(from + at * run.other_step), weight, sums[at]);
        }
        HWY_UNROLL(8)
        for (int at = 0; at < pixels; ++at) {
            fetch_next_tile(run, other, own, at, channel);
            lanes.store(own + at * run.own_step + channel, sums[at]);
        }
    });
}

HWY_FLATTEN void convolve(DepthwiseRun run, const float* weights, const float* bias, float* own) {
    for (std::int64_t first = 0; first < run.count; first += tile_pixels) {
        with_constant<tile_pixels>(run.count - first, [&]<int pixels>() HWY_ATTR {
            convolve_tile<pixels>(run, run.other + first * run.other_step, weights, bias, own + first * run.own_step);
        });
    }
}

template <int count>
HWY_INLINE void correlate_tile(const DepthwiseRun& run, const Tap* taps, std::int64_t first, std::int64_t end,
                               const float* own, float* sums) {
    std::int64_t offsets[count];
    for (int at = 0; at < count; ++at) offsets[at] = taps[at].pixel;
    for_each_vector(run.channels, [&](std::int64_t channel, auto lanes) HWY_ATTR {
        Floats totals[count];
        HWY_UNROLL(9)
        for (int at = 0; at < count; ++at) totals[at] = lanes.load(sums + taps[at].weights + channel);
        for (std::int64_t pixel = first; pixel < end; ++pixel) {
            fetch_next_tile(run, run.other, own, pixel, channel);
            const Floats grad = lanes.load(own + pixel * run.own_step + channel);
            const float* const from = run.other + pixel * run.other_step + channel;
            HWY_UNROLL(9)
            for (int at = 0; at < count; ++at)
                totals[at] = hn::MulAdd(lanes.load(from + offsets[at]), grad, totals[at]);
        }
        HWY_UNROLL(9)
        for (int at = 0; at < count; ++at) lanes.store(sums + taps[at].weights + channel, totals[at]);
    });
}

HWY_FLATTEN void correlate(DepthwiseRun run, const float* own, float* sums) {
    for (std::int64_t first = 0; first < run.count; first += tile_pixels) {
        for (std::int64_t tap = 0; tap < std::ssize(run.taps); tap += tile_taps) {
            with_constant<tile_taps>(std::ssize(run.taps) - tap, [&]<int count>() HWY_ATTR {
                correlate_tile<count>(run, &run.taps[tap], first, std::min(run.count, first + tile_pixels), own, sums);
            });
        }
    }
}

DepthwiseLoops find_loops() {
    return {convolve, correlate};
}

}  // namespace
}  // namespace tenon::onednn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::onednn {

HWY_EXPORT(find_loops);

DepthwiseLoops depthwise_loops() {
    return HWY_DYNAMIC_DISPATCH(find_loops)();
}

}  // namespace tenon::onednn
#endif
