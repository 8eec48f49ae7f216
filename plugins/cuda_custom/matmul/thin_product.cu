// A matrix product with few rows, few columns or little depth, which includes convolution with few input channels and
// decoding. Such a product reuses too little for shared memory to pay. A team of `team_size` members makes a tile of
// `tile_rows` x `tile_columns`. They take turns along the depth, `step_depth` at a time with `steps_in_flight`, and
// read the factors through LEFT and RIGHT. The limit is reading the long factor or writing the result, once.
#include "product.cuh"
#include "streamed_weights.cuh"

constexpr int teams = ON_TENSOR_CORES ? 1 : threads / team_size;
constexpr Index column_tiles = (columns + tile_columns - 1) / tile_columns;

#if ON_TENSOR_CORES
#include "quad_sums.cuh"
#else
#include "thread_sums.cuh"
#endif

KERNEL_OF(threads, resident_blocks) product(CONSTANT Buffers buffers, CONSTANT SingleProduct product) {
    const Chunk chunk(product);
    TeamSums sums;
    const Index tile = chunk.block * teams + sums.team;
    const Place corner{tile / column_tiles * tile_rows, tile % column_tiles * tile_columns};

#ifdef DEPTH_AHEAD
    // Weights are asked for while the kernel before this one still makes the rows, and leaves the memory idle.
    const Index line = threadIdx.x % (threads / teams);
    if (line < tile_columns && corner.column + line < columns && corner.row == 0)
        RIGHT.prefetch(corner.column + line, {chunk.begin, min(chunk.begin + DEPTH_AHEAD, chunk.end)});
#endif
    await_earlier_kernels();

    if constexpr (is_one_step) {
        sums.add_round(buffers, product, corner, {0, step_depth});
    } else {
        constexpr Index round = steps_in_flight * team_size * step_depth;
#pragma unroll 1
        for (Index at = chunk.begin + sums.first_depth(); at < chunk.end; at += round)
            sums.add_round(buffers, product, corner, {at, chunk.end});
    }
    sums.hand_on(buffers, product, corner, chunk.split);
}
