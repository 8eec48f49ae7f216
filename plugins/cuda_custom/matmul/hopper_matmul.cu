// A batch of matrix products on Hopper's tensor cores. hopper_product.cuh has the tiling.
#include "hopper_slices.cuh"

using Tile = MatrixTile;
using Tiles = MatrixTiles;

class Fetcher {
public:
    Fetcher(const Tiles& tiles, const Tile& tile) : tiles_(tiles), tile_(tile), depth_(tile.depths.begin) {}

    void fetch_next(Stage& stage, const TensorMaps<2>& maps, Barrier& barrier) {
        fetch_matrix<left_runs_along_depth, 1>(stage.left, maps.of[0], tile_.first_row, depth_,
                                               batch(tiles_.left_strides, 0), batch(tiles_.left_strides, 1), barrier);
        fetch_matrix<right_runs_along_depth, cluster_size>(stage.right, maps.of[1], tile_.first_column, depth_,
                                                           batch(tiles_.right_strides, 0),
                                                           batch(tiles_.right_strides, 1), barrier);
        depth_ += slice_depth;
    }

private:
    /// A factor that is broadcast along an axis has one matrix there.
    u32 batch(const u64 (&strides)[2], int axis) const { return strides[axis] != 0 ? tile_.along[axis] : 0; }

    const Tiles& tiles_;
    const Tile& tile_;
    u32 depth_;
};

#include "hopper_product.cuh"
