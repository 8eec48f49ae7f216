// `max_pool` and its gradient, tiled as windows.cuh says. The gradient takes two launches: the first finds the tap
// that wins in each window, of type `Argmax`.
#include "arithmetic.cuh"
#include "windows.cuh"

struct Buffers {
    const Element* x;
    Element* y;
};

KERNEL max_pool(CONSTANT Buffers buffers, CONSTANT Pooling pooling) {
    const Site site(pooling, false);
    if (site.offset >= Index(pooling.count)) return;
    Channels best = make_pack<Wide, width>([](int) { return -infinity(); });
    for_each_tap(pooling, site.point, site.image, site.channel, [&](Index tap, i32) {
        const Channels x = load_as<Wide, width>(buffers.x + tap);
        best = make_pack<Wide, width>([&](int lane) { return maximum(best[lane], x[lane]); });
    });
    store_channels(buffers.y + site.offset, best);
}

struct SearchBuffers {
    const Element* x;
    Argmax* argmax;
};

KERNEL find_argmax(CONSTANT SearchBuffers buffers, CONSTANT Pooling pooling) {
    const Site site(pooling, false);
    if (site.offset >= Index(pooling.count)) return;
    Channels best{};
    Pack<i32, width> argmax{};
    bool has_any = false;
    for_each_tap(pooling, site.point, site.image, site.channel, [&](Index offset, i32 tap) {
        const Channels x = load_as<Wide, width>(buffers.x + offset);
#pragma unroll
        for (int lane = 0; lane < width; ++lane) {
            const bool wins = !has_any | (!(x[lane] <= best[lane]) & (best[lane] == best[lane]));
            best[lane] = wins ? x[lane] : best[lane];
            argmax[lane] = wins ? tap : argmax[lane];
        }
        has_any = true;
    });
    store(buffers.argmax + site.offset, make_pack<Argmax, width>([&](int lane) { return argmax[lane]; }));
}

struct BackwardBuffers {
    const Element* grad;
    Element* x_grad;
    const Argmax* argmax;
};

KERNEL max_pool_backward(CONSTANT BackwardBuffers buffers, CONSTANT Pooling pooling) {
    const Site site(pooling, true);
    if (site.offset >= Index(pooling.count)) return;
    Channels total{};
    for_each_window(pooling, site, Point{}, site.image, [&](const Point&, Index output, i32 tap) {
        const Pack<Argmax, width> argmax = load<width>(buffers.argmax + output);
        const Channels grad = load_as<Wide, width>(buffers.grad + output);
#pragma unroll
        for (int lane = 0; lane < width; ++lane) total[lane] += argmax[lane] == tap ? grad[lane] : Wide(0);
    });
    store_channels(buffers.x_grad + site.offset, total);
}
