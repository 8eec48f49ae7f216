// How sliced_product.cuh cuts matrix products into blocks.
#pragma once

#include "planning/recipe.hpp"

namespace tenon::cuda_custom {

/// `count` products of `rows` each.
struct ProductBatch {
    i64 count;
    i64 rows;
};

/// Products that have the same columns, and at most the same depth.
struct SlicedWork {
    DType dtype;
    bool uses_tensor_cores;
    std::vector<ProductBatch> batches;
    i64 columns;
    i64 depth;
    i64 result_count;
};

/// The rows and columns of a block and of each of its eight warps.
struct TileShape {
    i64 rows;
    i64 columns;
    i64 warp_rows;
    i64 warp_columns;

    i64 stages() const { return rows + columns > 256 ? 3 : 4; }
    /// The blocks whose registers fit on a multiprocessor.
    i64 resident_blocks(DType dtype) const;
    std::size_t shared_bytes(DType dtype) const;
    /// Adds the sizes that sliced_product.cuh needs.
    void define(Source& source, const SlicedWork& work) const;
};

struct SlicedTiling {
    TileShape tile;
    /// A block sums `chunk` of the depth.
    i64 chunk;
    i64 splits;
};

/// The tiling that a rough model expects to be fastest.
SlicedTiling choose_tiling(const SlicedWork& work, const Gpu& gpu);

}  // namespace tenon::cuda_custom
