// `fold`. A thread adds up the taps that fall on one pixel, so there are no atomics. The limit is memory bandwidth.
#include "nest.cuh"
#include "vision_parameters.hpp"

struct Buffers {
    const Element* columns;
    Element* image;
};

/// Calls `visit(tap, position)` for each window along `axis` that holds `pixel`.
template <class Visit>
void for_each_cover(const PoolAxis& axis, u32 pixel, Visit visit) {
#pragma unroll 3
    for (i32 tap = 0; tap < axis.window; ++tap) {
        const i32 start = i32(pixel) + axis.padding - tap * axis.dilation;
        u32 position = max(start, 0);
        if (take_remainder(position, axis.stride) == 0 && start >= 0 && position < axis.output.value)
            visit(tap, position);
    }
}

KERNEL fold(CONSTANT Buffers buffers, CONSTANT Folding folding) {
    Index image = thread_position();
    if (image >= folding.count) return;
    const PoolAxis &across = folding.axes[0], &down = folding.axes[1];
    const u32 column = take_remainder(image, across.input), row = take_remainder(image, down.input);
    const Index channel = take_remainder(image, folding.channels);
    const Element* own = buffers.columns + image * Index(folding.columns.of[0]);
    WideOf<Element> sum = 0;
    for_each_cover(down, row, [&](i32 outer_tap, u32 outer) {
        for_each_cover(across, column, [&](i32 tap, u32 inner) {
            const Index line = (channel * down.window + outer_tap) * across.window + tap;
            const Index position = outer * Index(across.output.value) + inner;
            sum += convert<WideOf<Element>>(
                own[line * Index(folding.columns.of[1]) + position * Index(folding.columns.of[2])]);
        });
    });
    buffers.image[thread_position()] = convert<Element>(sum);
}
