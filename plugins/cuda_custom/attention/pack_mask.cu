// Packs the distinct part of an attention's mask as mask_tiles.cuh says, a tile to a block. The limit is reading it.
// Beyond the last row and column those are repeated, which leaves a tile's kind as it is.
#include "mask_tiles.cuh"
#include "nest.cuh"

struct Buffers {
    const Mask* mask;
    u8* kinds;
    MaskTile* tiles;
};

/// A thread's elements, as the bits of what they add to a score: [row][group of eight columns][column].
using Elements = u32[2][mask_tile_side / 8][2];

constexpr u32 hidden = 0xff800000U;

inline void store_values(BiasTile& tile, const Elements& elements, u32 kind) {
#pragma unroll
    for (int pack = 0; pack < mask_tile_side / 16; ++pack) {
        const auto halves = [&](u32 selector) {
            return make_pack<u32, 4>([&](int word) {
                const u32(&pair)[2] = elements[word % 2][2 * pack + word / 2];
                return __byte_perm(pair[0], pair[1], selector);
            });
        };
        tile.upper[pack][threadIdx.x] = halves(0x7632);
        if (kind & has_lower_halves) tile.lower[pack][threadIdx.x] = halves(0x5410);
    }
}

inline void store_values(BitTile& tile, const Elements& elements, u32 /*kind*/) {
    u32 word = 0;
#pragma unroll
    for (int at = 0; at < 32; ++at) {
        const int row = at / 16, group = at / 2 % 8, side = at % 2;
        if (elements[row][group][side] == 0) word |= 1U << bit_in_tile(row, 8 * group + side);
    }
    tile.words[threadIdx.x] = word;
}

KERNEL_OF(mask_tile_threads, 6) pack_mask(CONSTANT Buffers buffers, CONSTANT MaskPacking packing) {
    u32 rest = blockIdx.x;
    const u32 first_column = take_remainder(rest, packing.column_tiles) * mask_tile_side + threadIdx.x % 4 * 2;
    const u32 warp_row = take_remainder(rest, packing.row_tiles) * mask_tile_side + threadIdx.x / 32 * 16;
    const u32 head = take_remainder(rest, packing.heads);
    const Mask* matrix = buffers.mask + rest * packing.strides.sequence + head * packing.strides.head;

    Elements elements;
    u32 changes = 0, shown = 0;
#pragma unroll
    for (int at = 0; at < 32; ++at) {
        const u32 row = min(warp_row + at / 16 * 8 + threadIdx.x % 32 / 4, packing.rows - 1);
        const u32 column = min(first_column + at / 2 % 8 * 8 + at % 2, packing.columns - 1);
        const Mask value = matrix[row * packing.strides.row + column * packing.column_stride];
        const u32 bits = is_same<Mask, f32> ? __float_as_uint(value) : value ? 0 : hidden;
        elements[at / 16][at / 2 % 8][at % 2] = bits;
        changes |= bits;
        shown |= bits ^ hidden;
    }
    const u32 kind = (__syncthreads_or(shown != 0) ? shows_some : 0) |
                     (__syncthreads_or(changes != 0) ? changes_some : 0) |
                     (__syncthreads_or((changes & 0xffffU) != 0) ? has_lower_halves : 0);
    if (threadIdx.x == 0) buffers.kinds[blockIdx.x] = kind;
    if (needs_values(kind)) store_values(buffers.tiles[blockIdx.x], elements, kind);
}
