// The random numbers of `map` programs, bit for bit those of tenon/plugin/philox.hpp.
#pragma once

struct PhiloxBlock {
    u32 x, y, z, w;
};

/// Both halves from one instruction. Written in C++, each would get its own.
inline Pack<u32, 2> wide_product(u32 a, u32 b) {
    Pack<u32, 2> halves;
    asm("{ .reg .u64 all; mul.wide.u32 all, %2, %3; mov.b64 {%0, %1}, all; }"
        : "=r"(halves[0]), "=r"(halves[1])
        : "r"(a), "r"(b));
    return halves;
}

inline PhiloxBlock philox(u64 seed, u64 counter, u64 block) {
    PhiloxBlock words{u32(block), u32(block >> 32), u32(counter), u32(counter >> 32)};
    u32 key0 = u32(seed);
    u32 key1 = u32(seed >> 32);
#pragma unroll
    for (int round = 0; round < 10; ++round) {
        const Pack<u32, 2> first = wide_product(words.x, 0xD2511F53U), second = wide_product(words.z, 0xCD9E8D57U);
        words = {second[1] ^ words.y ^ key0, second[0], first[1] ^ words.w ^ key1, first[0]};
        key0 += 0x9E3779B9U;
        key1 += 0xBB67AE85U;
    }
    return words;
}

template <class T>
T random_draw(u64 seed, u64 counter, u64 position) {
    if constexpr (is_same<T, f32>) {
        const PhiloxBlock words = philox(seed, counter, position / 4);
        const u32 word = position & 2 ? (position & 1 ? words.w : words.z) : (position & 1 ? words.y : words.x);
        return f32(word >> 8) * 0x1p-24F;
    } else {
        const PhiloxBlock words = philox(seed, counter, position / 2);
        const u64 bits = position & 1 ? u64(words.w) << 32 | words.z : u64(words.y) << 32 | words.x;
        return is_same<T, i64> ? T(bits >> 1) : T(f64(bits >> 11) * 0x1p-53);
    }
}
