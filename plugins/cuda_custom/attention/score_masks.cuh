// How masks and dropout reach the scores that a thread of the attention kernels holds.
#pragma once

#include "mask_readers.cuh"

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
          kept_(buffers.kept + (share.number + (HasKeys ? problem.head_count : 0)) * words_of_head(problem.kept)),
          visible_rows_(count_visible(share.team_row, team_rows)),
          reader_(buffers, problem, share) {}

    /// Whether the block has nothing to do. It is the same for all its threads.
    bool hide_block() const { return count_visible(share_.first_row, block_rows) == 0; }

    bool hide_team() const { return visible_rows_ == 0; }

    /// Gets ready for the streamed rows from `first` on. Each step calls it for the next.
    void prepare(u32 first) {
        if constexpr (reads_each_score) reader_.move_to(first);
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
        if constexpr (adds_mask) reader_.scale_and_add(scores, problem_.scale);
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

    bool find_visible() {
        if (is_causal && (HasKeys ? first_ + Columns <= share_.team_row : first_ >= share_.team_row + team_rows))
            return false;
        if (reader_.hides_all()) return false;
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
        return all == ~0U && (!HasKeys || visible_rows_ == team_rows) && !(is_causal && meets_diagonal) &&
               !reader_.has_bits();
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
            if (reader_.has_bits()) bits.of[row][word] &= reader_.bits(row, word);
        }
        return bits;
    }

    const Attention& problem_;
    const Share& share_;
    const Mask* mask_;
    const u32* kept_;
    u32 visible_rows_;
    MaskReader<HasKeys, Columns> reader_;
    u32 first_;
    /// The streamed rows that exist and are no padding.
    u32 columns_[words];
};
