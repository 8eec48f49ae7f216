// The parameters of the attention kernels, for the host and NVRTC alike.
#pragma once

#include "parameters.hpp"

namespace tenon::cuda_custom {

/// The elements that pad a row in shared memory against bank conflicts, where it is not swizzled.
constexpr int head_padding = 8;

/// The threads that join the chunks of four elements of a result.
constexpr int joining_team = 8;

/// The operands that pass through shared memory.
enum HeadOperand { query_rows, key_rows, value_rows, grad_rows, head_operands };

/// Of an operand `[n, heads, rows, ...]`.
struct HeadStrides {
    u64 sequence;
    u64 head;
    u64 row;
};

/// The keys for which a warp draws dropout, which are those of the widest step.
constexpr u32 kept_strip = 128;

/// Dropout has a bit for each score, in two arrays: [head][word of keys][query] and then [head][word of queries][key].
/// These are the lengths that they are padded to.
struct KeptShape {
    u32 queries;
    u32 keys;
};

/// A mask may first be packed, in square tiles with this side. mask_tiles.cuh has the format.
constexpr int mask_tile_side = 64;

/// The threads that share a tile.
constexpr int mask_tile_threads = 128;

/// From one tile's number to the next. It is 0 along an axis over which the mask is shared.
struct TileStrides {
    u32 sequence;
    u32 head;
    /// Along a block's own rows, and along those that it streams.
    u32 row;
    u32 column;
};

/// The packing of a mask whose rows are the own ones of the blocks that will read it.
struct MaskPacking {
    Divisor column_tiles;
    Divisor row_tiles;
    Divisor heads;
    u32 rows;
    u32 columns;
    HeadStrides strides;
    u64 column_stride;
};

struct Attention {
    Divisor heads;
    /// Under a causal mask, the longest blocks of so many heads start before their shorter ones. It divides
    /// `head_count`.
    Divisor grouped_heads;
    /// Blocks take so many sequences before the next head, so that a mask which they share stays in the cache.
    Divisor sharing_sequences;
    /// Those of a block's own rows, which are keys for the gradients of keys and values, and otherwise queries.
    Divisor tiles;
    /// The forward pass may cut the keys into chunks.
    Divisor splits;
    /// Sequences times heads.
    u64 head_count;
    u32 chunk;
    u32 queries;
    u32 keys;
    /// How many queries' statistics the backward pass keeps for each head.
    u32 statistics;
    KeptShape kept;
    float scale;
    float dropout_factor;
    HeadStrides operands[head_operands];
    HeadStrides mask;
    u64 mask_key_stride;
    TileStrides mask_tiles;
    HeadStrides result;
    /// Of the query, the key and the value.
    HeadStrides gradients[3];
};

/// The drawing of which probabilities dropout keeps: those whose random word is above `limit`.
struct KeptBits {
    Divisor query_words;
    Divisor strips;
    u32 limit;
    /// The forward pass needs only the first.
    u32 has_both_arrays;
};

}  // namespace tenon::cuda_custom
