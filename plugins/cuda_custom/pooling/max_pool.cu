// `max_pool` and its gradient, tiled as windows.cuh says. The gradient takes two launches: the first finds the tap
// that wins in each window, of type `Winner`.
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
    Winner* winners;
};

KERNEL find_winners(CONSTANT SearchBuffers buffers, CONSTANT Pooling pooling) {
    const Site site(pooling, false);
    if (site.offset >= Index(pooling.count)) return;
    Channels best{};
    Pack<i32, width> winners{};
    bool has_any = false;
    for_each_tap(pooling, site.point, site.image, site.channel, [&](Index offset, i32 tap) {
        const Channels x = load_as<Wide, width>(buffers.x + offset);
#pragma unroll
        for (int lane = 0; lane < width; ++lane) {
            const bool wins = !has_any | (!(x[lane] <= best[lane]) & (best[lane] == best[lane]));
            best[lane] = wins ? x[lane] : best[lane];
            winners[lane] = wins ? tap : winners[lane];
        }
        has_any = true;
    });
    store(buffers.winners + site.offset, make_pack<Winner, width>([&](int lane) { return winners[lane]; }));
}

struct BackwardBuffers {
    const Element* grad;
    Element* x_grad;
    const Winner* winners;
};

KERNEL max_pool_backward(CONSTANT BackwardBuffers buffers, CONSTANT Pooling pooling) {
    const Site site(pooling, true);
    if (site.offset >= Index(pooling.count)) return;
    Channels total{};
    for_each_window(pooling, site, Point{}, site.image, [&](const Point&, Index output, i32 tap) {
        const Pack<Winner, width> winners = load<width>(buffers.winners + output);
        const Channels grad = load_as<Wide, width>(buffers.grad + output);
#pragma unroll
        for (int lane = 0; lane < width; ++lane) total[lane] += winners[lane] == tap ? grad[lane] : Wide(0);
    });
    store_channels(buffers.x_grad + site.offset, total);
}
