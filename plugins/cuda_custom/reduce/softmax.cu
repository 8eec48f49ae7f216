// `softmax` and its gradient. A team reads its line twice, `width` elements at a time: for the sums, and to write. The
// limit is memory bandwidth, with the second reading from cache unless the lines are very long.
#include "normalizer.cuh"

struct Buffers {
    const Element* x;
    Element* y;
};

KERNEL softmax(CONSTANT Buffers buffers, CONSTANT Lines lines, CONSTANT AxisStrides strides, CONSTANT Nest<2> starts) {
    const Seat seat(lines);
    const Offsets<2> start = starts.locate(seat.line);
    const Element* x = buffers.x + start.of[0];
    const Normalizer normalizer =
        find_normalizer(seat, lines, [&](Index at) { return load<width>(x + at * Index(strides.of[0])); });
    const Wide correction = is_log ? log(normalizer.sum) : 1 / normalizer.sum;
    for_each_pack(seat, lines, [&](Index at) {
        const Pack<Wide, width> pack = load_as<Wide, width>(x + at * Index(strides.of[0]));
        const auto y = make_pack<Element, width>([&](int lane) {
            const Wide shifted = pack[lane] - normalizer.largest;
            return is_log ? shifted - correction : exp(shifted) * correction;
        });
        store(buffers.y + start.of[1] + at * Index(strides.of[1]), y);
    });
}

struct BackwardBuffers {
    const Element* grad;
    const Element* y;
    Element* x_grad;
};

KERNEL softmax_backward(CONSTANT BackwardBuffers buffers, CONSTANT Lines lines, CONSTANT AxisStrides strides,
                        CONSTANT Nest<3> starts) {
    const Seat seat(lines);
    const Offsets<3> start = starts.locate(seat.line);
    const auto grad_at = [&](Index at) {
        return load_as<Wide, width>(buffers.grad + start.of[0] + at * Index(strides.of[0]));
    };
    const auto y_at = [&](Index at) {
        return load_as<Wide, width>(buffers.y + start.of[1] + at * Index(strides.of[1]));
    };

    Wide total = 0;
    for_each_pack(seat, lines, [&](Index at) {
        const Pack<Wide, width> grad = grad_at(at);
        const Pack<Wide, width> y = y_at(at);
#pragma unroll
        for (int lane = 0; lane < width; ++lane) total += is_log ? grad[lane] : grad[lane] * y[lane];
    });
    total = sum_team(total, lines);
    for_each_pack(seat, lines, [&](Index at) {
        const Pack<Wide, width> grad = grad_at(at);
        const Pack<Wide, width> y = y_at(at);
        const auto x_grad = make_pack<Element, width>(
            [&](int lane) { return is_log ? grad[lane] - exp(y[lane]) * total : y[lane] * (grad[lane] - total); });
        store(buffers.x_grad + start.of[2] + at * Index(strides.of[2]), x_grad);
    });
}
