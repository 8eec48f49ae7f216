// Bound by the FMA units with a dozen rows or more, and below that by the memory that the weights come from. Registers
// hold six rows of sums, of four vectors each on AVX-512 and else of two. All tiles of rows read the same panel, so
// each prefetches its share of the next one, and memory is busy all the time.
#include "packed_products.hpp"

#include <algorithm>

#include "simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "packed/packed_products.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tenon::onednn::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::CappedTag<float, 16>;
using Vector = hn::Vec<Tag>;
constexpr std::int64_t lanes = hn::MaxLanes(Tag());
constexpr int most_vectors = lanes == 16 ? 4 : 2;
constexpr std::int64_t line_bytes = 64;
constexpr std::int64_t page_bytes = 4096;

/// Lines of memory that are asked for one step of depth after another.
struct Lookahead {
    std::uintptr_t address;
    std::uintptr_t step;
};

/// Unlike the instruction for a maximum, this keeps NaN.
HWY_INLINE Vector ended(Vector sum, const Ending& ending, std::int64_t column, std::int64_t offset) {
    const Tag d;
    if (ending.bias != nullptr) sum += hn::LoadU(d, ending.bias + column);
    if (ending.addend != nullptr) sum += hn::LoadU(d, ending.addend + offset);
    return ending.relu ? hn::IfThenZeroElse(sum < hn::Zero(d), sum) : sum;
}

/// For a last vector that reaches beyond the columns.
HWY_INLINE void store_part(const PackedProduct& product, Vector vector, std::int64_t column, std::int64_t offset) {
    const Tag d;
    const Ending& ending = product.ending;
#if !HWY_MEM_OPS_MIGHT_FAULT
    const auto is_inside = hn::FirstN(d, product.columns - column);
    if (product.accumulates) vector += hn::MaskedLoad(is_inside, d, product.c + offset);
    if (ending.bias != nullptr) vector += hn::MaskedLoad(is_inside, d, ending.bias + column);
    if (ending.addend != nullptr) vector += hn::MaskedLoad(is_inside, d, ending.addend + offset);
    hn::BlendedStore(ended(vector, {.relu = ending.relu}, 0, 0), is_inside, d, product.c + offset);
#else
    float sums[lanes];
    hn::StoreU(vector, d, sums);
    for (std::int64_t at = 0; at < product.columns - column; ++at) {
        float sum = sums[at];
        if (product.accumulates) sum += product.c[offset + at];
        if (ending.bias != nullptr) sum += ending.bias[column + at];
        if (ending.addend != nullptr) sum += ending.addend[offset + at];
        product.c[offset + at] = ending.relu && sum < 0 ? 0 : sum;
    }
#endif
}

template <int rows, int vectors>
HWY_INLINE void store_tile(const PackedProduct& product, std::int64_t first, const Vector (&sums)[rows][vectors]) {
    const Tag d;
    const Ending ending = product.ending;
    const bool accumulates = product.accumulates, is_whole = product.columns == vectors * lanes;
    float* const c = product.c;
    const std::int64_t c_step = product.c_step;
    Vector last[rows];
#pragma GCC unroll 6
    for (int row = 0; row < rows; ++row) {
        last[row] = sums[row][vectors - 1];
#pragma GCC unroll 4
        for (int at = 0; at < vectors; ++at) {
            const std::int64_t offset = (first + row) * c_step + at * lanes;
            if (at + 1 == vectors && !is_whole) continue;
            const Vector sum = accumulates ? sums[row][at] + hn::LoadU(d, c + offset) : sums[row][at];
            hn::StoreU(ended(sum, ending, at * lanes, offset), d, c + offset);
        }
    }
    constexpr std::int64_t column = (vectors - 1) * lanes;
    for (int row = 0; !is_whole && row < rows; ++row)
        store_part(product, last[row], column, (first + row) * c_step + column);
}

template <int rows, int vectors>
HWY_NOINLINE void multiply_tile(const PackedProduct& product, std::int64_t first, Lookahead ahead) {
    const Tag d;
    Vector sums[rows][vectors];
#pragma GCC unroll 24
    for (int at = 0; at < rows * vectors; ++at) sums[at / vectors][at % vectors] = hn::Zero(d);
    const float* panel = product.panel;
    for (const Stretch stretch : product.stretches) {
        const float* a[rows];
#pragma GCC unroll 6
        for (int row = 0; row < rows; ++row) a[row] = product.a + product.row_offsets[first + row] + stretch.offset;
        std::int64_t depth = 0;
        do {
            Vector weights[vectors];
#pragma GCC unroll 4
            for (int at = 0; at < vectors; ++at) weights[at] = hn::LoadU(d, panel + at * lanes);
            __builtin_prefetch(reinterpret_cast<const void*>(ahead.address), 0, 2);
            if (lanes * vectors > 32)
                __builtin_prefetch(reinterpret_cast<const void*>(ahead.address + line_bytes), 0, 2);
            ahead.address += ahead.step;
#pragma GCC unroll 6
            for (int row = 0; row < rows; ++row) {
                const Vector element = hn::Set(d, a[row][depth]);
#pragma GCC unroll 4
                for (int at = 0; at < vectors; ++at) sums[row][at] = hn::MulAdd(element, weights[at], sums[row][at]);
            }
            panel += vectors * lanes;
        } while (++depth < stretch.length);
    }
    store_tile<rows, vectors>(product, first, sums);
}

