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

/// Dropout has a bit for each score, in two arrays: [head][word of keys][query] and [head][word of queries][key].
/// These are the lengths that they are padded to.
struct KeptShape {
    u32 queries;
    u32 keys;
};

struct Attention {
    Divisor heads;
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
    HeadStrides result;
    /// Of the query, the key and the value.
    HeadStrides gradients[3];
};

/// The drawing of which probabilities dropout keeps: those whose random word is above `limit`.
struct KeptBits {
    Divisor query_words;
    Divisor key_words;
    u64 limit;
};

}  // namespace tenon::cuda_custom
