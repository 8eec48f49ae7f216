// How the attention kernels cut a head into tiles.
#pragma once

#include "planning/recipe.hpp"

namespace tenon::cuda_custom {

/// The gradients of keys and values take one launch or two.
enum class HeadPass { forward, queries, keys_and_values };

/// A block's tiles, in the names of head_tiles.cuh.
struct HeadTiling {
    i64 block_warps;
    i64 resident_blocks;
    i64 step;
    i64 columns;
    i64 stages;
    i64 stack = 1;
    bool is_on_hopper = true;

    i64 rows() const { return block_warps * 16 * stack; }

    /// What a row of `size` elements takes in shared memory.
    i64 row_bytes(i64 size) const;
};

/// Lengths do not matter, so that a new one compiles nothing. A mask that is no mere padding needs registers, and steps
/// within one of its tiles.
HeadTiling tiling_on_hopper(HeadPass pass, i64 key_size, i64 value_size, bool reads_mask);

/// `sizes` is that of a key and a value together, and `is_tall` is whether 128 of the block's own rows would fill the
/// GPU.
HeadTiling tiling_for_warps(HeadPass pass, i64 sizes, bool is_tall);

}  // namespace tenon::cuda_custom
