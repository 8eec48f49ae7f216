// Which keys of a head are visible. Needs `Mask`, and the flags `is_causal`, `has_mask` and `mask_has_rows`.
#pragma once

#include "attention_parameters.hpp"
#include "nest.cuh"

constexpr bool adds_mask = has_mask && is_same<Mask, f32>;
/// A mask of padding, whose tiles are mostly all visible or all hidden.
constexpr bool hides_keys = has_mask && !adds_mask && !mask_has_rows;
constexpr bool reads_each_score = has_mask && !hides_keys;

struct Head {
    /// Counts the heads of all sequences.
    u32 number;
    u32 sequence;
    u32 head;

    Head(const Attention& problem, u32 given)
        : number(given), sequence(given), head(take_remainder(sequence, problem.heads)) {}

    template <class T>
    T* of(T* operand, const HeadStrides& strides) const {
        return operand + sequence * strides.sequence + head * strides.head;
    }
};

inline u64 words_of_head(const KeptShape& kept) {
    return u64(kept.queries / 32) * kept.keys;
}

/// The bits of the 32 numbers from `first` on that are below `end`.
inline u32 bits_below(u32 first, u32 end) {
    return __funnelshift_lc(~0U, 0, max(i32(end - first), 0));
}

/// The bits of the 32 keys from `first` on that exist and are no padding. A whole warp must ask.
inline u32 visible_keys(const Mask* mask, const Attention& problem, u32 first) {
    if constexpr (!hides_keys) return bits_below(first, problem.keys);
    const u32 key = first + threadIdx.x % 32;
    return __ballot_sync(~0U, key < problem.keys && mask[key * u32(problem.mask_key_stride)]);
}
