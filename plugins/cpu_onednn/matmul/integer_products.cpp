// Bound by the instructions that multiply neighbours and add them, for which a 32-bit *word* holds several steps of
// depth: two as i16, or four as bytes. Bytes are a quarter faster, but their sums saturate unless the right matrix is
// within 64 of its zero points, as quantisers' reduced range makes it. With VNNI it is enough that the zero points are
// in the middle of the range. Registers hold six rows of two vectors of sums, and a *panel* of that width stays in L1
// while all rows pass it.
#include "integer_products.hpp"

#include <algorithm>
#include <cstring>

#include "simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "matmul/integer_products.cpp"
#include <hwy/foreach_target.h>

#include "tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::onednn::HWY_NAMESPACE {
namespace {

using Tag = WordTerms<2>::Tag;
using Sums = WordTerms<2>::Sum;
using Vector = hn::Vec<Tag>;
constexpr std::int64_t lanes = hn::MaxLanes(Tag());
constexpr std::int64_t width = 2 * lanes;
constexpr int tile_rows = 6;
constexpr std::int64_t most_fetches = 24;
constexpr std::int64_t row_bytes = 2 * IntegerBlock::most_depth, group = IntegerBlock::columns_at_once;

/// Flipping the sign bits of an element and of its zero point makes both unsigned, and keeps their difference.
HWY_INLINE std::uint8_t flip_of(const ByteLines& lines) {
    return lines.is_signed ? 0x80 : 0;
}

/// As i16 less their zero points, or else as unsigned bytes, whose zero points are made up for later.
template <class T>
void pack_rows(const ByteLines a, std::int64_t rows, std::int64_t depth, std::byte* scratch) {
    const std::uint8_t flip = flip_of(a);
    for (std::int64_t row = 0; row < rows; ++row) {
        const std::uint8_t* from = a.elements + row * a.steps.row;
        auto* to = reinterpret_cast<T*>(scratch + row * row_bytes);
        const int zero = sizeof(T) == 1 ? 0 : a.zeros[row * a.zero_step] ^ flip;
        if (a.steps.column == 1) {
#pragma omp simd
            for (std::int64_t at = 0; at < depth; ++at) to[at] = static_cast<T>((from[at] ^ flip) - zero);
        } else {
            for (std::int64_t at = 0; at < depth; ++at)
                to[at] = static_cast<T>((from[at * a.steps.column] ^ flip) - zero);
        }
    }
}

/// A `group` of the right matrix's columns. Beyond its columns and its depth it equals its zero points.
class Group {
public:
    Group(const ByteLines& b, std::int64_t columns, std::int64_t depth) : b_(b), columns_(columns), depth_(depth) {
        for (std::int64_t column = 0; column < columns; ++column) zeros_[column] = b.zeros[column * b.zero_step];
    }

    void pack_pairs(std::int32_t* panels) {
        const Tag d;
        const hn::Rebind<std::uint8_t, Tag> bytes;
        const std::int64_t words = (depth_ + 1) / 2;
        const Vector flips = hn::Set(d, flip_of(b_));
        const auto widened = [&](const std::uint8_t* from)
                                 HWY_ATTR { return hn::PromoteTo(d, hn::LoadU(bytes, from)) ^ flips; };
        for (std::int64_t word = 0; word < words; ++word) {
            const std::uint8_t *first = row(2 * word), *second = row(2 * word + 1);
#pragma GCC unroll 8
            for (std::int64_t column = 0; column < group; column += lanes) {
                const Vector zero = widened(zeros_ + column);
                const Vector low = widened(first + column) - zero, high = widened(second + column) - zero;
                hn::Store((low & hn::Set(d, 0xffff)) | hn::ShiftLeft<16>(high), d,
                          panels + (column / width * words + word) * width + column % width);
            }
        }
    }

