// What the attention kernels share. A block keeps its own rows of one head in shared memory, and streams the other
// side's past them, `step` at a time through a ring of `stages`. Each of its `block_warps` has `stack` tiles of 16
// rows. The warps of a team multiply together: four on Hopper, as hopper_heads.cuh says, and else one, as
// warp_heads.cuh does. Needs `Element`, the sizes `key_size` and `value_size` of a head, and the flags `has_dropout`
// and `mask_is_packed`.
#pragma once

#include "arithmetic.cuh"
#include "head_masks.cuh"
#include "mask_tiles.cuh"

constexpr int attention_threads = 32 * block_warps;
constexpr int warp_rows = 16 * stack;
constexpr int team_rows = ON_HOPPER ? 4 * warp_rows : warp_rows;
constexpr int block_rows = block_warps * warp_rows;
constexpr f32 log2_e = 1.442695041F;

/// Scores are kept in powers of two, unless a mask is added, which could overflow in those.
constexpr f32 score_unit = adds_mask ? 1 : log2_e;

inline f32 power_of(f32 score) {
    return quick_exp2(adds_mask ? score * log2_e : score);
}

/// A warp's sums, in tiles of 16 rows and 8 columns as `multiply_halves` has them.
template <int Columns>
struct Sums {
    f32 of[stack][Columns / 8][4];

    /// A thread's sum, by its place among the thread's rows and by what `own_column` makes a column of.
    f32& at(int row, int column) { return of[row / 2][column / 8][row % 2 * 2 + column % 2]; }

    /// Calls `function` with each sum of this thread, and the arguments of `at` for it.
    template <class Function>
    void for_each(Function function) {
#pragma unroll
        for (int each = 0; each < stack * Columns / 2; ++each) {
            const int row = each / 2 % (2 * stack), column = each / (4 * stack) * 8 + each % 2;
            function(at(row, column), row, column);
        }
    }
};

/// Sums rounded to 16 bits, as the left factor of a product: four words for every 16 columns.
template <int Columns>
struct Weights {
    u32 of[stack][Columns / 16][4];

    explicit Weights(const Sums<Columns>& sums) {
#pragma unroll
        for (int at = 0; at < stack * Columns / 4; ++at) {
            const int tile = at % stack, word = at / stack;
            const f32* pair = &sums.of[tile][word / 2][word % 2 * 2];
            of[tile][word / 4][word % 4] = pair_of<Element>(pair[0], pair[1]);
        }
    }
};

inline u32 own_column(int column) {
    return column + threadIdx.x % 4 * 2;
}

/// A thread's rows within its warp's.
constexpr int thread_rows = 2 * stack;

inline u32 row_in_warp(int place) {
    return 8 * place + threadIdx.x % 32 / 4;
}

/// Combines the values of the four threads that share a row.
template <class Combine>
f32 combine_row(f32 value, Combine combine) {
    value = combine(value, __shfl_xor_sync(~0U, value, 1));
    return combine(value, __shfl_xor_sync(~0U, value, 2));
}

inline f32 sum_row(f32 value) {
    return combine_row(value, [](f32 a, f32 b) { return a + b; });
}

/// Stores a thread's share of a row in 16 bits. Neighbours swap words, so that they write whole sectors.
template <int Size>
void store_row(Element* row, const f32 (&sums)[Size / 8][4], int half, bool is_inside) {
    const auto word = [&](int group) { return pair_of<Element>(sums[group][2 * half], sums[group][2 * half + 1]); };
    u32* words = reinterpret_cast<u32*>(row);
    const u32 is_odd = threadIdx.x % 2;
#pragma unroll
    for (int group = 0; group + 1 < Size / 8; group += 2) {
        const u32 first = word(group), second = word(group + 1);
        const u32 other = __shfl_xor_sync(~0U, is_odd ? first : second, 1);
        if (is_inside)
            store<2>(words + 4 * (group + is_odd) + (threadIdx.x & 2),
                     {is_odd ? other : first, is_odd ? second : other});
    }
    if (Size % 16 != 0 && is_inside) words[Size / 2 - 4 + threadIdx.x % 4] = word(Size / 8 - 1);
}

template <int Size>
void store_row(f32* row, const f32 (&sums)[Size / 8][4], int half, bool is_inside) {
#pragma unroll
    for (int group = 0; group < Size / 8 && is_inside; ++group)
        store<2>(row + own_column(8 * group), {sums[group][2 * half], sums[group][2 * half + 1]});
}

/// Stores the warp's rows, of which the first is `first`, as far as `end`.
template <class T, int Size>
void store_rows(T* head, u64 stride, const Sums<Size>& sums, u32 first, u32 end) {
#pragma unroll
    for (int place = 0; place < thread_rows; ++place) {
        const u32 row = first + row_in_warp(place);
        store_row<Size>(head + row * stride, sums.of[place / 2], place % 2, row < end);
    }
}

/// A block's place in the grid, taken apart.
struct BlockPlace {
    u32 split;
    u32 tile;
    /// As `Head` counts them.
    u32 head;

    explicit BlockPlace(const Attention& problem) : head(blockIdx.x) {
        split = take_remainder(head, problem.splits);
        const u32 member = is_causal ? take_remainder(head, problem.grouped_heads) : 0;
        tile = take_remainder(head, problem.tiles);
        if (is_causal) head = head * u32(problem.grouped_heads.value) + member;
        const u32 sequence = mask_is_packed ? take_remainder(head, problem.sharing_sequences) : 0;
        head += sequence * u32(problem.heads.value);
    }
};

/// A block's share of the work. A causal mask gives late queries and early keys the most, and those start first.
struct Share : Head {
    u32 split;
    u32 first_row;
    u32 team_row;
    u32 warp_row;

    Share(const Attention& problem, bool has_keys) : Share(problem, has_keys, BlockPlace(problem)) {}

    Share(const Attention& problem, bool has_keys, const BlockPlace& place)
        : Head(problem, place.head), split(place.split) {
        first_row = (has_keys ? place.tile : u32(problem.tiles.value) - 1 - place.tile) * block_rows;
        const u32 offset = __shfl_sync(~0U, threadIdx.x / 32, 0) * warp_rows;  // shows the compiler that it is uniform
        team_row = first_row + offset / team_rows * team_rows;
        warp_row = first_row + offset;
    }

    u32 team_offset() const { return team_row - first_row; }
    u32 row(int place) const { return warp_row + row_in_warp(place); }
};

/// The buffers that both passes start with.
struct HeadBuffers {
    const Element* operands[head_operands];
    const Mask* mask;
    const u8* tile_kinds;
    const MaskTile* tiles;
    /// Dropout's bits.
    const u32* kept;
};

#if ON_HOPPER
#include "hopper_heads.cuh"
#else
#include "warp_heads.cuh"
#endif
