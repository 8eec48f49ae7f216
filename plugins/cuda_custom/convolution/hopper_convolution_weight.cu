// The gradient of a convolution's weight on Hopper's tensor cores. hopper_product.cuh has the tiling.
//
// The rows are the output's channels, and the columns the taps with the input's channels. A slice of the depth is a box
// of `box_width` x `box_height` output pixels in several samples, and each 64 columns see it shifted by their own tap.
#include "hopper_slices.cuh"

using Tile = MatrixTile;
using Tiles = WeightTiles;

constexpr u32 box_samples = slice_depth / (box_width * box_height);

class Fetcher {
public:
    Fetcher(const Tiles& tiles, const Tile& tile)
        : tiles_(tiles), first_row_(tile.first_row), box_(tile.depths.begin / slice_depth) {
#pragma unroll
        for (int part = 0; part < parts; ++part) {
            u32 tap = tile.first_column + part * strip_rows;
            channels_[part] = take_remainder(tap, tiles.channels);
            shifts_[part][0] = shift(0, take_remainder(tap, tiles.window_width));
            shifts_[part][1] = shift(1, tap);
        }
    }

    void fetch_next(Stage& stage, const TensorMaps<2>& maps, Barrier& barrier) {
        u32 box = box_++;
        u32 corner[3];
        corner[0] = take_remainder(box, tiles_.axes[0].boxes) * box_width;
        corner[1] = take_remainder(box, tiles_.axes[1].boxes) * box_height;
        corner[2] = box * box_samples;
#pragma unroll
        for (int first = 0; first < tile_rows; first += strip_rows)
            start_box_copy(stage.left[first], maps.of[0], {first_row_ + first, corner[0], corner[1], corner[2]},
                           barrier);
#pragma unroll
        for (int part = 0; part < parts; ++part) {
            const u32 x = corner[0] * tiles_.axes[0].source_step + shifts_[part][0];
            const u32 y = corner[1] * tiles_.axes[1].source_step + shifts_[part][1];
            start_box_copy(stage.right[part * strip_rows], maps.of[1], {channels_[part], x, y, corner[2]}, barrier);
        }
    }

private:
    static constexpr int parts = tile_columns / strip_rows;

    u32 shift(int axis, u32 tap) const { return tiles_.axes[axis].phases[0].anchor + tap * tiles_.axes[axis].shift; }

    const Tiles& tiles_;
    u32 first_row_;
    u32 box_;
    u32 channels_[parts];
    u32 shifts_[parts][2];
};

#include "hopper_product.cuh"
