// `softmax` and its gradient. A team reads its line twice, `width` elements at a time: for the sums, and to write.
// Where lines are cut into chunks, a first launch without an output leaves each chunk's sums. The limit is memory
// bandwidth, with the second reading from cache unless the lines are very long.
#include "normalizer.cuh"

struct Buffers {
    const Element* x;
    Element* y;
    /// [split][line]
    Normalizer* partials;
};

inline Normalizer join_chunks(const Normalizer* partials, const Seat& seat, const Lines& lines) {
    Normalizer own{-infinity(), 0};
#pragma unroll 1
    for (Index split = seat.member; split < lines.splits; split += lines.team_size) {
        const Normalizer other = partials[split * lines.count + seat.line];
        if (other.largest == -infinity()) continue;
        const Wide largest = larger(own.largest, other.largest);
        own = {largest, own.sum * exp(own.largest - largest) + other.sum * exp(other.largest - largest)};
    }
    return join_normalizers(own, lines);
}

KERNEL softmax(CONSTANT Buffers buffers, CONSTANT Lines lines, CONSTANT AxisStrides strides, CONSTANT Nest<2> starts) {
    const Seat seat(lines);
    const Offsets<2> start = starts.locate(seat.line);
    const auto read = [&](Index at) { return load<width>(buffers.x + start.of[0] + at * Index(strides.of[0])); };
    const Normalizer normalizer = lines.splits > 1 && buffers.y != nullptr ? join_chunks(buffers.partials, seat, lines)
                                                                           : find_normalizer(seat, lines, read);
    if (buffers.y == nullptr) {
        if (seat.leads()) buffers.partials[seat.split * lines.count + seat.line] = normalizer;
        return;
    }
    const Wide correction = is_log ? log(normalizer.sum) : 1 / normalizer.sum;
    for_each_batch(seat, lines, read, [&](Index at, const auto& packs) {
        for (const Elements& pack : packs) {
            store(buffers.y + start.of[1] + at * Index(strides.of[1]), make_pack<Element, width>([&](int lane) {
                      const Wide shifted = convert<Wide>(pack[lane]) - normalizer.largest;
                      return is_log ? shifted - correction : exp(shifted) * correction;
                  }));
            at += lines.team_size * width;
        }
    });
}

/// For lines so short that a thread's `batch` packs are all that it has: one reading, and one exponential each.
KERNEL held_softmax(CONSTANT Buffers buffers, CONSTANT Lines lines, CONSTANT AxisStrides strides,
                    CONSTANT Nest<2> starts) {
    const Seat seat(lines);
    const Offsets<2> start = starts.locate(seat.line);
    const auto place = [&](int at) { return (seat.member + at * lines.team_size) * width; };
    Pack<Wide, width> held[batch];
#pragma unroll
    for (int at = 0; at < batch; ++at)
        held[at] =
            load_as<Wide, width>(buffers.x + start.of[0] + min(place(at), seat.end - width) * Index(strides.of[0]));
    Wide largest = held[0][0];
#pragma unroll
    for (int at = 1; at < batch * width; ++at) largest = larger(largest, held[at / width][at % width]);
    largest = combine_team(largest, lines, [](Wide a, Wide b) { return larger(a, b); });

    Wide sum = 0;
#pragma unroll
    for (int at = 0; at < batch * width; ++at) {
        Wide& value = held[at / width][at % width];
        const Wide power = exp(value - largest);
        value = is_log ? value - largest : power;
        sum += place(at / width) < seat.end ? power : 0;
    }
    sum = sum_team(sum, lines);
    const Wide correction = is_log ? log(sum) : 1 / sum;
    // A thread's elements of a very short line would fill no sector, so a block writes its lines together.
    __shared__ Elements staged[stages_lines ? batch * block_size : 1];
    const Index first_line = Index(blockIdx.x) * (block_size / lines.team_size);
#pragma unroll
    for (int at = 0; at < batch; ++at) {
        const auto y = make_pack<Element, width>(
            [&](int lane) { return is_log ? held[at][lane] - correction : held[at][lane] * correction; });
        if (!seat.has_line || place(at) >= seat.end) continue;
        if constexpr (stages_lines) {
            staged[(seat.line - first_line) * seat.end + place(at)] = y;
        } else {
            store(buffers.y + start.of[1] + place(at) * Index(strides.of[1]), y);
        }
    }
    if constexpr (stages_lines) {
        __syncthreads();
        const Index count = min(Index(lines.count) - first_line, Index(block_size / lines.team_size)) * seat.end;
#pragma unroll
        for (Index at = 0; at < batch * block_size; at += block_size) {
            if (at + threadIdx.x < count)
                store(buffers.y + first_line * seat.end + at + threadIdx.x, staged[at + threadIdx.x]);
        }
    }
}

struct BackwardBuffers {
    const Element* grad;
    const Element* y;
    Element* x_grad;
    /// [split][line]
    Wide* partials;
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
    if (lines.splits > 1 && buffers.x_grad != nullptr) {
        const auto partial = [&](Index split) { return buffers.partials[split * lines.count + seat.line]; };
        total = sum_over(seat.member, lines.team_size, lines.splits, partial);
    } else {
        for_each_pack(seat, lines, [&](Index at) {
            const Pack<Wide, width> grad = grad_at(at);
            const Pack<Wide, width> y = y_at(at);
#pragma unroll
            for (int lane = 0; lane < width; ++lane) total += is_log ? grad[lane] : grad[lane] * y[lane];
        });
    }
    total = sum_team(total, lines);
    if (buffers.x_grad == nullptr) {
        if (seat.leads()) buffers.partials[seat.split * lines.count + seat.line] = total;
        return;
    }
    for_each_pack(seat, lines, [&](Index at) {
        const Pack<Wide, width> grad = grad_at(at);
        const Pack<Wide, width> y = y_at(at);
        const auto x_grad = make_pack<Element, width>(
            [&](int lane) { return is_log ? grad[lane] - exp(y[lane]) * total : y[lane] * (grad[lane] - total); });
        store(buffers.x_grad + start.of[2] + at * Index(strides.of[2]), x_grad);
    });
}
