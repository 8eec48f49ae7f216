// Attention's dropout as one bit for each score, so that no block of random numbers is drawn twice or wasted, however a
// kernel deals the scores to its threads. A thread makes one word. The limit is Philox's multiplications.
#include "attention_parameters.hpp"
#include "nest.cuh"
#include "random.cuh"

struct Buffers {
    const u64* seed;
    u32* words;
};

KERNEL kept_bits(CONSTANT Buffers buffers, CONSTANT KeptBits bits) {
    const u64 place = thread_position();
    u64 row = place;
    const u64 key = take_remainder(row, bits.words) * 32;
    u64 head = row;
    const u64 query = take_remainder(head, bits.queries);
    if (place >= bits.count || key >= bits.keys || (bits.is_causal != 0 && key > query)) return;

    const u64 seed = *buffers.seed;
    const u64 first = row * bits.keys + key;
    const auto four_bits = [&](u64 block) {
        const PhiloxBlock words = philox(seed, 0, block);
        const auto keeps = [&](u32 word) { return u32(word >> 8 >= bits.threshold); };
        return keeps(words.x) | keeps(words.y) << 1 | keeps(words.z) << 2 | keeps(words.w) << 3;
    };
    u32 word = 0;
#pragma unroll
    for (int block = 0; block < 8; ++block) word |= four_bits(first / 4 + block) << 4 * block;
    buffers.words[place] = first % 4 == 0 ? word : __funnelshift_r(word, four_bits(first / 4 + 8), u32(first % 4));
}
