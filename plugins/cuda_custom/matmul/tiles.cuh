// The tiles of a batch of matrix products. Needs `tile_rows`, `tile_columns`, and the `cluster_size` of blocks whose
// tiles lie one below the other.
#pragma once

#include "product.cuh"
#include "tile_parameters.hpp"

constexpr u32 column_tiles = (columns + tile_columns - 1) / tile_columns;

/// The part of the depth that one block sums.
struct DepthRange {
    u32 split = 0;
    u32 begin = 0;
    u32 end;

    /// Takes the split out of a tile's number.
    DepthRange(const SingleProduct& product, u32& number) : end(u32(product.depth)) {
        if (!IS_SPLIT) return;
        split = number;
        number = take_remainder(split, product.blocks_per_chunk);
        begin = split * u32(product.chunk);
        end = min(begin + u32(product.chunk), end);
    }

    u32 slice_count(u32 slice_depth) const { return (end - begin + slice_depth - 1) / slice_depth; }
};

struct MatrixTile {
    DepthRange depths;
    u32 first_row;
    u32 first_column;
    /// The place along the two batch axes, and both as one number.
    u32 along[2];
    u32 batch;

    /// Neighbouring numbers go down a band and then across it, so that they share their factors in the L2 cache.
    MatrixTile(const SingleProduct& product, const MatrixTiles& tiles, u32 number) : depths(product, number) {
        const u32 within = take_remainder(number, tiles.per_matrix);
        batch = along[1] = number;
        along[0] = take_remainder(along[1], tiles.inner_batches);
        const u32 top = within / column_tiles / tiles.band * u32(tiles.band.value);
        const u32 height = min(u32(tiles.band.value), tiles.stacks - top);
        const u32 in_band = within - top * column_tiles;
        first_row = ((top + in_band % height) * cluster_size + blockIdx.x % cluster_size) * tile_rows;
        first_column = in_band / height * tile_columns;
    }

    /// Where a row of the tile lies among the rows of all the products, or `product.rows` if it is beyond its matrix.
    Index result_row(const SingleProduct& product, const MatrixTiles& tiles, u32 row) const {
        return first_row + row < tiles.rows ? Index(batch) * tiles.rows + first_row + row : Index(product.rows);
    }
};

/// What a sum starts from.
inline f32 bias_of(const Buffers& buffers, const DepthRange& depths, u32 column) {
    if (bias_stride < 0 || depths.split > 0) return 0;
    return convert<f32>(buffers.bias[Index(min(column, u32(columns) - 1)) * bias_stride]);
}
