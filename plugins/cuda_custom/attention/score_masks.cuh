// How masks and dropout reach the scores that a thread of the attention kernels holds.
#pragma once

#include "head_tiles.cuh"

/// A bit for each of a thread's sums.
template <int Columns>
struct SumBits {
    u32 of[thread_rows][Columns / 32];

    void set(int row, int word, u32 all_columns) { of[row][word] = all_columns >> own_column(0); }
    bool at(int row, int column) const { return (of[row][column / 32] & 1U << column % 32) != 0; }
};

/// A team's way along a packed mask, `Columns` at a time. Each step's part is asked for during the step before.
template <int Columns>
class TileReader {
public:
    /// The team reads as far as `end`.
    TileReader(const HeadBuffers& buffers, const Attention& problem, const Share& share, u32 end)
        : buffers_(buffers), strides_(problem.mask_tiles), share_(share), end_(end) {}

    /// Starts to read the step from `first` on, which is no earlier than the last.
    void move_to(u32 first) {
        static_assert(Columns <= mask_tile_side);
        first_ = first;
        const u32 tile = first / mask_tile_side;
        if (tile / 32 != window_) {
            window_ = tile / 32;
            const u32 own = 32 * window_ + threadIdx.x % 32;
            kinds_ = own * mask_tile_side < end_ ? buffers_.tile_kinds[number_of(own)] : 0;
        }
        kind_ = __shfl_sync(~0U, kinds_, tile % 32);
        values_ = {};
        if (needs_values(kind_)) read(values_, buffers_.tiles[number_of(tile)], false);
    }

    bool hides_all() const { return (kind_ & shows_some) == 0; }
    bool has_bits() const { return !adds_mask && needs_values(kind_); }

    /// As `SumBits` has them.
    u32 bits(int row, int word) const {
        return values_.of[row / 2][0][0] >> bit_in_tile(row % 2, column_in_tile() + 32 * word);
    }

    void scale_and_add(Sums<Columns>& products, f32 scale) const {
        const auto add = [&](const Values& lower) {
            products.for_each([&](f32& product, int row, int column) {
                const auto word = [&](const Values& halves) {
                    return halves.of[row / 2][column / 16][column / 8 % 2 * 2 + row % 2];
                };
                const u32 bias = __byte_perm(word(lower), word(values_), column % 2 == 0 ? 0x5410 : 0x7632);
                product = product * scale + __uint_as_float(bias);
            });
        };
        Values lower{};
        if ((kind_ & has_lower_halves) == 0) return add(lower);
        read(lower, buffers_.tiles[number_of(first_ / mask_tile_side)], true);
        add(lower);
    }

private:
    /// A thread's share of a step. Bits take only the first word.
    struct Values {
        Pack<u32, 4> of[stack][Columns / 16];
    };

    u32 number_of(u32 tile) const {
        return share_.sequence * strides_.sequence + share_.head * strides_.head +
               share_.team_row / mask_tile_side * strides_.row + tile * strides_.column;
    }

    u32 place_in_tile(int stacked) const {
        return (share_.warp_row % mask_tile_side / 16 + stacked) * 32 + threadIdx.x % 32;
    }

    u32 column_in_tile() const { return Columns < mask_tile_side ? first_ % mask_tile_side : 0; }

    void read(Values& values, const BiasTile& tile, bool is_lower) const {
#pragma unroll
        for (int at = 0; at < stack * Columns / 16; ++at) {
            values.of[at % stack][at / stack] =
                (is_lower ? tile.lower : tile.upper)[column_in_tile() / 16 + at / stack][place_in_tile(at % stack)];
        }
    }

    void read(Values& values, const BitTile& tile, bool /*is_lower*/) const {
#pragma unroll
        for (int at = 0; at < stack; ++at) values.of[at][0][0] = tile.words[place_in_tile(at)];
    }

    const HeadBuffers& buffers_;
    const TileStrides& strides_;
    const Share& share_;
    u32 end_;
    /// Each lane has the kind of one tile of a window of 32.
    u32 window_ = ~0U;
    u32 kinds_;
    u32 first_;
    u32 kind_;
    Values values_;
};

/// The masks of a team's rows, which are keys if `HasKeys`, against `Columns` streamed rows at a time.
template <bool HasKeys, int Columns>
class Masks {
public:
    Masks(const HeadBuffers& buffers, const Attention& problem, const Share& share)
        : problem_(problem),
          share_(share),
          mask_(share.of(buffers.mask, problem.mask)),
          kept_(buffers.kept + (share.number + (HasKeys ? problem.head_count : 0)) * words_of_head(problem.kept)),
          visible_rows_(count_visible(share.team_row, team_rows)),
          tiles_(buffers, problem, share,
                 hide_team() ? 0
                 : HasKeys   ? problem.queries
                             : problem.keys) {}

    /// Whether the block has nothing to do. It is the same for all its threads.
    bool hide_block() const { return count_visible(share_.first_row, block_rows) == 0; }

    bool hide_team() const { return visible_rows_ == 0; }

    /// Gets ready for the streamed rows from `first` on. Each step calls it for the next.
    void prepare(u32 first) {
        if constexpr (reads_tiles) tiles_.move_to(first);
    }

    /// Moves to the prepared rows, and returns whether any of the team's scores with them count.
    bool enter(u32 first) {
        first_ = first;
        if (find_visible()) return true;
        prepare(first + Columns);
        return false;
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

    /// Turns each product into `finish(score, row, column)` of its score in `score_unit`, which is -inf if hidden.
    template <class Finish>
    void apply(Sums<Columns>& scores, Finish finish) {
        if constexpr (adds_mask) tiles_.scale_and_add(scores, problem_.scale);
        const f32 factor = adds_mask ? 1 : problem_.scale * score_unit;
        if (is_all_visible()) {
            scores.for_each([&](f32& score, int row, int column) { score = finish(score * factor, row, column); });
        } else {
            const SumBits<Columns> bits = allowed();
            scores.for_each([&](f32& score, int row, int column) {
                score = finish(bits.at(row, column) ? score * factor : -infinity(), row, column);
            });
        }
        prepare(first_ + Columns);
    }

private:
    static constexpr int words = Columns / 32;

    bool has_bits() const { return reads_tiles && tiles_.has_bits(); }

    bool find_visible() {
        if (is_causal && (HasKeys ? first_ + Columns <= share_.team_row : first_ >= share_.team_row + team_rows))
            return false;
        if (reads_tiles && tiles_.hides_all()) return false;
        u32 any = 0;
#pragma unroll
        for (int word = 0; word < words; ++word) {
            const u32 at = first_ + 32 * word;
            any |= columns_[word] = HasKeys ? bits_below(at, problem_.queries) : visible_keys(mask_, problem_, at);
        }
        return any != 0;
    }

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
        return all == ~0U && (!HasKeys || visible_rows_ == team_rows) && !(is_causal && meets_diagonal) && !has_bits();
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
            if (has_bits()) bits.of[row][word] &= tiles_.bits(row, word);
        }
        return bits;
    }

    const Attention& problem_;
    const Share& share_;
    const Mask* mask_;
    const u32* kept_;
    u32 visible_rows_;
    TileReader<Columns> tiles_;
    u32 first_;
    /// The streamed rows that exist and are no padding.
    u32 columns_[words];
};
