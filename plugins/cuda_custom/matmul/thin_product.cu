// A matrix product with few rows, few columns or little depth, which includes convolution with few input channels.
// Such a product reuses too little for shared memory to pay. A team of `team_size` threads, `member_stride` apart,
// makes a tile of `tile_rows` x `tile_columns`. Its members take turns along the depth, `step_depth` at a time with
// `steps_in_flight`, and
// read the factors as LEFT and RIGHT from factors.cuh. The limit is reading the long factor or writing the result,
// once.
#include "factors.cuh"
#include "product.cuh"

constexpr int teams = block_size / team_size;
constexpr Index column_tiles = (columns + tile_columns - 1) / tile_columns;
constexpr int packs_per_row = tile_columns / width;
constexpr int pack_count = tile_rows * packs_per_row;

using Tile = Sums[pack_count];

inline void multiply_step(Tile& sums, const Buffers& buffers, const SingleProduct& product, Place corner, Rest depth) {
    Fragment<tile_rows> left;
    Fragment<tile_columns> right;
    LEFT::read(left, buffers.left, product.left, {corner.row, Index(product.rows)}, depth);
    RIGHT::read(right, buffers.right, product.right, {corner.column, columns}, depth);
#pragma unroll
    for (int at = 0; at < step_depth; ++at) {
#pragma unroll
        for (int place = 0; place < tile_rows * tile_columns; ++place) {
            sums[place / width][place % width] += left[place / tile_columns][at] * right[place % tile_columns][at];
        }
    }
}

/// Leaves the team's sums with its first member. All threads of the block must call this.
inline void gather_team(Tile& sums, int team, int member) {
    constexpr int per_warp = team_size * member_stride < 32 ? team_size : 32 / member_stride;
    constexpr int warps = team_size / per_warp;
#pragma unroll 1
    for (int distance = 1; distance < per_warp; distance *= 2) {
#pragma unroll
        for (int at = 0; at < pack_count * width; ++at) {
            Wide& sum = sums[at / width][at % width];
            sum += __shfl_xor_sync(~0U, sum, distance * member_stride);
        }
    }
    if constexpr (warps > 1) {
        __shared__ Sums shares[warps][pack_count][teams];
#pragma unroll
        for (int at = 0; at < pack_count && member % per_warp == 0; ++at)
            shares[member / per_warp][at][team] = sums[at];
        __syncthreads();
#pragma unroll 1
        for (int warp = 1; warp < warps && member == 0; ++warp) {
#pragma unroll
            for (int at = 0; at < pack_count; ++at) sums[at] = sums[at] + shares[warp][at][team];
        }
    }
}

KERNEL product(CONSTANT Buffers buffers, CONSTANT SingleProduct product) {
    const Chunk chunk(product);
    const int member = threadIdx.x / member_stride % team_size;
    const int team = member_stride == 1 ? threadIdx.x / team_size : threadIdx.x % member_stride;
    const Index tile = chunk.block * teams + team;
    const Place corner{tile / column_tiles * tile_rows, tile % column_tiles * tile_columns};

    Tile sums = {};
    if constexpr (is_one_step) {
        multiply_step(sums, buffers, product, corner, {0, step_depth});
    } else {
        constexpr Index round = team_size * step_depth;
#pragma unroll 1
        for (Index at = chunk.begin + member * step_depth; at < chunk.end; at += steps_in_flight * round) {
#pragma unroll
            for (int step = 0; step < steps_in_flight; ++step)
                multiply_step(sums, buffers, product, corner, {at + step * round, chunk.end});
        }
    }
    gather_team(sums, team, member);

    Place places[pack_count];
#pragma unroll
    for (int at = 0; at < pack_count; ++at) {
        places[at] = {corner.row + at / packs_per_row, corner.column + at % packs_per_row * width};
    }
    if (member == 0) deliver(buffers, product, chunk.split, sums, places);
}
