// A slice of both factors in shared memory, as the copy engine writes it and `wgmma` reads it.
#pragma once

#include "hopper.cuh"
#include "tiles.cuh"

constexpr u32 slice_depth = line_bytes / sizeof(Element);

using Line = u8[line_bytes];

/// A factor that runs along the depth has a line for each row or column. Else it is in boxes of 64 rows or columns,
/// with a line for each step of the depth.
struct Stage {
    Line left[tile_rows];
    Line right[tile_columns];
};

/// Starts to copy `Count` rows or columns of a matrix from `outer` on. `Blocks` of the cluster share the work and the
/// result. `third` and `fourth` are the coordinates along the tensor's other axes.
template <bool AlongDepth, int Blocks, int Count>
void fetch_matrix(Line (&lines)[Count], const TensorMap& map, u32 outer, u32 depth, u32 third, u32 fourth,
                  Barrier& barrier) {
    const u32 own = blockIdx.x % Blocks * ((AlongDepth ? Count : strip_rows) / Blocks);
    if constexpr (AlongDepth) {
        start_box_copy<Blocks>(lines[own], map, {depth, outer + own, third, fourth}, barrier);
    } else {
#pragma unroll
        for (int first = 0; first < Count; first += strip_rows)
            start_box_copy<Blocks>(lines[first + own], map, {outer + first, depth + own, third, fourth}, barrier);
    }
}
