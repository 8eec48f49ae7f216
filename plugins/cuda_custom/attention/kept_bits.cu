// Attention's dropout as one bit for each score, so that no block of random numbers is drawn twice or wasted, however a
// kernel deals the scores to its threads. A warp makes a strip of squares of 32 queries and keys, but for those that
// the masks hide. The limit is Philox's multiplications.
#include "head_masks.cuh"
#include "random.cuh"

struct Buffers {
    const u64* seed;
    const Mask* mask;
    u32* kept;
};

/// Bit i of lane j's word becomes bit j of lane i's.
inline u32 transposed(u32 word) {
#pragma unroll
    for (u32 distance = 16, low = 0xffff; distance > 0; distance /= 2, low ^= low << distance) {
        const u32 other = __shfl_xor_sync(~0U, word, distance);
        word = threadIdx.x & distance ? (word & ~low) | (other >> distance & low)
                                      : (word & low) | (other << distance & ~low);
    }
    return word;
}

/// The bits of 32 draws from `first` on.
inline u32 draw_word(u64 seed, u64 first, u32 limit) {
    const auto add_bits = [&](u32& word, int block, int place) {
        const PhiloxBlock drawn = philox(seed, 0, first / 4 + block);
        const u32 draws[] = {drawn.x, drawn.y, drawn.z, drawn.w};
#pragma unroll
        for (int at = 0; at < 4; ++at) {
            if (draws[at] > limit) word |= 1U << (place + at);
        }
    };
    u32 word = 0;
#pragma unroll
    for (int block = 0; block < 8; ++block) add_bits(word, block, 4 * block);
    u32 beyond = 0;
    if (first % 4 != 0) add_bits(beyond, 8, 0);
    return __funnelshift_r(word, beyond, u32(first % 4));
}

KERNEL kept_bits(CONSTANT Buffers buffers, CONSTANT Attention problem, CONSTANT KeptBits bits) {
    const u32 lane = threadIdx.x % 32;
    u64 number = u64(blockIdx.x) * (block_size / 32) + threadIdx.x / 32;
    const u32 query_word = take_remainder(number, bits.query_words), strip = take_remainder(number, bits.strips);
    if (number >= problem.head_count) return;

    const Mask* mask = Head(problem, number).of(buffers.mask, problem.mask);
    const u32 query = 32 * query_word + lane;
    const u64 seed = *buffers.seed, row = (number * problem.queries + query) * problem.keys;
    u32* by_query = buffers.kept + number * words_of_head(problem.kept) + query;
    u32* by_key = buffers.kept + (problem.head_count + number) * words_of_head(problem.kept) +
                  u64(query_word) * problem.kept.keys + lane;
#pragma unroll 1
    for (u32 key = strip * kept_strip; key < (strip + 1) * kept_strip; key += 32) {
        const bool is_seen = visible_keys(mask, problem, key) != 0 && 32 * query_word < problem.queries &&
                             (!is_causal || key / 32 <= query_word);
        const u32 word = is_seen ? draw_word(seed, row + key, bits.limit) : 0;
        by_query[u64(key / 32) * problem.kept.queries] = word;
        if (bits.has_both_arrays) by_key[key] = transposed(word);
    }
}
