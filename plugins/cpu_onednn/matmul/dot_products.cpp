// Vectors run along the depth, for a tile of up to 6 rows and 4 columns, and are added up at its end. With one tile of
// rows it is bound by memory. Its columns are then a quarter of `b` apart, since the processor's own prefetching reads
// four long streams half again as fast as one. With more it is bound by the FMA units, and the next four rows of `b`
// are fetched while all of `a` passes by these.
#include "dot_products.hpp"

#include <algorithm>

#include "simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "matmul/dot_products.cpp"
#include <hwy/foreach_target.h>

#include "simd/row_vectors-inl.hpp"
#include "simd/widening-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::onednn::HWY_NAMESPACE {
namespace {

using Tag = hn::CappedTag<float, 16>;
using Vector = hn::Vec<Tag>;
constexpr std::int64_t lanes = hn::MaxLanes(Tag());
constexpr int tile_columns = 4;
constexpr int tile_rows = lanes == 16 ? 6 : 3;

/// Writes the sum of each vector's lanes.
HWY_INLINE void add_up(const Vector (&sums)[tile_columns], float* totals) {
    const Tag d;
#if HWY_TARGET == HWY_SCALAR
    for (int column = 0; column < tile_columns; ++column) totals[column] = hn::GetLane(sums[column]);
    (void)d;
#else
    const auto halve = [&](Vector low, Vector high)
                           HWY_ATTR { return hn::Add(hn::ConcatEven(d, high, low), hn::ConcatOdd(d, high, low)); };
    Vector all = halve(halve(sums[0], sums[1]), halve(sums[2], sums[3]));
    for (std::int64_t left = lanes; left > tile_columns; left /= 2) all = halve(all, all);
    hn::StoreU(all, d, totals);
#endif
}

/// The columns of a tile. Those beyond the product's repeat its first.
struct Columns {
    std::int64_t first;
    std::int64_t step;
};

/// `coming` is what this tile fetches, a line for each line of depth in each of `coming_rows` rows.
template <int rows, class T>
HWY_INLINE void multiply_tile(const DotProducts& product, std::int64_t row, Columns columns, const T* coming,
                              int coming_rows) {
    const Tag d;
    const float* a = product.a + row * product.a_step;
    const T* b[tile_columns];
    for (int at = 0; at < tile_columns; ++at) {
        const std::int64_t column = columns.first + at * columns.step;
        b[at] = static_cast<const T*>(product.b) + (column < product.columns ? column : columns.first) * product.b_step;
    }

    Vector sums[rows][tile_columns];
    HWY_UNROLL(24)
    for (int at = 0; at < rows * tile_columns; ++at) sums[at / tile_columns][at % tile_columns] = hn::Zero(d);
    constexpr std::int64_t line = 64 / sizeof(T);
    const std::int64_t whole = product.depth / lanes * lanes;
    for (std::int64_t depth = 0; depth < whole; depth += lanes) {
        if (depth % line == 0) {
            for (int at = 0; at < coming_rows; ++at) __builtin_prefetch(coming + at * product.b_step + depth, 0, 2);
        }
        Vector weights[tile_columns];
        HWY_UNROLL(4)
        for (int at = 0; at < tile_columns; ++at) weights[at] = load_widened(d, b[at] + depth);
        HWY_UNROLL(6)
        for (int own = 0; own < rows; ++own) {
            const Vector x = hn::LoadU(d, a + own * product.a_step + depth);
            HWY_UNROLL(4)
            for (int at = 0; at < tile_columns; ++at) sums[own][at] = hn::MulAdd(x, weights[at], sums[own][at]);
        }
    }

    float totals[rows][std::max<std::int64_t>(lanes, tile_columns)];
    HWY_UNROLL(6)
    for (int own = 0; own < rows; ++own) add_up(sums[own], totals[own]);
    for (int own = 0; own < rows; ++own) {
        float* c = product.c + (row + own) * product.c_step;
        for (std::int64_t at = 0, column = columns.first; at < tile_columns && column < product.columns;
             ++at, column += columns.step) {
            float total = totals[own][at];
            for (std::int64_t depth = whole; depth < product.depth; ++depth)
                total += a[own * product.a_step + depth] * static_cast<float>(b[at][depth]);
            if (product.bias != nullptr) total += product.bias[column];
            c[column] = product.accumulates ? c[column] + total : total;
        }
    }
}

template <class T>
HWY_FLATTEN void multiply_streams(const DotProducts& product) {
    const std::int64_t quarter = (product.columns + tile_columns - 1) / tile_columns;
    with_constant<tile_rows>(product.rows, [&]<int rows>() HWY_ATTR {
        for (std::int64_t column = 0; column < quarter; ++column)
            multiply_tile<rows, T>(product, 0, {column, quarter}, nullptr, 0);
    });
}

template <class T>
HWY_FLATTEN void multiply_tiles(const DotProducts& product) {
    const T* const b = static_cast<const T*>(product.b);
    const std::int64_t tiles = (product.rows + tile_rows - 1) / tile_rows;
    const std::int64_t fetched_by_each = (tile_columns + tiles - 1) / tiles;
    for (std::int64_t column = 0; column < product.columns; column += tile_columns) {
        const std::int64_t fetch_end = std::min(product.columns, column + 2 * std::int64_t{tile_columns});
        for (std::int64_t tile = 0; tile < tiles; ++tile) {
            const std::int64_t row = product.rows * tile / tiles, end = product.rows * (tile + 1) / tiles;
            const std::int64_t first = std::min(column + tile_columns + tile * fetched_by_each, fetch_end);
            const auto count = static_cast<int>(std::min(fetched_by_each, fetch_end - first));
            with_constant<tile_rows>(end - row, [&]<int rows>() HWY_ATTR {
                multiply_tile<rows>(product, row, {column, 1}, count > 0 ? b + first * product.b_step : nullptr, count);
            });
        }
    }
}

void multiply_all(const DotProducts& product) {
    visit_f32_or_half(product.b_type, [&]<class T>(T) {
        (product.rows <= tile_rows ? multiply_streams<T> : multiply_tiles<T>)(product);
    });
}

}  // namespace
}  // namespace tenon::onednn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::onednn {

HWY_EXPORT(multiply_all);

void multiply_by_dots(const DotProducts& product) {
    HWY_DYNAMIC_DISPATCH(multiply_all)(product);
}

}  // namespace tenon::onednn
#endif
