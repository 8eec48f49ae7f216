// Random numbers, bit for bit those of tenon/plugin/philox.hpp and so of every other backend.

uint4 philox(ulong seed, ulong counter, ulong block) {
    uint4 words = (uint4)((uint)block, (uint)(block >> 32), (uint)counter, (uint)(counter >> 32));
    uint2 key = (uint2)((uint)seed, (uint)(seed >> 32));
    for (int turn = 0; turn < 10; ++turn) {
        words = (uint4)(mul_hi(0xCD9E8D57U, words.z) ^ words.y ^ key.x, 0xCD9E8D57U * words.z,
                        mul_hi(0xD2511F53U, words.x) ^ words.w ^ key.y, 0xD2511F53U * words.x);
        key += (uint2)(0x9E3779B9U, 0xBB67AE85U);
    }
    return words;
}

/// An f32 takes one word of a block, and an i64 takes two.
Value draw(int dtype, ulong seed, ulong counter, ulong position) {
    const ulong word = dtype == TENON_F32 ? position : 2 * position;
    const uint4 block = philox(seed, counter, word / 4);
    const uint words[] = {block.x, block.y, block.z, block.w};
    if (dtype == TENON_F32) return real((words[word % 4] >> 8) * 0x1p-24f);
    return integer(upsample(words[word % 4 + 1], words[word % 4]) >> 1);
}
