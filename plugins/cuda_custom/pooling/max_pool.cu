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

constexpr bool is_integer = is_same<Element, i32> || is_same<Element, i64>;
using Value = Choose<is_integer, Element, Wide>;

struct Winners {
    Pack<Value, width> values;
    Pack<Index, width> labels;
    bool has_any;
};

/// The first largest value of each channel, or the first NaN, with `label(offset, tap)` of where it is.
template <class Label>
Winners winners_of(const Element* x, const Pooling& pooling, const Site& site, Label label) {
    const Value lowest = is_integer ? Value(1ULL << (8 * sizeof(Value) - 1)) : Value(-infinity());
    Winners best{make_pack<Value, width>([&](int) { return lowest; })};
    for_each_tap(pooling, site.point, site.image, site.channel, [&](Index offset, i32 tap) {
        const auto values = load_as<Value, width>(x + offset);
#pragma unroll
        for (int lane = 0; lane < width; ++lane) {
            Value& value = best.values[lane];
            const bool wins = !best.has_any | (!(values[lane] <= value) & (value == value));
            value = wins ? values[lane] : value;
            best.labels[lane] = wins ? label(offset, tap) : best.labels[lane];
        }
        best.has_any = true;
    });
    return best;
}

struct SearchBuffers {
    const Element* x;
    Argmax* argmax;
};

KERNEL find_argmax(CONSTANT SearchBuffers buffers, CONSTANT Pooling pooling) {
    const Site site(pooling, false);
    if (site.offset >= Index(pooling.count)) return;
    const Winners found = winners_of(buffers.x, pooling, site, [](Index, i32 tap) { return Index(tap); });
    store(buffers.argmax + site.offset, make_pack<Argmax, width>([&](int lane) { return found.labels[lane]; }));
}

struct IndexBuffers {
    const Element* x;
    Element* y;
    i64* indices;
};

/// Integers too. A window of nothing but padding gives the lowest value, and -1.
KERNEL max_pool_indices(CONSTANT IndexBuffers buffers, CONSTANT Pooling pooling) {
    const Site site(pooling, false);
    if (site.offset >= Index(pooling.count)) return;
    Index pixels = 1;
#pragma unroll
    for (int axis = 0; axis < spatial_rank; ++axis) pixels *= Index(pooling.axes[axis].input.value);
    const Winners found = winners_of(buffers.x, pooling, site, [&](Index offset, i32) { return offset; });
    store(buffers.y + site.offset, make_pack<Element, width>([&](int lane) { return found.values[lane]; }));
#pragma unroll
    for (int lane = 0; lane < width; ++lane)
        buffers.indices[site.offset + lane] =
            found.has_any ? i64(found.labels[lane] / pooling.channels - site.image * pixels) : -1;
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