/// One row has too few sums to hide a multiply-add's latency, so successive steps of depth add to different ones.
template <int vectors>
HWY_NOINLINE void multiply_row(const PackedProduct& product) {
    constexpr int ways = vectors > 2 ? 2 : 4;
    const Tag d;
    Vector sums[ways * vectors];
#pragma GCC unroll 8
    for (Vector& sum : sums) sum = hn::Zero(d);
    const float* panel = product.panel;
    for (const Stretch stretch : product.stretches) {
        const float* a = product.a + product.row_offsets[0] + stretch.offset;
        const float* const end = a + stretch.length;
        for (; end - a >= ways; a += ways, panel += ways * vectors * lanes) {
            // The processor's own prefetching stops at the end of a page, and a few lines start it on the next.
            for (std::uintptr_t at = 0; at < ways * vectors * sizeof(Vector); at += 4 * line_bytes)
                __builtin_prefetch(
                    reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(panel) + 2 * page_bytes + at), 0, 2);
#pragma GCC unroll 8
            for (int at = 0; at < ways * vectors; ++at)
                sums[at] = hn::MulAdd(hn::Set(d, a[at / vectors]), hn::LoadU(d, panel + at * lanes), sums[at]);
        }
        for (; a < end; ++a, panel += vectors * lanes) {
#pragma GCC unroll 4
            for (int at = 0; at < vectors; ++at)
                sums[at] = hn::MulAdd(hn::Set(d, *a), hn::LoadU(d, panel + at * lanes), sums[at]);
        }
    }
    Vector totals[1][vectors];
#pragma GCC unroll 8
    for (int at = 0; at < ways * vectors; ++at)
        totals[0][at % vectors] = at < vectors ? sums[at] : totals[0][at % vectors] + sums[at];
    store_tile<1, vectors>(product, 0, totals);
}

template <int vectors>
void multiply_rows(const PackedProduct& product) {
    if (product.rows == 1) return multiply_row<vectors>(product);
    using Tile = void (*)(const PackedProduct&, std::int64_t, Lookahead);
    static constexpr Tile tiles[] = {multiply_tile<2, vectors>, multiply_tile<3, vectors>, multiply_tile<4, vectors>,
                                     multiply_tile<5, vectors>, multiply_tile<6, vectors>};
    std::uintptr_t depth = 0;
    for (const Stretch stretch : product.stretches) depth += stretch.length;
    constexpr std::uintptr_t row_bytes = vectors * lanes * sizeof(float);
    const auto count = static_cast<std::uint32_t>((product.rows + packed_tile_rows - 1) / packed_tile_rows);
    Lookahead ahead{reinterpret_cast<std::uintptr_t>(product.panel) + depth * row_bytes,
                    (row_bytes + count - 1) / count};
    // The tiles are even, since few rows cannot hide a multiply-add's latency.
    const auto all = static_cast<std::uint32_t>(product.rows);
    for (std::uint32_t tile = 0, row = 0; tile < count; ++tile, ahead.address += depth * ahead.step) {
        const std::uint32_t rows = all / count + (tile < all % count ? 1 : 0);
        tiles[rows - 2](product, row, ahead);
        row += rows;
    }
}

template <int vectors = most_vectors>
void multiply_packed(const PackedProduct& product) {
    if constexpr (vectors > 1) {
        if (product.columns <= (vectors - 1) * lanes) return multiply_packed<vectors - 1>(product);
    }
    multiply_rows<vectors>(product);
}

void finish_values(float* values, std::int64_t count, const Ending& given) {
    const Ending ending = given;
    for (std::int64_t at = 0; at < count; at += lanes)
        hn::StoreU(ended(hn::LoadU(Tag(), values + at), ending, at, at), Tag(), values + at);
}

PackedKernel find_packed_kernel() {
    return {lanes, most_vectors * lanes, multiply_packed<>, finish_values};
}

}  // namespace
}  // namespace tenon::onednn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::onednn {

HWY_EXPORT(find_packed_kernel);

PackedKernel packed_kernel() {
    return HWY_DYNAMIC_DISPATCH(find_packed_kernel)();
}

}  // namespace tenon::onednn
#endif
