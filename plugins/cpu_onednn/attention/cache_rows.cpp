// Bound by memory, since a model's weights push the cache out between one token and the next. Keys and values are
// fetched side by side while the scores are made, so blending finds its rows in L2. A tile is up to 3 queries by 4
// keys, or by 4 vectors of a value.
#include "cache_rows.hpp"

#include <algorithm>

#include "simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "attention/cache_rows.cpp"
#include <hwy/foreach_target.h>

#include "simd/widening-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::onednn::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::CappedTag<float, 8>;
using Vector = hn::Vec<Tag>;
constexpr std::int64_t lanes = hn::MaxLanes(Tag());

template <class T>
HWY_INLINE const T* row_of(const CacheRows& rows, std::int64_t row) {
    return static_cast<const T*>(rows.data) + row * rows.step;
}

template <class T>
HWY_INLINE void prefetch_row(const CacheRows& rows, std::int64_t row) {
    constexpr std::int64_t line = 64 / sizeof(T);
    for (std::int64_t at = 0; at < rows.width; at += line) __builtin_prefetch(row_of<T>(rows, row) + at, 0, 2);
}

HWY_INLINE void add_up(const Vector (&sums)[4], float* totals) {
    const Tag d;
#if HWY_TARGET <= HWY_AVX2
    const auto fold = [&](Vector a, Vector b)
                          HWY_ATTR { return hn::Add(hn::InterleaveLower(d, a, b), hn::InterleaveUpper(d, a, b)); };
    const Vector halves = fold(fold(sums[0], sums[2]), fold(sums[1], sums[3]));
    const hn::Half<Tag> half;
    hn::StoreU(hn::Add(hn::LowerHalf(half, halves), hn::UpperHalf(half, halves)), half, totals);
#else
    for (int at = 0; at < 4; ++at) totals[at] = hn::GetLane(hn::SumOfLanes(d, sums[at]));
#endif
}

/// The last four keys may repeat one.
template <class T, int count>
HWY_INLINE void score_keys(const QueryRow* queries, const CacheRows& keys, const CacheRows& values,
                           QueryRow* products) {
    constexpr std::int64_t rows_ahead = 8;
    const Tag d;
    for (std::int64_t first = 0; first < keys.count; first += 4) {
        const T* key[4];
        Vector sums[count][4];
#pragma GCC unroll 4
        for (int row = 0; row < 4; ++row) {
            key[row] = row_of<T>(keys, std::min(first + row, keys.count - 1));
            prefetch_row<T>(keys, first + row + rows_ahead);
            prefetch_row<T>(values, first + row);
#pragma GCC unroll 3
            for (int query = 0; query < count; ++query) sums[query][row] = hn::Zero(d);
        }
        for (std::int64_t at = 0; at < keys.width; at += lanes) {
#pragma GCC unroll 12
            for (int each = 0; each < 4 * count; ++each) {
                Vector& sum = sums[each % count][each / count];
                sum =
                    hn::MulAdd(hn::LoadU(d, queries[each % count] + at), load_widened(d, key[each / count] + at), sum);
            }
        }
#pragma GCC unroll 3
        for (int query = 0; query < count; ++query) add_up(sums[query], products[query] + first);
    }
}

template <class T, int count, int vectors>
HWY_INLINE std::int64_t blend_columns(const QueryRow* weights, const CacheRows& values, std::int64_t first,
                                      QueryRow* results) {
    const Tag d;
    for (; first + vectors * lanes <= values.width; first += vectors * lanes) {
        Vector sums[count * vectors];
#pragma GCC unroll 12
        for (int at = 0; at < count * vectors; ++at)
            sums[at] = hn::LoadU(d, results[at % count] + first + at / count * lanes);
        for (std::int64_t row = 0; row < values.count; ++row) {
            const T* value = row_of<T>(values, row) + first;
#pragma GCC unroll 12
            for (int at = 0; at < count * vectors; ++at)
                sums[at] = hn::MulAdd(hn::Set(d, weights[at % count][row]), load_widened(d, value + at / count * lanes),
                                      sums[at]);
        }
#pragma GCC unroll 12
        for (int at = 0; at < count * vectors; ++at)
            hn::StoreU(sums[at], d, results[at % count] + first + at / count * lanes);
    }
    return first;
}

/// Calls `visit(first, count as a type)` for tiles of queries.
template <class Visit>
HWY_INLINE void for_each_tile(int count, const Visit& visit) {
    int first = 0;
    for (; first + 3 <= count && first + 4 != count; first += 3) visit(first, std::integral_constant<int, 3>());
    for (; first + 2 <= count; first += 2) visit(first, std::integral_constant<int, 2>());
    if (first < count) visit(first, std::integral_constant<int, 1>());
}

template <class T>
HWY_FLATTEN void score_all(const QueryRow* queries, int count, const CacheRows& keys, const CacheRows& values,
                           QueryRow* products) {
    for_each_tile(count, [&](int first, auto tile)
                             HWY_ATTR { score_keys<T, tile.value>(queries + first, keys, values, products + first); });
}

template <class T>
HWY_FLATTEN void blend_all(const QueryRow* weights, int count, const CacheRows& values, QueryRow* results) {
    for_each_tile(count, [&](int first, auto tile) HWY_ATTR {
        const std::int64_t done = blend_columns < T, tile.value,
                           tile.value == 1 ? 8 : 4 > (weights + first, values, 0, results + first);
        blend_columns<T, tile.value, 1>(weights + first, values, done, results + first);
    });
}

CacheKernels find_cache_kernels(DType dtype) {
    CacheKernels kernels{};
    visit_f32_or_half(dtype, [&]<class T>(T) { kernels = {lanes, score_all<T>, blend_all<T>}; });
    return kernels;
}

}  // namespace
}  // namespace tenon::onednn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::onednn {

HWY_EXPORT(find_cache_kernels);

CacheKernels cache_kernels(DType dtype) {
    return HWY_DYNAMIC_DISPATCH(find_cache_kernels)(dtype);
}

}  // namespace tenon::onednn
#endif
