// The geometry of pooling over channels-last images. A thread writes `width` channels of one pixel, so the gradients
// are gathers and need no atomics. The limit is memory bandwidth, as neighbouring windows overlap in the cache.
// Needs `Element`, `width` and `spatial_rank`.
#pragma once

#include "nest.cuh"

using Wide = WideOf<Element>;
using Channels = Pack<Wide, width>;

struct Point {
    i32 along[spatial_rank];
};

/// Where a thread writes.
struct Site {
    Index offset;
    Index channel;
    Point point;
    Index image;

    Site(const Pooling& pooling, bool is_in_input) : offset(thread_position() * width), image(offset) {
        channel = take_remainder(image, pooling.channels);
#pragma unroll
        for (int axis = spatial_rank - 1; axis >= 0; --axis) {
            point.along[axis] =
                i32(take_remainder(image, is_in_input ? pooling.axes[axis].input : pooling.axes[axis].output));
        }
    }
};

/// Calls `function(offset, tap)` for each input element in `window`, in row-major order, which `tap` counts in. `outer`
/// numbers the image and, as the recursion goes on, the row within it.
template <int Axis = 0, class Function>
void for_each_tap(const Pooling& pooling, const Point& window, Index outer, Index channel, Function function,
                  i32 outer_tap = 0) {
    if constexpr (Axis == spatial_rank) {
        function(outer * Index(pooling.channels.value) + channel, outer_tap);
    } else {
        const PoolAxis& axis = pooling.axes[Axis];
        i32 at = window.along[Axis] * i32(axis.stride.value) - axis.padding;
#pragma unroll 1
        for (int tap = 0; tap < axis.window; ++tap, at += axis.dilation) {
            if (u32(at) >= u32(axis.input.value)) continue;
            for_each_tap<Axis + 1>(pooling, window, outer * Index(axis.input.value) + at, channel, function,
                                   outer_tap * axis.window + tap);
        }
    }
}

/// Calls `function(window, offset, tap)` for each output element whose window holds the input element at `site`.
template <int Axis = 0, class Function>
void for_each_window(const Pooling& pooling, const Site& site, Point window, Index outer, Function function,
                     i32 outer_tap = 0) {
    if constexpr (Axis == spatial_rank) {
        function(window, outer * Index(pooling.channels.value) + site.channel, outer_tap);
    } else {
        const PoolAxis& axis = pooling.axes[Axis];
        const i32 stride = i32(axis.stride.value);
        const i32 padded = site.point.along[Axis] + axis.padding;
        const i32 reach = (axis.window - 1) * axis.dilation;
        i32 at = min(i32(u32(padded) / axis.stride), i32(axis.output.value) - 1);
#pragma unroll 1
        for (; at >= 0 && padded - at * stride <= reach; --at) {
            i32 tap = padded - at * stride;
            if (axis.dilation != 1) {
                if (tap % axis.dilation != 0) continue;
                tap /= axis.dilation;
            }
            window.along[Axis] = at;
            for_each_window<Axis + 1>(pooling, site, window, outer * Index(axis.output.value) + at, function,
                                      outer_tap * axis.window + tap);
        }
    }
}

inline void store_channels(Element* address, const Channels& channels) {
    store(address, make_pack<Element, width>([&](int lane) { return channels[lane]; }));
}
