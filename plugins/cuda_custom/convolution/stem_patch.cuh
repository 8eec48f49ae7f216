// What a 16-bit convolution of at most four channels, as at the stem of a network, shares with its weight's gradient.
// A block keeps `block_filters` filters and goes through tiles of 16 x 16 output pixels. The patch of the image under a
// tile lies in shared memory with four channels to a pixel, so that a tap is one aligned access for the tensor cores.
// The next patch is on its way while a tile is multiplied. The limit is the bandwidth for the output or its gradient.
// Needs `Element`, `channels`, `filters`, `block_filters`, and the rows and columns of the window, stride and patch.
#pragma once

#include "fragments.cuh"
#include "nest.cuh"
#include "stem_parameters.hpp"

/// The bits of four channels.
using Pixel = Pack<u32, 2>;

constexpr int taps = window_rows * window_columns;
constexpr int patch_pixels = patch_rows * patch_columns;
constexpr int slices = filters / block_filters;
constexpr int warps = block_size / 32;

inline Index first_filter() {
    return blockIdx.x % slices * block_filters;
}

struct Tile {
    Index image;
    i32 row;
    i32 column;

    Tile(const Stem& stem, Index number) : image(number) {
        column = i32(take_remainder(image, stem.columns.tiles)) * stem_side;
        row = i32(take_remainder(image, stem.rows.tiles)) * stem_side;
    }

    bool has(const Stem& stem, int down, int across) const {
        return row + down < stem.rows.output && column + across < stem.columns.output;
    }

    /// Of this block's filters, in the output.
    Index offset(const Stem& stem, int down, int across) const {
        return ((image * stem.rows.output + row + down) * stem.columns.output + column + across) * filters +
               first_filter();
    }
};

/// The channels of a pixel or of a filter's tap, and zeros after them.
struct Channels {
    u16 bits[4] = {};

    Channels() = default;

    Channels(const Element* first, bool exists) {
#pragma unroll
        for (int channel = 0; channel < channels; ++channel) bits[channel] = exists ? first[channel].bits : u16(0);
    }

    Pixel packed() const { return {bits[0] | u32(bits[1]) << 16, bits[2] | u32(bits[3]) << 16}; }
};

/// A thread's share of a patch, between global and shared memory.
class PatchShare {
public:
    void fetch(const Element* x, const Stem& stem, const Tile& tile) {
#pragma unroll
        for (int at = 0; at < count; ++at) {
            const int pixel = at * block_size + threadIdx.x;
            const u32 row = tile.row * stride_rows - i32(stem.rows.padding) + pixel / patch_columns;
            const u32 column = tile.column * stride_columns - i32(stem.columns.padding) + pixel % patch_columns;
            const bool exists = pixel < patch_pixels && row < stem.rows.input && column < stem.columns.input;
            pixels_[at] =
                Channels(x + ((tile.image * stem.rows.input + row) * stem.columns.input + column) * channels, exists);
        }
    }

    void store_to(Pixel* patch) const {
#pragma unroll
        for (int at = 0; at < count; ++at) {
            const int pixel = at * block_size + threadIdx.x;
            if (pixel < patch_pixels) patch[pixel] = pixels_[at].packed();
        }
    }

private:
    static constexpr int count = (patch_pixels + block_size - 1) / block_size;

    Channels pixels_[count];
};

/// Calls `fetch(tile, stage)`, then `settle(stage)`, a barrier and `multiply(tile, stage)` for each of this block's
/// tiles, where the stages 0 and 1 take turns.
template <class Fetch, class Settle, class Multiply>
void for_each_tile(const Stem& stem, Fetch fetch, Settle settle, Multiply multiply) {
    const Index step = gridDim.x / slices;
    Index number = blockIdx.x / slices;
    fetch(Tile(stem, number), 0);
#pragma unroll 1
    for (int stage = 0; number < Index(stem.tile_count); number += step, stage ^= 1) {
        settle(stage);
        __syncthreads();
        if (number + step < Index(stem.tile_count)) fetch(Tile(stem, number + step), stage ^ 1);
        multiply(Tile(stem, number), stage);
    }
}
