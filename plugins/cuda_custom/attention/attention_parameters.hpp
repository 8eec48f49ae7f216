// The parameters of the attention kernels, for the host and NVRTC alike.
#pragma once

#include "parameters.hpp"

namespace tenon::cuda_custom {

constexpr int attention_warps = 4;
constexpr int attention_threads = 32 * attention_warps;

/// The elements that pad a row in shared memory against bank conflicts.
constexpr int head_padding = 8;

/// Of an operand `[n, heads, rows, ...]`.
struct HeadStrides {
    u64 sequence;
    u64 head;
    u64 row;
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
    /// Dropout's bits for one query, as words.
    u32 kept_words;
    float scale;
    float dropout_factor;
    HeadStrides query;
    HeadStrides key;
    HeadStrides value;
    HeadStrides mask;
    u64 mask_key_stride;
    HeadStrides result;
    HeadStrides grad;
    HeadStrides query_grad;
    HeadStrides key_grad;
    HeadStrides value_grad;
};

/// The drawing of which probabilities dropout keeps: those whose 24 random bits reach `threshold`.
struct KeptBits {
    Divisor words;
    Divisor queries;
    u64 count;
    u64 keys;
    u32 threshold;
    u32 is_causal;
};

}  // namespace tenon::cuda_custom
