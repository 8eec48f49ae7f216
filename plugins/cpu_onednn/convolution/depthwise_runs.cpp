// Vectors run along the channels. A tile is two vectors of up to 6 pixels, or four of up to 3, which stay in registers
// while the taps go by. With a load for each FMA that is still faster than memory, which is the limit for the usual
// small windows.
#include "depthwise_runs.hpp"

#include <algorithm>

#include "runtime/threads.hpp"
#include "simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "convolution/depthwise_runs.cpp"
#include <hwy/foreach_target.h>

#include "simd/row_vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::onednn::HWY_NAMESPACE {
namespace {

constexpr int tile_pixels = 6;
constexpr std::int64_t line = 16;

/// So many vectors of pixels have been done, from that channel on.
HWY_INLINE void advance(const DepthwiseRun& run, std::int64_t pixels, std::int64_t channel, std::int64_t vectors) {
    const std::int64_t end = std::min(run.channels, channel + vectors * float_lanes);
    run.ahead->advance(divide_up(end * pixels, line) - divide_up(channel * pixels, line));
}

/// Where a tile's operands start.
struct Corner {
    const float* other;
    const float* weights;
    const float* bias;
    float* own;
};

template <int pixels, int vectors, class Lanes>
HWY_INLINE void convolve_tile(const DepthwiseRun& run, const Corner& corner, std::int64_t channel, Lanes lanes) {
    advance(run, pixels, channel, vectors);
    Floats sums[pixels * vectors];
    const auto for_each = [&](const auto& visit) HWY_ATTR {
        HWY_UNROLL(12)
        for (int at = 0; at < pixels * vectors; ++at) visit(at % pixels, at / pixels * float_lanes, sums[at]);
    };
    for_each([&](int, std::int64_t at, Floats& sum)
                 HWY_ATTR { sum = corner.bias != nullptr ? lanes.load(corner.bias + channel + at) : splat(0); });
    for (const WindowTap& tap : run.taps) {
        const float *from = corner.other + tap.pixel + channel, *weights = corner.weights + tap.weights + channel;
        for_each([&](int pixel, std::int64_t at, Floats& sum) HWY_ATTR {
            sum = hn::MulAdd(lanes.load(from + pixel * run.other_step + at), lanes.load(weights + at), sum);
        });
    }
    for_each([&](int pixel, std::int64_t at, Floats& sum) HWY_ATTR {
        float* const to = corner.own + pixel * run.own_step + channel + at;
        lanes.store(to, sum);
    });
}

template <int pixels>
HWY_NOINLINE HWY_FLATTEN void convolve_pixels(DepthwiseRun run, Corner corner) {
    constexpr int vectors = pixels > 3 ? 2 : 4;
    std::int64_t channel = 0;
    for (; channel + vectors * float_lanes <= run.channels; channel += vectors * float_lanes)
        convolve_tile<pixels, vectors>(run, corner, channel, AllLanes());
    for_each_vector(run.channels - channel, [&](std::int64_t at, auto lanes) HWY_ATTR {
        convolve_tile<pixels, 1>(run, corner, channel + at, lanes);
    });
}

void convolve(DepthwiseRun run, const float* weights, const float* bias, float* own) {
    for (std::int64_t first = 0; first < run.count; first += tile_pixels) {
        with_constant<tile_pixels>(run.count - first, [&]<int pixels>() HWY_ATTR {
            convolve_pixels<pixels>(run,
                                    {run.other + first * run.other_step, weights, bias, own + first * run.own_step});
        });
    }
}

template <int pixels, int vectors, class Lanes>
HWY_INLINE void correlate_tile(const DepthwiseRun& run, const float* own, float* sums, std::int64_t channel,
                               Lanes lanes) {
    advance(run, pixels, channel, vectors);
    Floats grads[pixels * vectors];
    HWY_UNROLL(12)
    for (int at = 0; at < pixels * vectors; ++at)
        grads[at] = lanes.load(own + at / vectors * run.own_step + channel + at % vectors * float_lanes);
    for (const WindowTap& tap : run.taps) {
        const float* from = run.other + tap.pixel + channel;
        float* const sum = sums + tap.weights + channel;
        Floats totals[vectors];
        HWY_UNROLL(4)
        for (int at = 0; at < vectors; ++at) totals[at] = lanes.load(sum + at * float_lanes);
        HWY_UNROLL(12)
        for (int at = 0; at < pixels * vectors; ++at) {
            const Floats met = lanes.load(from + at / vectors * run.other_step + at % vectors * float_lanes);
            totals[at % vectors] = hn::MulAdd(met, grads[at], totals[at % vectors]);
        }
        HWY_UNROLL(4)
        for (int at = 0; at < vectors; ++at) lanes.store(sum + at * float_lanes, totals[at]);
    }
}

template <int pixels>
HWY_NOINLINE HWY_FLATTEN void correlate_pixels(DepthwiseRun run, const float* own, float* sums) {
    constexpr int vectors = pixels > 3 ? 2 : 4;
    std::int64_t channel = 0;
    for (; channel + vectors * float_lanes <= run.channels; channel += vectors * float_lanes)
        correlate_tile<pixels, vectors>(run, own, sums, channel, AllLanes());
    for_each_vector(run.channels - channel, [&](std::int64_t at, auto lanes) HWY_ATTR {
        correlate_tile<pixels, 1>(run, own, sums, channel + at, lanes);
    });
}

void correlate(DepthwiseRun run, const float* own, float* sums) {
    for (std::int64_t first = 0; first < run.count; first += tile_pixels, run.other += tile_pixels * run.other_step) {
        with_constant<tile_pixels>(run.count - first, [&]<int pixels>() HWY_ATTR {
            correlate_pixels<pixels>(run, own + first * run.own_step, sums);
        });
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
