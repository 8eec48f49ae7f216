// The main loop of matrix products and convolutions from Ampere on. A block makes a tile of `tile_rows` x
// `tile_columns` from slices that its threads copy asynchronously through `stages` shared buffers. The limit is the
// bandwidth of the L2 cache on tensor cores, and else the rate of multiply-adds.
#pragma once

#include "warp_sums.cuh"

using Left = Slice<tile_rows, left_runs_along_depth>;
using Right = Slice<tile_columns, right_runs_along_depth>;
using WarpSums = Choose<uses_tensor_cores, TensorSums<Left, Right>, ScalarSums<Left, Right>>;

/// A finished tile has its lines as the result does.
constexpr int result_lines = result_runs_along_rows ? tile_columns : tile_rows;
constexpr int result_length = result_runs_along_rows ? tile_rows : tile_columns;

union Shared {
    struct {
        Left left;
        Right right;
    } slices[stages];
    Wide tile[result_lines][result_length + tile_padding];
};

/// A thread's copies into a slice: `count` packs of `Width` at one depth.
template <class Factor, int Width>
struct Copies {
    static constexpr bool is_along = Factor::is_along_depth;
    static constexpr int depths = is_along ? slice_depth / Width : slice_depth;
    static constexpr int threads_per_depth = block_size / depths;
    static constexpr int step = threads_per_depth * (is_along ? 1 : Width);
    static constexpr int count = (Factor::outer_count + step - 1) / step;

    u32 depth = is_along ? threadIdx.x % depths * Width : threadIdx.x / threads_per_depth;
    u32 first = is_along ? threadIdx.x / depths : threadIdx.x % threads_per_depth * Width;

    bool is_idle() const { return step > Factor::outer_count && first >= Factor::outer_count; }

    Element* target(Factor& slice, int at) const {
        return slice.elements + Factor::offset(first, depth) + at * step * Factor::outer_pitch;
    }

    /// Nothing is read unless `is_inside`.
    void start(Factor& slice, int at, const Element* source, bool is_inside) const {
        if constexpr (Width == full_width) {
            start_copy(target(slice, at), source, is_inside);
        } else if constexpr (sizeof(Element) >= 4) {
            start_small_copy<sizeof(Element)>(target(slice, at), source, is_inside);
        } else {
            *target(slice, at) = is_inside ? *source : Element{};
        }
    }
};

/// Leaves the sum of `count` slices in `shared.tile`. `fetch(left, right, number)` starts the copies of one.
template <class Fetch>
void multiply_slices(Shared& shared, u32 count, Fetch fetch) {
    const int warp_row = threadIdx.x / 32 / (tile_columns / warp_columns) * warp_rows;
    const int warp_column = threadIdx.x / 32 % (tile_columns / warp_columns) * warp_columns;
    WarpSums sums;

    // Each turn starts to copy one slice, and multiplies the one that it started `stages - 1` turns before.
    u32 stage = 0;
#pragma unroll 1
    for (u32 turn = 0; turn < count + stages - 1; ++turn) {
        if (turn >= stages - 1) {
            await_copies<stages - 2>();
            __syncthreads();  // that slice has arrived for all threads, and all have done with the one before
        }
        if (turn < count) fetch(shared.slices[stage].left, shared.slices[stage].right, turn);
        close_copies();
        stage = stage == stages - 1 ? 0 : stage + 1;
        if (turn >= stages - 1) sums.add(shared.slices[stage].left, warp_row, shared.slices[stage].right, warp_column);
    }
    __syncthreads();
    sums.for_each([&](int row, int column, Wide sum) {
        if constexpr (result_runs_along_rows) {
            shared.tile[warp_column + column][warp_row + row] = sum;
        } else {
            shared.tile[warp_row + row][warp_column + column] = sum;
        }
    });
    __syncthreads();
}
