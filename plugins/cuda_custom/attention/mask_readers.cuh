// How the attention kernels read a mask that is no mere padding, `Columns` streamed rows at a time. Each step's part is
// asked for during the step before. The flag `mask_is_packed` chooses between two readers with the same members.
#pragma once

#include "head_tiles.cuh"

template <bool HasKeys>
u32 row_count(const Attention& problem) {
    return HasKeys ? problem.keys : problem.queries;
}

/// Of the tiles of mask_tiles.cuh.
template <bool HasKeys, int Columns>
class TileReader {
public:
    TileReader(const HeadBuffers& buffers, const Attention& problem, const Share& share)
        : buffers_(buffers),
          strides_(problem.mask_tiles),
          share_(share),
          end_(share.team_row >= row_count<HasKeys>(problem) ? 0 : row_count<!HasKeys>(problem)) {}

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
    /// The streamed rows for which the team has tiles.
    u32 end_;
    /// Each lane has the kind of one tile of a window of 32.
    u32 window_ = ~0U;
    u32 kinds_;
    u32 first_;
    u32 kind_;
    Values values_;
};

/// Of biases where they lie, for a mask with too few rows or columns to fill tiles.
template <bool HasKeys, int Columns>
class BiasReader {
public:
    BiasReader(const HeadBuffers& buffers, const Attention& problem, const Share& share)
        : problem_(problem), share_(share), mask_(share.of(buffers.mask, problem.mask)) {}

    void move_to(u32 first) {
        biases_.for_each([&](f32& bias, int row, int column) {
            const u32 own = min(share_.row(row), row_count<HasKeys>(problem_) - 1);
            const u32 streamed = min(first + own_column(column), row_count<!HasKeys>(problem_) - 1);
            const u32 query = HasKeys ? streamed : own, key = HasKeys ? own : streamed;
            bias = mask_[(mask_has_rows ? query * problem_.mask.row : 0) + key * u32(problem_.mask_key_stride)];
        });
    }

    bool hides_all() const { return false; }
    bool has_bits() const { return false; }
    u32 bits(int /*row*/, int /*word*/) const { return ~0U; }

    void scale_and_add(Sums<Columns>& products, f32 scale) {
        products.for_each(
            [&](f32& product, int row, int column) { product = product * scale + biases_.at(row, column); });
    }

private:
    const Attention& problem_;
    const Share& share_;
    const Mask* mask_;
    Sums<Columns> biases_;
};

template <bool HasKeys, int Columns>
using MaskReader = Choose<mask_is_packed, TileReader<HasKeys, Columns>, BiasReader<HasKeys, Columns>>;
