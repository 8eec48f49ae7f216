// `avg_pool` and its gradient, tiled as windows.cuh says.
#include "windows.cuh"

struct Buffers {
    const Element* input;
    Element* output;
};

/// One over the number of positions that `window` averages.
inline Wide share_of(const Pooling& pooling, const Point& window) {
    Wide count = 1;
#pragma unroll
    for (int index = 0; index < spatial_rank; ++index) {
        const PoolAxis& axis = pooling.axes[index];
        const i32 margin = pooling.counts_padding != 0 ? axis.padding : 0;
        const i32 start = window.along[index] * i32(axis.stride.value) - axis.padding;
        count *= min(start + axis.window, i32(axis.input.value) + margin) - max(start, -margin);
    }
    return 1 / count;
}

KERNEL avg_pool(CONSTANT Buffers buffers, CONSTANT Pooling pooling) {
    const Site site(pooling, false);
    if (site.offset >= Index(pooling.count)) return;
    Channels total{};
    for_each_tap(pooling, site.point, site.image, site.channel,
                 [&](Index tap, i32) { total = total + load_as<Wide, width>(buffers.input + tap); });
    const Wide share = share_of(pooling, site.point);
    store(buffers.output + site.offset, make_pack<Element, width>([&](int lane) { return total[lane] * share; }));
}

KERNEL avg_pool_backward(CONSTANT Buffers buffers, CONSTANT Pooling pooling) {
    const Site site(pooling, true);
    if (site.offset >= Index(pooling.count)) return;
    Channels total{};
    for_each_window(pooling, site, Point{}, site.image, [&](const Point& window, Index output, i32) {
        const Channels grad = load_as<Wide, width>(buffers.input + output);
        const Wide share = share_of(pooling, window);
        total = make_pack<Wide, width>([&](int lane) { return total[lane] + grad[lane] * share; });
    });
    store_channels(buffers.output + site.offset, total);
}
