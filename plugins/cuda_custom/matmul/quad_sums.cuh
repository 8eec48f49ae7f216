// thin_product.cu's sums on tensor cores, for streamed weights and rows of 16 bits. A block is one team, and its tile
// has 16 columns. A member is the eight lanes of a warp that have one place in their quads: each reads two lines of
// weights and one of every eight rows. The order along the depth does not matter, so lanes keep what they have loaded.
#pragma once

#include "fragments.cuh"

constexpr int row_groups = tile_rows / 8;
constexpr int warps = threads / 32;

/// Elements of a row, and how many such a step has.
using Eight = Pack<u32, 4>;
constexpr int eights = step_depth / 8;

static_assert(tile_columns == 16 && team_size == 4 * warps && width == 1);

class TeamSums {
public:
    const int team = 0;

    /// Where a round starts for this warp.
    Index first_depth() const { return threadIdx.x / 32 * 4 * step_depth; }

    void add_round(const Buffers& buffers, const SingleProduct& product, Place corner, Rest depth) {
        const auto depth_of = [&](int step) {
            return Rest{depth.first + (step * team_size + threadIdx.x % 4) * step_depth, depth.end};
        };
        decltype(RIGHT)::Step weights[steps_in_flight][2];
        Eight rows[steps_in_flight][eights][row_groups];
#pragma unroll
        for (int step = 0; step < steps_in_flight; ++step) {
#pragma unroll
            for (int half = 0; half < 2; ++half)
                weights[step][half] = RIGHT.fetch({corner.column + quad() + 8 * half, columns}, depth_of(step));
            read_rows(rows[step], buffers, product, corner.row, depth_of(step));
        }
#pragma unroll
        for (int at = 0; at < steps_in_flight * eights; ++at)
            add_eight(weights[at / eights], at % eights, rows[at / eights][at % eights]);
    }

    void hand_on(const Buffers& buffers, const SingleProduct& product, Place corner, Index split) {
        __shared__ f32 shares[warps][tile_rows][tile_columns + 4];
#pragma unroll
        for (int at = 0; at < 4 * row_groups; ++at)
            shares[threadIdx.x / 32][at / 4 * 8 + threadIdx.x % 4 * 2 + at % 2][quad() + at / 2 % 2 * 8] =
                sums_[at / 4][at % 4];
        __syncthreads();
        const u32 column = threadIdx.x % tile_columns;
#pragma unroll 1
        for (u32 row = threadIdx.x / tile_columns; row < tile_rows; row += threads / tile_columns) {
            Sums total[1] = {};
#pragma unroll
            for (int warp = 0; warp < warps; ++warp) total[0][0] += shares[warp][row][column];
            deliver(buffers, product, split, total, {Place{corner.row + row, corner.column + column}});
        }
    }

private:
    static u32 quad() { return threadIdx.x % 32 / 4; }

    static void read_rows(Eight (&rows)[eights][row_groups], const Buffers& buffers, const SingleProduct& product,
                          Index first_row, Rest depth) {
#pragma unroll
        for (int group = 0; group < row_groups; ++group) {
            const Index row = min(first_row + 8 * group + quad(), Index(product.rows) - 1);
            const Element* start = buffers.left + (row * Index(product.left.outer) + depth.first);
#pragma unroll
            for (int at = 0; at < eights; ++at)
                rows[at][group] = depth.has(0) ? reinterpret_cast<const Eight*>(start)[at] : Eight{};
        }
    }

    template <class Step>
    void add_eight(const Step (&weights)[2], int number, const Eight (&rows)[row_groups]) {
        u32 pairs[2][4];
#pragma unroll
        for (int at = 0; at < 8; ++at) pairs[at / 4][at % 4] = weights[at % 2].pair(4 * number + at / 2);
#pragma unroll
        for (int at = 0; at < 2 * row_groups; ++at) {
            const int group = at / 2, half = at % 2;
            multiply_halves<Element>(sums_[group], pairs[half], {rows[group][2 * half], rows[group][2 * half + 1]});
        }
    }

    f32 sums_[row_groups][4] = {};
};
