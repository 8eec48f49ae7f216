// The right factor of thin_product.cu in decoding: long lines of weights, plain or quantised, each of which is read
// once. A step takes 16 bytes of a line.
#pragma once

#include "factors.cuh"

/// `a * b + c` for two bf16 in each word, from Ampere on.
inline u32 multiply_add_pairs(u32 a, u32 b, u32 c) {
    u32 result;
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
    return result;
}

/// `(word & mask) | bits`, of which the compiler would make two instructions.
inline u32 masked_into(u32 word, u32 mask, u32 bits) {
    u32 result;
    asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(result) : "r"(word), "r"(mask), "r"(bits));
    return result;
}

/// Twice in a word, a number that bf16 holds exactly.
inline u32 twice(f32 value) {
    return (__float_as_uint(value) >> 16) * 0x10001U;
}

/// `CodeBits` is 0 for plain weights.
template <int CodeBits>
struct Weights {
    static constexpr int bits = CodeBits > 0 ? CodeBits : 8 * sizeof(Element);
    static constexpr int group_size = 32;

    const void* data;
    const FactorStrides& strides;
    const bf16* scales;

    /// Codes become numbers by way of the low bits of a larger number, since converting is slow.
    struct Step {
        Pack<u32, 4> words{};
        bf16 scale{};

        /// A quantised weight is exact here.
        WideOf<Element> weight(int at) const {
            if constexpr (CodeBits == 0) {
                Element all[step_depth];
                memcpy(all, &words, sizeof all);
                return convert<WideOf<Element>>(all[at]);
            }
            const u32 word = words[at % 16 / 4];
            const u32 bytes = bits == 8 ? word ^ 0x80808080U : word >> at / 16 * 4 & 0x0f0f0f0fU;
            const f32 raised = __uint_as_float(__byte_perm(bytes, 0x4b000000U, 0x7650 + at % 4));
            const f32 factor = convert<f32>(scale), step = raised - (0x1p23F + (bits == 8 ? 128 : 8));
            return step * (bits == 8 ? factor : fmaf(fabsf(step), 0.5F * factor, 5.5F * factor));
        }

        /// Weights `2 at` and `2 at + 1`, in 16 bits. Quantised ones are rounded once, to bf16.
        u32 pair(int at) const {
            if constexpr (CodeBits == 0) return words[at];
            const u32 word = words[at % 8 / 2];
            u32 levels;
            if constexpr (bits == 8) {
                const u32 codes = __byte_perm(word, 0, at % 2 == 0 ? 0x1100 : 0x3322);
                levels = multiply_add_pairs(masked_into(codes, 0x007f007fU, twice(128)), twice(1),
                                            masked_into(codes, 0x00800080U, twice(-128)));
            } else {
                const u32 codes = __byte_perm(word, 0, 0x3120) >> (at % 2 * 8 + at / 8 * 4);
                const u32 steps =
                    multiply_add_pairs(masked_into(codes, 0x000f000fU, twice(128)), twice(1), twice(-136));
                const u32 sizes = steps & 0x7fff7fffU;
                levels = multiply_add_pairs(steps, multiply_add_pairs(sizes, twice(0.5F), twice(5.5F)), twice(-0.0F));
            }
            return multiply_add_pairs(levels, scale.bits * 0x10001U, twice(-0.0F));
        }
    };

    /// Zeros beyond the ends. The load tells the caches that the bytes will not be wanted again.
    Step fetch(Rest line, Rest depth) const {
        Step step;
        if (!(line.has(0) & depth.has(0))) return step;
        const Index place = line.first * Index(strides.outer) + depth.first;
        asm volatile("ld.global.cs.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(step.words[0]), "=r"(step.words[1]), "=r"(step.words[2]), "=r"(step.words[3])
                     : "l"(address_of(place)));
        if (CodeBits > 0) step.scale = scales[place / group_size];
        return step;
    }

    template <int Count>
    void read(Fragment<Count>& values, Rest outer, Rest depth) const {
#pragma unroll
        for (int line = 0; line < Count; ++line) {
            const Step step = fetch({outer.first + line, outer.end}, depth);
#pragma unroll
            for (int at = 0; at < step_depth; ++at) values[line][at] = step.weight(at);
        }
    }

    /// Starts to bring part of a line into the L2 cache. Whatever writes it meanwhile writes there too.
    void prefetch(Index line, Rest depth) const {
        const Index first = line * Index(strides.outer) + depth.first, end = first + (depth.end - depth.first);
        prefetch_bytes(u64(address_of(first)), u64(address_of(end)));
        if (CodeBits > 0)
            prefetch_bytes(u64(scales + first / group_size) / 16 * 16, u64(scales + end / group_size) / 16 * 16);
    }

    const void* address_of(Index place) const { return static_cast<const Pack<u32, 4>*>(data) + place / step_depth; }

    static void prefetch_bytes(u64 first, u64 end) {
#if __CUDA_ARCH__ >= 900
        if (first < end) asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(first), "r"(u32(end - first)));
#endif
    }
};
