// What the attention kernels share. A block keeps its own rows of one head in shared memory, and streams the other
// side's past them. Each warp has `stack` tiles of 16 rows. Needs `Element`, `Mask`, `stack`, the sizes `key_size` and
// `value_size` of a head, and the flags `is_causal`, `has_mask`, `mask_has_rows` and `has_dropout`.
#pragma once

#include "arithmetic.cuh"
#include "attention_parameters.hpp"
#include "fragments.cuh"
#include "nest.cuh"
#include "tensor_cores.cuh"

constexpr int warp_rows = 16 * stack;
constexpr int block_rows = attention_warps * warp_rows;
constexpr bool adds_mask = has_mask && is_same<Mask, f32>;
/// A mask of padding, whose tiles are mostly all visible or all hidden.
constexpr bool hides_keys = has_mask && !adds_mask && !mask_has_rows;
constexpr f32 log2_e = 1.442695041F;

/// Scores are kept in powers of two, unless a mask is added, which could overflow in those.
constexpr f32 score_unit = adds_mask ? 1 : log2_e;

inline f32 power_of(f32 score) {
    return quick_exp2(adds_mask ? score * log2_e : score);
}

/// A warp's sums, in tiles of 16 rows and 8 columns as `multiply_halves` has them.
template <int Columns>
struct Sums {
    f32 of[stack][Columns / 8][4] = {};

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

/// Rows of `Size` elements in shared memory, filled up with zeros to a multiple of 16.
template <int Count, int Size>
struct alignas(16) Rows {
    static constexpr int depth = (Size + 15) / 16 * 16;
    Element of[Count][depth + head_padding];

    /// Starts to copy the rows from `first` on, with zeros from `end` on.
    void start_loading(const Element* head, u64 stride, u32 first, u32 end) {
        constexpr int packs = depth / 8;
#pragma unroll
        for (int round = 0; round < Count * packs; round += attention_threads) {
            const u32 row = (round + threadIdx.x) / packs, column = (round + threadIdx.x) % packs * 8;
            const bool is_inside = first + row < end && column < Size;
            if (Count * packs % attention_threads == 0 || row < Count)
                start_copy(&of[row][column], is_inside ? head + (first + row) * stride + column : head, is_inside);
        }
    }
};

/// The products of the warp's rows of `own` with `Columns` rows of `other`, from `first` on.
template <int Columns, int Count, int Size>
Sums<Columns> products(const Rows<block_rows, Size>& own, const Rows<Count, Size>& other, int first) {
    const u32 lane = threadIdx.x % 32;
    Sums<Columns> sums;
#pragma unroll
    for (int depth = 0; depth < Rows<Count, Size>::depth; depth += 16) {
        u32 left[stack][4];
#pragma unroll
        for (int tile = 0; tile < stack; ++tile) {
            const u32 row = threadIdx.x / 32 * warp_rows + 16 * tile + lane % 16;
            load_matrices<false>(left[tile], &own.of[row][depth + lane / 16 * 8]);
        }
#pragma unroll
        for (int group = 0; group < Columns / 8; group += 2) {
            u32 right[4];
            load_matrices<false>(right, &other.of[first + 8 * group + lane / 16 * 8 + lane % 8][depth + (lane & 8)]);
#pragma unroll
            for (int tile = 0; tile < stack; ++tile) {
                multiply_halves<Element>(sums.of[tile][group], left[tile], {right[0], right[1]});
                multiply_halves<Element>(sums.of[tile][group + 1], left[tile], {right[2], right[3]});
            }
        }
    }
    return sums;
}

/// Adds the rows of `other` from `first` on to `sums`, each with its column of `weights` rounded to 16 bits.
template <int Columns, int Count, int Size>
void add_weighted(Sums<Size>& sums, const Sums<Columns>& weights, const Rows<Count, Size>& other, int first) {
    const u32 lane = threadIdx.x % 32;
#pragma unroll
    for (int row = 0; row < Columns; row += 16) {
        u32 left[stack][4];
#pragma unroll
        for (int at = 0; at < 4 * stack; ++at) {
            const f32* pair = &weights.of[at / 4][row / 8 + at % 4 / 2][at % 2 * 2];
            left[at / 4][at % 4] = pair_of<Element>(pair[0], pair[1]);
        }
#pragma unroll
        for (int group = 0; group < Size / 8; group += 2) {
            u32 right[4];
            load_matrices<true>(right, &other.of[first + row + lane % 16][8 * group + lane / 16 * 8]);
#pragma unroll
            for (int tile = 0; tile < stack; ++tile) {
                multiply_halves<Element>(sums.of[tile][group], left[tile], {right[0], right[1]});
                if (group + 1 < Size / 8)
                    multiply_halves<Element>(sums.of[tile][group + 1], left[tile], {right[2], right[3]});
            }
        }
    }
}

/// Stores the warp's rows, of which the first is `first`, as far as `end`.
template <class T, int Size>
void store_rows(T* head, u64 stride, const Sums<Size>& sums, u32 first, u32 end) {
#pragma unroll
    for (int place = 0; place < thread_rows; ++place) {
        const u32 row = first + row_in_warp(place);
        if (row >= end) continue;
#pragma unroll
        for (int group = 0; group < Size / 8; ++group) {
            const f32* pair = &sums.of[place / 2][group][place % 2 * 2];
            T* address = head + row * stride + 8 * group + threadIdx.x % 4 * 2;
            if constexpr (is_same<T, f32>) {
                store<2>(address, {pair[0], pair[1]});
            } else {
                *reinterpret_cast<u32*>(address) = pair_of<T>(pair[0], pair[1]);
            }
        }
    }
}

/// A block's share of the work. A causal mask gives late queries and early keys the most, and those start first.
struct Share {
    /// Counts the heads of all sequences.
    u32 number = blockIdx.x;
    u32 split;
    u32 sequence;
    u32 head;
    u32 first_row;
    u32 warp_row;

