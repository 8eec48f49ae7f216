// Bound by the FMA units with a dozen rows or more, and below that by the memory that the weights come from. Registers
// hold six rows of sums, of four vectors each on AVX-512 and else of two. All tiles of rows read the same panel, so
// each prefetches its share of the next one, and memory is busy all the time.
#include "packed_products.hpp"

#include <algorithm>
#include <array>

#include "simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "packed/packed_products.cpp"
#include <hwy/foreach_target.h>

#include "matmul/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::onednn::HWY_NAMESPACE {
namespace {

constexpr std::int64_t lanes = tile_lanes;
constexpr int most_vectors = lanes == 16 ? 4 : 2;
constexpr std::int64_t line_bytes = 64;
constexpr std::int64_t page_bytes = 4096;

/// Lines of memory that are asked for one step of depth after another.
struct Lookahead {
    std::uintptr_t address;
    std::uintptr_t step;
};

HWY_INLINE TileTarget target_of(const PackedProduct& product, std::int64_t row) {
    const std::int64_t offset = row * product.c_step;
    return {product.c + offset, product.c_step, product.columns, product.accumulates, product.ending.at(0, offset)};
}

template <int rows, int vectors>
HWY_NOINLINE HWY_FLATTEN void multiply_tile(const PackedProduct& product, std::int64_t first, Lookahead ahead) {
    Tile<rows, vectors> tile;
    const float* panel = product.panel;
    for (const Stretch stretch : product.stretches) {
        const float* a[rows];
#pragma GCC unroll 6
        for (int row = 0; row < rows; ++row) a[row] = product.a + product.row_offsets[first + row] + stretch.offset;
        std::int64_t depth = 0;
        do {
            __builtin_prefetch(reinterpret_cast<const void*>(ahead.address), 0, 2);
            if (lanes * vectors > 32)
                __builtin_prefetch(reinterpret_cast<const void*>(ahead.address + line_bytes), 0, 2);
            ahead.address += ahead.step;
            tile.add([&](int row) { return a[row][depth]; }, [&](int vector) { return panel + vector * lanes; });
            panel += vectors * lanes;
        } while (++depth < stretch.length);
    }
    store_tile(tile, target_of(product, first));
}

/// One row has too few sums to hide a multiply-add's latency, so successive steps of depth add to different tiles.
template <int vectors>
HWY_NOINLINE HWY_FLATTEN void multiply_row(const PackedProduct& product) {
    constexpr int ways = vectors > 2 ? 2 : 4;
    constexpr std::uintptr_t turn_bytes = lanes * ways * vectors * sizeof(float);
    Tile<1, vectors> tiles[ways];
    const float* panel = product.panel;
    for (const Stretch stretch : product.stretches) {
        const float* a = product.a + product.row_offsets[0] + stretch.offset;
        const float* const end = a + stretch.length;
        const auto step = [&](Tile<1, vectors>& tile) HWY_ATTR {
            tile.add([&](int) { return *a; }, [&](int vector) { return panel + vector * lanes; });
            ++a;
            panel += vectors * lanes;
        };
        while (end - a >= ways) {
            // The processor's own prefetching stops at the end of a page, and a few lines start it on the next.
            for (std::uintptr_t at = 0; at < turn_bytes; at += 4 * line_bytes)
                __builtin_prefetch(
                    reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(panel) + 2 * page_bytes + at), 0, 2);
#pragma GCC unroll 4
            for (int way = 0; way < ways; ++way) step(tiles[way]);
        }
        while (a < end) step(tiles[0]);
    }
#pragma GCC unroll 4
    for (int way = 1; way < ways; ++way)
        tiles[0].for_each([&](int, int vector, auto& sum) HWY_ATTR { sum += tiles[way].sums[vector]; });
    store_tile(tiles[0], target_of(product, 0));
}

template <int vectors>
void multiply_rows(const PackedProduct& product) {
    if (product.rows == 1) return multiply_row<vectors>(product);
    static constexpr std::array tiles{multiply_tile<2, vectors>, multiply_tile<3, vectors>, multiply_tile<4, vectors>,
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

void multiply_packed(const PackedProduct& product) {
    with_constant<most_vectors>((product.columns + lanes - 1) / lanes,
                                [&]<int vectors>() HWY_ATTR { multiply_rows<vectors>(product); });
}

HWY_FLATTEN void finish_values(float* values, std::int64_t count, const Ending& given) {
    const Ending ending = given;
    for (std::int64_t at = 0; at < count; at += lanes) {
        Tile<1, 1> tile;
        tile.sums[0] = hn::LoadU(FloatTerms::Tag(), values + at);
        store_tile(tile, {values + at, 0, lanes, false, ending.at(at, at)});
    }
}

PackedKernel find_packed_kernel() {
    return {lanes, most_vectors * lanes, multiply_packed, finish_values};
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
