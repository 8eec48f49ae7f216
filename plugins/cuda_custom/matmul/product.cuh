// How the sums of a single matrix product leave a kernel: through a generated map, which adds the bias, applies what
// follows the product and stores. If the depth IS_SPLIT, they go to the workspace first, and `join` adds them up in a
// fixed order. Needs `Element` and `columns`, which `width` divides.
#pragma once

#include "plane.cuh"
#include "teams.cuh"

using Wide = WideOf<Element>;
using Sums = Pack<Wide, width>;

struct Buffers {
    const Element* left;
    const Element* right;
    /// Null unless `right` is quantised.
    const bf16* scales;
    /// Null unless the kernel, and not the map, adds it.
    const Element* bias;
    /// [split][row][column], or the sums of the map's COLUMN_TERM over groups of rows: [group][column].
    Wide* partials;
    MapBuffers maps;
};

/// A block's share of the work.
struct Chunk {
    /// Among the blocks that sum the same part of the depth.
    Index block;
    Index split;
    Index begin;
    Index end;

    explicit Chunk(const SingleProduct& product) : block(blockIdx.x), split(0), begin(0), end(Index(product.depth)) {
        if (!IS_SPLIT) return;
        split = blockIdx.x;
        block = take_remainder(split, product.blocks_per_chunk);
        begin = split * Index(product.chunk);
        end = min(begin + Index(product.chunk), end);
    }
};

inline bool is_inside(const SingleProduct& product, Place place) {
    return (place.row < Index(product.rows)) & (place.column < columns);
}

/// A map that adds no bias takes the sums already rounded, which spares that work if they have been before.
template <class To, class From>
void receive(Pack<To, width>& operand, const Pack<From, width>& sums) {
    operand = make_pack<To, width>([&](int lane) { return sums[lane]; });
}

inline Place nearest_inside(const SingleProduct& product, Place place) {
    return {min(place.row, Index(product.rows) - 1), min(place.column, columns - width)};
}

/// Runs the map on `sums` and stores, at a place within the matrix.
template <class T>
void finish_item(Item& item, const Buffers& buffers, const Pack<T, width>& sums, Place place) {
    receive(item.operand0, sums);
    evaluate(item, buffers.maps.errors);
    write_item(item, buffers.maps, place);
}

/// Runs the map on `sums`, with all its loads in flight at once. Places beyond the matrix are left out.
template <class T, int Count>
void finish(const Buffers& buffers, const SingleProduct& product, const Pack<T, width> (&sums)[Count],
            const Place (&places)[Count]) {
    Item items[Count];
#pragma unroll
    for (int at = 0; at < Count; ++at) read_item(items[at], buffers.maps, nearest_inside(product, places[at]));
#pragma unroll
    for (int at = 0; at < Count; ++at) {
        if (is_inside(product, places[at])) finish_item(items[at], buffers, sums[at], places[at]);
    }
}

template <class T, int Count>
void deliver(const Buffers& buffers, const SingleProduct& product, Index split, const Pack<T, width> (&sums)[Count],
             const Place (&places)[Count]) {
    if constexpr (IS_SPLIT) {
#pragma unroll
        for (int at = 0; at < Count; ++at) {
            const Index row = split * Index(product.rows) + places[at].row;
            if (is_inside(product, places[at])) store(buffers.partials + row * columns + places[at].column, sums[at]);
        }
    } else {
        finish(buffers, product, sums, places);
    }
}

#if IS_SPLIT
/// Each element of the product is a line.
KERNEL join(CONSTANT Buffers buffers, CONSTANT SingleProduct product, CONSTANT Lines lines) {
    const Seat seat(lines, width);
    const auto partial = [&](Index split) {
        return load<width>(buffers.partials + split * Index(lines.count) + seat.line);
    };
    const Sums sums[] = {sum_team(sum_over(seat.member, lines.team_size, seat.end, partial), lines)};
    const Place places[] = {{seat.line / columns, seat.line % columns}};
    if (seat.leads()) finish(buffers, product, sums, places);
}
#endif