    /// Also gives each column's sum. It returns false if the elements are too large for it.
    bool pack_bytes([[maybe_unused]] std::int32_t* panels, [[maybe_unused]] Sums* totals) {
#if HWY_TARGET <= HWY_AVX2
        const hn::CappedTag<std::uint8_t, width> d;
        const hn::RebindToSigned<decltype(d)> with_sign;
        const std::int64_t words = (depth_ + 3) / 4;
        const auto flips = hn::Set(d, flip_of(b_) ^ 0x80);
        const auto load = [&](const std::uint8_t* from)
                              HWY_ATTR { return hn::BitCast(with_sign, hn::LoadU(d, from) ^ flips); };
        for (std::int64_t word = 0; word < words; ++word) {
            const std::uint8_t* rows[] = {row(4 * word), row(4 * word + 1), row(4 * word + 2), row(4 * word + 3)};
#pragma GCC unroll 4
            for (std::int64_t column = 0; column < group; column += width) {
                const auto zero = load(zeros_ + column);
                const auto centred = [&](int at) HWY_ATTR {
                    return hn::BitCast(d, hn::SaturatedSub(load(rows[at] + column), zero));
                };
                hn::StoreInterleaved4(centred(0), centred(1), centred(2), centred(3), d,
                                      reinterpret_cast<std::uint8_t*>(panels + column * words + word * width));
            }
        }
        const auto is_centred = [&](std::uint8_t zero) { return (zero ^ flip_of(b_)) == 0x80; };
        return sum_columns(panels, words, totals) || (has_vnni() && std::all_of(zeros_, zeros_ + columns_, is_centred));
#else
        return false;
#endif
    }

private:
#if HWY_TARGET <= HWY_AVX2
    static bool sum_columns(const std::int32_t* panels, std::int64_t words, Sums* totals) {
        const hn::Repartition<std::uint8_t, Tag> bytes;
        const auto shift = hn::Set(bytes, 64), most = hn::Set(bytes, 128);
        auto largest = hn::Zero(bytes);
        for (std::int64_t column = 0; column < group; column += lanes) {
            const std::int32_t* from = panels + column / width * words * width + column % width;
            Sums total{};
            for (std::int64_t word = 0; word < words; ++word) {
                const Vector four = hn::Load(Tag(), from + word * width);
                largest = hn::Max(largest, hn::BitCast(bytes, four) + shift);
                total = WordTerms<4>::add(hn::Set(Tag(), 0x01010101), four, total);
            }
            totals[column / lanes] = total;
        }
        return hn::AllTrue(bytes, hn::Max(largest, most) == most);
    }
#endif

    /// It lasts until the row four further on is asked for.
    HWY_INLINE const std::uint8_t* row(std::int64_t at) {
        if (at >= depth_) return zeros_;
        const std::uint8_t* from = b_.elements + at * b_.steps.column;
        if (b_.steps.row == 1 && columns_ == group) return from;
        for (std::int64_t column = 0; column < columns_; ++column)
            staged_[at % 4][column] = from[column * b_.steps.row];
        return staged_[at % 4];
    }

