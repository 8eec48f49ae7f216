// What the attention kernels share. A block keeps its own rows of one head in shared memory, and streams the other
// side's past them, `step` at a time through a ring of `stages`. Each of its `block_warps` has `stack` tiles of 16
// rows. The warps of a team multiply together: four on Hopper, as hopper_heads.cuh says, and else one, as
// warp_heads.cuh does. Needs `Element`, the sizes `key_size` and `value_size` of a head, and the flags `has_dropout`
// and `mask_has_pairs`, for a mask of which two keys can be read at once.
#pragma once

#include "arithmetic.cuh"
#include "head_masks.cuh"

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
struct Share : Head {
    u32 split;
    u32 first_row;
    u32 team_row;
    u32 warp_row;

    Share(const Attention& problem, bool has_keys) : Head(problem, blockIdx.x / problem.splits / problem.tiles) {
        u32 rest = blockIdx.x;
        split = take_remainder(rest, problem.splits);
        const u32 tile = take_remainder(rest, problem.tiles);
        first_row = (has_keys ? tile : u32(problem.tiles.value) - 1 - tile) * block_rows;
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
    /// Dropout's bits, by the block's own rows.
    const u32* kept;
};

/// A bit for each of a thread's sums.
template <int Columns>
struct SumBits {
    u32 of[thread_rows][Columns / 32];

    void set(int row, int word, u32 all_columns) { of[row][word] = all_columns >> own_column(0); }
    bool at(int row, int column) const { return (of[row][column / 32] & 1U << column % 32) != 0; }
};

/// The masks of a team's rows, which are keys if `HasKeys`, against `Columns` streamed rows at a time.
template <bool HasKeys, int Columns>
class Masks {
public:
    Masks(const HeadBuffers& buffers, const Attention& problem, const Share& share)
        : problem_(problem),
          share_(share),
          mask_(share.of(buffers.mask, problem.mask)),
          kept_(buffers.kept + share.number * words_of_head(problem.kept)),
          visible_rows_(count_visible(share.team_row, team_rows)) {}

    /// Whether the block has nothing to do. It is the same for all its threads.
    bool hide_block() const { return count_visible(share_.first_row, block_rows) == 0; }

    bool hide_team() const { return visible_rows_ == 0; }

    /// Moves to the streamed rows from `first` on, and returns whether any of the team's scores with them count.
    bool enter(u32 first) {
        first_ = first;
        if (is_causal && (HasKeys ? first + Columns <= share_.team_row : first >= share_.team_row + team_rows))
            return false;
        u32 any = 0;
#pragma unroll
        for (int word = 0; word < words; ++word) {
            const u32 at = first + 32 * word;
            any |= columns_[word] = HasKeys ? bits_below(at, problem_.queries) : visible_keys(mask_, problem_, at);
        }
        return any != 0;
    }

    /// Which of the scores dropout keeps.
    SumBits<Columns> kept() const {
        const u32 rows = HasKeys ? problem_.kept.keys : problem_.kept.queries;
        SumBits<Columns> bits;
#pragma unroll
        for (int at = 0; at < thread_rows * words; ++at) {
            const int row = at % thread_rows, word = at / thread_rows;
            bits.set(row, word,
                     has_dropout ? kept_[u64(first_ / 32 + word) * rows + min(share_.row(row), rows - 1)] : 0);
        }
        return bits;
    }

    /// What a mask that is no mere padding adds to the scores, with -inf for hidden ones.
    Sums<Columns> biases() const {
        Sums<Columns> biases;
        if constexpr (!reads_each_score) return biases;
        const SumBits<Columns> bits = allowed();
        const u32 key_stride = mask_has_pairs ? 1 : u32(problem_.mask_key_stride);
        const u64 query_stride = mask_has_rows ? problem_.mask.row : 0;
        const u64 row_stride = HasKeys ? key_stride : query_stride, column_stride = HasKeys ? query_stride : key_stride;
        const Mask* corner = mask_ + (first_ + own_column(0)) * column_stride;
        constexpr int width = mask_has_pairs && !HasKeys ? 2 : 1;
        Pack<Mask, width> values;
        biases.for_each([&](f32& bias, int row, int column) {
            if (column % width == 0) {
                values = {};
                if (bits.at(row, column))
                    values = load<width>(corner + share_.row(row) * row_stride + column * column_stride);
            }
            const Mask value = values[column % width];
            bias = !bits.at(row, column) ? -infinity() : adds_mask ? value : value ? 0 : -infinity();
        });
        return biases;
    }

    /// Turns each product into `finish(score, row, column)` of its score in `score_unit`, which is -inf if hidden.
    template <class Finish>
    void apply(Sums<Columns>& scores, Sums<Columns>& biases, Finish finish) const {
        const f32 factor = problem_.scale * score_unit;
        if constexpr (reads_each_score) {
            scores.for_each([&](f32& score, int row, int column) {
                const f32 bias = biases.at(row, column);
                score = finish(bias == -infinity() ? bias : score * factor + bias, row, column);
            });
        } else if (is_all_visible()) {
            scores.for_each([&](f32& score, int row, int column) { score = finish(score * factor, row, column); });
        } else {
            const SumBits<Columns> bits = allowed();
            scores.for_each([&](f32& score, int row, int column) {
                score = finish(bits.at(row, column) ? score * factor : -infinity(), row, column);
            });
        }
    }

private:
    static constexpr int words = Columns / 32;
    static constexpr bool reads_each_score = has_mask && !hides_keys;

    u32 visible_rows(u32 first) const {
        return HasKeys ? visible_keys(mask_, problem_, first) : bits_below(first, problem_.queries);
    }

    u32 count_visible(u32 first, int count) const {
        u32 total = 0;
#pragma unroll
        for (int at = 0; at < count; at += 32) total += __popc(visible_rows(first + at) & bits_below(at, count));
        return total;
    }

    /// Queries beyond the last need no hiding as rows, since their results are not stored.
    bool is_all_visible() const {
        u32 all = ~0U;
#pragma unroll
        for (const u32 word : columns_) all &= word;
        const bool meets_diagonal =
            HasKeys ? share_.team_row + team_rows > first_ + 1 : first_ + Columns > share_.team_row + 1;
        return all == ~0U && (!HasKeys || visible_rows_ == team_rows) && !(is_causal && meets_diagonal);
    }

    SumBits<Columns> allowed() const {
        const u32 own_rows = visible_rows(share_.warp_row);
        SumBits<Columns> bits;
#pragma unroll
        for (int at = 0; at < thread_rows * words; ++at) {
            const int row = at % thread_rows, word = at / thread_rows;
            const u32 first = first_ + 32 * word, own = share_.row(row);
            const u32 in_order = !is_causal ? ~0U : HasKeys ? ~bits_below(first, own) : bits_below(first, own + 1);
            bits.set(row, word, own_rows >> row_in_warp(row) & 1 ? columns_[word] & in_order : 0);
        }
        return bits;
    }

    const Attention& problem_;
    const Share& share_;
    const Mask* mask_;
    const u32* kept_;
    u32 visible_rows_;
    u32 first_;
    /// The streamed rows that exist and are no padding.
    u32 columns_[words];
};

#if ON_HOPPER
#include "hopper_heads.cuh"
#else
#include "warp_heads.cuh"
#endif
