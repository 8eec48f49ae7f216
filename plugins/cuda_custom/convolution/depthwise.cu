// A convolution whose groups have one channel, and its gradients. A thread holds `width` channels of a small tile of
// pixels in registers, and reads each row that the tile's windows cover once. The limit is memory bandwidth, and for
// windows from 7 x 7 on the multiply-adds.
#include "convolution_parameters.hpp"
#include "teams.cuh"

constexpr Pass pass = Pass::PASS;
using Wide = WideOf<Element>;
using Values = Pack<Wide, width>;

/// One spatial axis of a tile of targets, and of the `span` of sources that it reads. The input's gradient has the
/// input's pixels as its targets, in tiles that are multiples of the stride.
template <int Window, int Stride, int Padding, int Dilation, int Tile>
struct TileAxis {
    static constexpr bool is_reversed = pass == Pass::backward_data;
    static constexpr int window = Window;
    static constexpr int tile = Tile;
    static constexpr int reach = (Window - 1) * Dilation;
    static constexpr int first = is_reversed ? (Padding + reach * (Stride - 1)) / Stride - reach : -Padding;
    static constexpr int span =
        is_reversed ? (Tile - 1 + Padding) / Stride - first + 1 : (Tile - 1) * Stride + reach + 1;

    static int origin(int target) { return first + (is_reversed ? target / Stride : target * Stride); }

    /// The source that a target reads through a tap, or -1.
    static constexpr int source(int target, int tap) {
        if (!is_reversed) return target * Stride + tap * Dilation;
        const int distance = target + Padding - tap * Dilation - first * Stride;
        return distance % Stride == 0 ? distance / Stride : -1;
    }

    /// The tap through which a target reads a source, or -1.
    static constexpr int tap(int target, int source) {
        const int distance = is_reversed ? target + Padding - (source + first) * Stride : source - target * Stride;
        return distance >= 0 && distance <= reach && distance % Dilation == 0 ? distance / Dilation : -1;
    }
};

using Down = TileAxis<DOWN>;
using Across = TileAxis<ACROSS>;

/// What padding reads, so that no load needs a branch.
__device__ Pack<Element, width> zeros;

struct Tile {
    Index image;
    int top;
    int left;
    Index channel;

    Tile(Index number, Index first_channel, const Depthwise& shape) : image(number), channel(first_channel) {
        left = int(take_remainder(image, shape.column_tiles)) * Across::tile;
        top = int(take_remainder(image, shape.row_tiles)) * Down::tile;
    }

    bool has(int row, int column, const Depthwise& shape) const {
        return (top + row < shape.target_rows) & (left + column < shape.target_columns);
    }

    Index offset(int row, int column, const Depthwise& shape) const {
        return ((image * shape.target_rows + top + row) * shape.target_columns + left + column) * shape.channels +
               channel;
    }

    /// Calls `function` with each target's row and column, a tap's number, and the source between them.
    template <class Function>
    void for_each_term(const Element* sources, const Depthwise& shape, Function function) const {
        using Line = Pack<Element, width>[Across::span];
        const auto read = [&](Line& packs, int line) {
            const int y = Down::origin(top) + line, x = Across::origin(left);
            const Index start = ((image * shape.source_rows + y) * shape.source_columns + x) * shape.channels + channel;
#pragma unroll
            for (int at = 0; at < Across::span; ++at) {
                const bool is_inside = (u32(y) < u32(shape.source_rows)) & (u32(x + at) < u32(shape.source_columns));
                packs[at] = load<width>(is_inside ? sources + Index(start + at * Index(shape.channels)) : zeros.lanes);
            }
        };
        // The next line is on its way while this one is used.
        Line lines[2];
        read(lines[0], 0);
#pragma unroll
        for (int line = 0; line < Down::span; ++line) {
            if (line + 1 < Down::span) read(lines[(line + 1) % 2], line + 1);
            Values values[Across::span];
#pragma unroll
            for (int at = 0; at < Across::span; ++at)
                values[at] = make_pack<Wide, width>([&](int lane) { return lines[line % 2][at][lane]; });
#pragma unroll
            for (int row = 0; row < Down::tile; ++row) {
                if (Down::tap(row, line) < 0) continue;
#pragma unroll
                for (int at = 0; at < Across::window * Across::tile; ++at) {
                    const int tap = at / Across::tile, column = at % Across::tile;
                    if (Across::source(column, tap) < 0) continue;
                    function(row, column, Down::tap(row, line) * Across::window + tap,
                             values[Across::source(column, tap)]);
                }
            }
        }
    }
};