    const ByteLines b_;
    const std::int64_t columns_;
    const std::int64_t depth_;
    std::uint8_t zeros_[group] = {};
    std::uint8_t staged_[4][group] = {};
};

struct TileOperands {
    const std::byte* a;
    const std::int32_t* panel;
    std::int64_t words;
    /// For bytes: the rows with their zero points, and the sums of the panel's columns.
    ByteLines lines;
    const Sums* totals;
    std::int32_t* c;
    std::int64_t c_step;
    std::int64_t columns;
    bool accumulates;
};

HWY_NOINLINE void store_sums(const TileOperands& shared, Sums* sums, int rows) {
    const TileOperands tile = shared;  // a copy that no store can alias
    for (int row = 0; row < rows; ++row, sums += 2) {
        const std::uint32_t zero = tile.lines.zeros[row * tile.lines.zero_step] ^ flip_of(tile.lines);
        std::int32_t* to = tile.c + row * tile.c_step;
        for (int half = 0; half < 2; ++half) {
            if (tile.totals != nullptr) sums[half] -= tile.totals[half] * zero;
            if (tile.columns < width) continue;
            Sums result{};
            if (tile.accumulates) std::memcpy(&result, to + half * lanes, sizeof result);
            result += sums[half];
            std::memcpy(to + half * lanes, &result, sizeof result);
        }
        for (std::int64_t at = 0; tile.columns < width && at < tile.columns; ++at)
            to[at] = static_cast<std::int32_t>(sums[at / lanes][at % lanes] + (tile.accumulates ? to[at] : 0));
    }
}

template <int steps, bool uses_vnni, int rows>
HWY_NOINLINE HWY_FLATTEN void multiply_tile(const TileOperands& tile) {
    Tile<rows, 2, WordTerms<steps, uses_vnni>> sums;
    const std::byte* a = tile.a;
    const std::int32_t *panel = tile.panel, *const end = panel + tile.words * width;
    do {
        sums.add(
            [&](int row) {
                // AVX2 has no register left to hold the panel's words.
                if (steps == 4 && HWY_TARGET == HWY_AVX2) asm volatile("" : "+r"(panel));
                return *reinterpret_cast<const std::int32_t*>(a + row * row_bytes);
            },
            [&](int vector) { return panel + vector * lanes; });
        a += sizeof(std::int32_t);
    } while ((panel += width) != end);

    Sums done[2 * rows];
    sums.for_each([&](int row, int vector, Sums& sum) HWY_ATTR { done[2 * row + vector] = sum; });
    store_sums(tile, done, rows);
}

/// The group from column `first` on, whose panels are ready.
template <int steps, bool uses_vnni>
void multiply_group(const IntegerBlock& block, std::int64_t first, const IntegerBlock::Scratch& scratch,
                    const Sums* totals) {
    static constexpr void (*tiles[])(const TileOperands&) = {
        multiply_tile<steps, uses_vnni, 1>, multiply_tile<steps, uses_vnni, 2>, multiply_tile<steps, uses_vnni, 3>,
        multiply_tile<steps, uses_vnni, 4>, multiply_tile<steps, uses_vnni, 5>, multiply_tile<steps, uses_vnni, 6>};
    const std::int64_t words = (block.depth + steps - 1) / steps, columns = std::min(group, block.columns - first);
    // The next group lies in too many rows for the processor to follow, so each tile asks for some of them.
    const std::int64_t calls = group / width * ((block.rows + tile_rows - 1) / tile_rows);
    const std::int64_t fetches = std::min((block.depth + calls - 1) / calls, most_fetches);
    std::int64_t fetched = first + 2 * group <= block.columns ? 0 : block.depth;
    for (std::int64_t column = 0; column < columns; column += width) {
        for (std::int64_t row = 0; row < block.rows; row += tile_rows) {
            for (const std::int64_t stop = std::min(fetched + fetches, block.depth); fetched < stop; ++fetched)
                __builtin_prefetch(block.b.from(first + 2 * group - 1, fetched).elements, 0, 2);
            tiles[std::min<std::int64_t>(tile_rows, block.rows - row) - 1](
                {scratch.a + row * row_bytes, scratch.b + column * words, words, block.a.from(row, 0),
                 steps == 4 ? totals + column / lanes : nullptr, block.c + row * block.c_step + first + column,
                 block.c_step, std::min(width, columns - column), block.accumulates});
        }
    }
}

/// In bytes, for as long as the groups allow it.
template <bool uses_vnni>
void multiply_groups(const IntegerBlock& block, IntegerBlock::Scratch& scratch) {
    const auto group_at = [&](std::int64_t first) {
        return Group(block.b.from(first, 0), std::min(group, block.columns - first), block.depth);
    };
    Sums totals[group / lanes];
    std::int64_t first = 0;
    for (; first < block.columns && group_at(first).pack_bytes(scratch.b, totals); first += group) {
        if (first == 0) pack_rows<std::uint8_t>(block.a, block.rows, block.depth, scratch.a);
        multiply_group<4, uses_vnni>(block, first, scratch, totals);
    }
    if (first < block.columns) pack_rows<std::int16_t>(block.a, block.rows, block.depth, scratch.a);
    for (; first < block.columns; first += group) {
        group_at(first).pack_pairs(scratch.b);
        multiply_group<2, uses_vnni>(block, first, scratch, nullptr);
    }
}

void multiply_block(const IntegerBlock& block, IntegerBlock::Scratch& scratch) {
    if (has_vnni()) return multiply_groups<may_have_vnni>(block, scratch);
    multiply_groups<false>(block, scratch);
}

}  // namespace
}  // namespace tenon::onednn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::onednn {

HWY_EXPORT(multiply_block);

void multiply_integers(const IntegerBlock& block, IntegerBlock::Scratch& scratch) {
    HWY_DYNAMIC_DISPATCH(multiply_block)(block, scratch);
}

}  // namespace tenon::onednn
#endif
