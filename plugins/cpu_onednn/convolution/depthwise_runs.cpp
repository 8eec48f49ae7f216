// Vectors run along the channels. A tile is two vectors of up to 6 pixels, or four of up to 3, and for the weight's
// gradient one vector of up to 9 taps. With a load for each FMA that is still faster than memory, which is the limit
// for the usual small windows.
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
constexpr int tile_taps = 9;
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
    for (const Tap& tap : run.taps) {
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

template <int count>
HWY_NOINLINE HWY_FLATTEN void correlate_tile(DepthwiseRun run, const Tap* taps, const float* own, float* sums) {
    std::int64_t offsets[count];
    for (int at = 0; at < count; ++at) offsets[at] = taps[at].pixel;
    for_each_vector(run.channels, [&](std::int64_t channel, auto lanes) HWY_ATTR {
        Floats totals[count];
        HWY_UNROLL(9)
        for (Floats& total : totals) total = splat(0);
        if (taps == run.taps.data()) advance(run, run.count, channel, 1);
        const float *from = run.other + channel, *grads = own + channel;
        for (std::int64_t left = run.count; left > 0; --left, from += run.other_step, grads += run.own_step) {
            const Floats grad = lanes.load(grads);
            HWY_UNROLL(9)
            for (int at = 0; at < count; ++at)
                totals[at] = hn::MulAdd(lanes.load(from + offsets[at]), grad, totals[at]);
        }
        HWY_UNROLL(9)
        for (int at = 0; at < count; ++at) {
            float* const sum = sums + taps[at].weights + channel;
            lanes.store(sum, lanes.load(sum) + totals[at]);
        }
    });
}

void correlate(DepthwiseRun run, const float* own, float* sums) {
    constexpr std::int64_t most_pixels = 16;
    const std::int64_t pieces = (run.count + most_pixels - 1) / most_pixels, taps = std::ssize(run.taps);
    const std::int64_t groups = (taps + tile_taps - 1) / tile_taps;
    for (std::int64_t piece = 0; piece < pieces; ++piece) {
        const Range pixels = share(run.count, piece, pieces);
        DepthwiseRun part = run;
        part.count = pixels.size();
        part.other += pixels.begin * run.other_step;
        for (std::int64_t group = 0; group < groups; ++group) {
            const Range some = share(taps, group, groups);
            with_constant<tile_taps>(some.size(), [&]<int count>() HWY_ATTR {
                correlate_tile<count>(part, &run.taps[some.begin], own + pixels.begin * run.own_step, sums);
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
