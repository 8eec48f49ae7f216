// A convolution, or its input's gradient, on Hopper's tensor cores. hopper_product.cuh has the tiling.
//
// A tile's rows are a box of `box_width` x `box_height` pixels in several samples. For each tap, the copy engine
// fetches that box from the source image, shifted, with zeros for the padding. The input's gradient has a *phase* for
// each remainder of the stride, whose pixels meet the same taps, so that none is multiplied in vain.
#include "hopper_slices.cuh"

using Tiles = PixelTiles;

constexpr u32 box_samples = tile_rows / (box_width * box_height);

struct Tile {
    DepthRange depths;
    u32 first_column;
    u32 corner[3];
    u32 phase[2];

    Tile(const SingleProduct& product, const Tiles& tiles, u32 number) : depths(product, number) {
        first_column = number % column_tiles * tile_columns;
        number /= column_tiles;
        u32 box = take_remainder(number, tiles.boxes);
        corner[0] = take_remainder(box, tiles.axes[0].boxes) * box_width;
        corner[1] = take_remainder(box, tiles.axes[1].boxes) * box_height;
        corner[2] = box * box_samples;
        phase[0] = take_remainder(number, tiles.axes[0].phase_count);
        phase[1] = number;
        depths.end = min(depths.end, taps(tiles, 0).count * taps(tiles, 1).count * tiles.channels);
        depths.begin = min(depths.begin, depths.end);
    }

    const PhaseTaps& taps(const Tiles& tiles, int axis) const { return tiles.axes[axis].phases[phase[axis]]; }

    Index result_row(const SingleProduct& product, const Tiles& tiles, u32 row) const {
        const u32 x = (corner[0] + row % box_width) * u32(tiles.axes[0].phase_count.value) + phase[0];
        const u32 y = (corner[1] + row / box_width % box_height) * u32(tiles.axes[1].phase_count.value) + phase[1];
        const u32 sample = corner[2] + row / (box_width * box_height);
        const bool is_inside = (x < tiles.axes[0].pixels) & (y < tiles.axes[1].pixels) & (sample < tiles.samples);
        return is_inside ? (sample * tiles.axes[1].pixels + y) * tiles.axes[0].pixels + x : Index(product.rows);
    }
};

/// The depth runs over the channels, then the taps of a row, then the rows.
class Fetcher {
public:
    Fetcher(const Tiles& tiles, const Tile& tile) : tiles_(tiles), tile_(tile) {
        if (!IS_SPLIT || tile.depths.begin == tile.depths.end) return;
        const u32 tap = tile.depths.begin / tiles.channels;
        channel_ = tile.depths.begin % tiles.channels;
        steps_[0] = tap % tile.taps(tiles, 0).count;
        steps_[1] = tap / tile.taps(tiles, 0).count;
    }

    void fetch_next(Stage& stage, const TensorMaps<2>& maps, Barrier& barrier) {
        start_box_copy(stage.left, maps.of[0], {channel_, source(0), source(1), tile_.corner[2]}, barrier);
        fetch_matrix<right_runs_along_depth, 1>(stage.right, maps.of[1], tile_.first_column, channel_, tap(0), tap(1),
                                                barrier);
        channel_ += slice_depth;
        if (channel_ < tiles_.channels) return;
        channel_ = 0;
        if (++steps_[0] < tile_.taps(tiles_, 0).count) return;
        steps_[0] = 0;
        ++steps_[1];
    }

private:
    u32 tap(int axis) const { return tile_.taps(tiles_, axis).first + steps_[axis] * tiles_.axes[axis].tap_period; }

    u32 source(int axis) const {
        const PixelAxis& along = tiles_.axes[axis];
        return tile_.corner[axis] * along.source_step + tile_.taps(tiles_, axis).anchor + steps_[axis] * along.shift;
    }

    const Tiles& tiles_;
    const Tile& tile_;
    u32 channel_ = 0;
    u32 steps_[2] = {};
};

#include "hopper_product.cuh"