/// A choice of values, which becomes a predicate where an `if` would become a branch.
inline void add_product(Values& sums, const Values& a, const Values& b, bool counts = true) {
#pragma unroll
    for (int lane = 0; lane < width; ++lane) {
        const Wide sum = sums[lane] + a[lane] * b[lane];
        sums[lane] = counts ? sum : sums[lane];
    }
}

#if !FOR_WEIGHT
struct Buffers {
    const Element* sources;
    /// [tap][channel]
    const Wide* weights;
    /// May be null.
    const Element* bias;
    Element* targets;
};

KERNEL_SHARING(2) depthwise(CONSTANT Buffers buffers, CONSTANT Depthwise shape) {
    Index number = thread_position();
    const Index channel = take_remainder(number, shape.packs) * width;
    if (number >= Index(shape.tiles)) return;
    const Tile tile(number, channel, shape);
    const Values bias = buffers.bias != nullptr ? load_as<Wide, width>(buffers.bias + channel) : Values{};
    Values sums[Down::tile * Across::tile];
#pragma unroll
    for (Values& sum : sums) sum = bias;
    tile.for_each_term(buffers.sources, shape, [&](int row, int column, int tap, const Values& source) {
        const Values weight = load<width>(buffers.weights + channel + tap * Index(shape.channels));
        add_product(sums[row * Across::tile + column], source, weight);
    });
#pragma unroll
    for (int at = 0; at < Down::tile * Across::tile; ++at) {
        const int row = at / Across::tile, column = at % Across::tile;
        const auto result = make_pack<Element, width>([&](int lane) { return sums[at][lane]; });
        if (tile.has(row, column, shape)) store(buffers.targets + tile.offset(row, column, shape), result);
    }
}
#else
struct Buffers {
    const Element* grad;
    const Element* input;
    /// [split][channel][tap]
    Wide* partials;
};

/// Each channel is a line, which runs over the tiles.
KERNEL_SHARING(2) depthwise(CONSTANT Buffers buffers, CONSTANT Depthwise shape, CONSTANT Lines lines) {
    constexpr int taps = Down::window * Across::window;
    const Seat seat(lines, width);
    Values sums[taps] = {};
#pragma unroll 1
    for (Index number = seat.begin + seat.member; number < seat.end && seat.has_line; number += lines.team_size) {
        const Tile tile(number, seat.line, shape);
        Values grads[Down::tile * Across::tile];
#pragma unroll
        for (int at = 0; at < Down::tile * Across::tile; ++at) {
            const int row = at / Across::tile, column = at % Across::tile;
            grads[at] = load_as<Wide, width>(buffers.grad +
                                             (tile.has(row, column, shape) ? tile.offset(row, column, shape) : 0));
        }
        tile.for_each_term(buffers.input, shape, [&](int row, int column, int tap, const Values& source) {
            add_product(sums[tap], source, grads[row * Across::tile + column], tile.has(row, column, shape));
        });
    }
#pragma unroll
    for (int tap = 0; tap < taps; ++tap) {
        const Values total = sum_team(sums[tap], lines);
#pragma unroll
        for (int lane = 0; lane < width; ++lane) {
            if (seat.leads())
                buffers.partials[(seat.split * lines.count + seat.line + lane) * taps + tap] = total[lane];
        }
    }
}
#endif