    Share(const Attention& problem, bool has_keys) {
        split = take_remainder(number, problem.splits);
        const u32 tile = take_remainder(number, problem.tiles);
        first_row = (has_keys ? tile : u32(problem.tiles.value) - 1 - tile) * block_rows;
        warp_row = first_row + threadIdx.x / 32 * warp_rows;
        sequence = number;
        head = take_remainder(sequence, problem.heads);
    }

    template <class T>
    T* head_of(T* operand, const HeadStrides& strides) const {
        return operand + sequence * strides.sequence + head * strides.head;
    }
};

/// The masks of one head. Places beyond its ends read those of the last query and key.
class Masks {
public:
    Masks(const Attention& problem, const Share& share, const Mask* mask, const u32* kept)
        : problem_(problem),
          mask_(share.head_of(mask, problem.mask)),
          kept_(kept + u64(share.number) * problem.queries * problem.kept_words) {}

    /// A product in `score_unit`, but for what `hides` does.
    f32 score(f32 product, u32 query, u32 key) const {
        const f32 scaled = product * (problem_.scale * score_unit);
        if constexpr (adds_mask) return scaled + at(query, key);
        return has_mask && !hides_keys && !at(query, key) ? -infinity() : scaled;
    }

    bool hides(u32 query, u32 key) const {
        return key >= problem_.keys || query >= problem_.queries || (is_causal && key > query) ||
               (hides_keys && !at(0, key));
    }

    /// How many of `count` keys `hides` leaves to a query that may see them all. A whole warp must ask.
    u32 visible_keys(u32 first, u32 count) const {
        if constexpr (!hides_keys) return min(problem_.keys - first, count);
        u32 visible = 0;
#pragma unroll
        for (u32 start = 0; start < count; start += 32) {
            const u32 place = start + threadIdx.x % 32, key = first + place;
            visible += __popc(__ballot_sync(~0U, at(0, key) && place < count && key < problem_.keys));
        }
        return visible;
    }

    /// Dropout's bits from `key` to the next multiple of 32.
    u32 kept(u32 query, u32 key) const {
        return has_dropout ? kept_[u64(min(query, problem_.queries - 1)) * problem_.kept_words + key / 32] >> key % 32
                           : ~0U;
    }

private:
    Mask at(u32 query, u32 key) const {
        const u64 row = mask_has_rows ? min(query, problem_.queries - 1) * problem_.mask.row : 0;
        return mask_[row + min(key, problem_.keys - 1) * u32(problem_.mask_key_stride)];
    }

    const Attention& problem_;
    const Mask* mask_;
    const u32* kept_;
};
