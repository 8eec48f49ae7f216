// A packed mask, which a thread of the attention kernels reads in whole packs and without bounds. Each tile has a
// `TileKind`, and values only if it `needs_values`. Warp w of a tile has the rows from 16 w on, and a thread those of
// their elements that it has of a product. Needs `Mask`.
#pragma once

#include "attention_parameters.hpp"

/// Bits that say what a tile holds.
enum TileKind : u8 { shows_some = 1, changes_some = 2, has_lower_halves = 4 };

inline bool needs_values(u32 kind) {
    return (kind & shows_some) != 0 && (kind & changes_some) != 0;
}

/// What to add to the scores, as the two halves of each f32. The lower ones are left out where they are all zero, as
/// they are if the mask was bf16. A pack has 16 columns, in the order of `Weights`.
struct BiasTile {
    Pack<u32, 4> upper[mask_tile_side / 16][mask_tile_threads];
    Pack<u32, 4> lower[mask_tile_side / 16][mask_tile_threads];
};

/// Which scores are allowed.
struct BitTile {
    u32 words[mask_tile_threads];
};

/// The place in its word of the bit for a thread's first or second row, and for a column as `Sums::at` counts them.
inline u32 bit_in_tile(u32 row, u32 column) {
    return column % 32 + 2 * row + column / 32 * 4;
}

using MaskTile = Choose<is_same<Mask, f32>, BiasTile, BitTile>;
