// Bound by memory, since a model's weights push the cache out between one token and the next. Keys and values are
// fetched side by side while the scores are made, so blending finds its rows in L2.
#include "cache_rows.hpp"

#include "simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "attention/cache_rows.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tenon::onednn::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::CappedTag<float, 16>;
constexpr std::int64_t lanes = hn::MaxLanes(Tag());

HWY_INLINE void prefetch_row(const CacheRows& rows, std::int64_t row) {
    constexpr std::int64_t line = 16;
    for (std::int64_t at = 0; at < rows.width; at += line) __builtin_prefetch(rows.data + row * rows.step + at, 0, 2);
}

HWY_FLATTEN void score_keys(const float* query, const CacheRows& keys, const CacheRows& values, float* products) {
    constexpr std::int64_t rows_ahead = 8;
    const Tag d;
    for (std::int64_t row = 0; row < keys.count; ++row) {
        if (row + rows_ahead < keys.count) prefetch_row(keys, row + rows_ahead);
        prefetch_row(values, row);
        const float* key = keys.data + row * keys.step;
        auto sum = hn::Zero(d);
        for (std::int64_t at = 0; at < keys.width; at += lanes)
            sum = hn::MulAdd(hn::LoadU(d, query + at), hn::LoadU(d, key + at), sum);
        products[row] = hn::GetLane(hn::SumOfLanes(d, sum));
    }
}

template <int vectors>
HWY_INLINE std::int64_t blend_columns(const float* weights, const CacheRows& values, std::int64_t first,
                                      float* result) {
    const Tag d;
    for (; first + vectors * lanes <= values.width; first += vectors * lanes) {
        hn::Vec<Tag> sums[vectors];
#pragma GCC unroll 4
        for (int at = 0; at < vectors; ++at) sums[at] = hn::LoadU(d, result + first + at * lanes);
        for (std::int64_t row = 0; row < values.count; ++row) {
            const float* value = values.data + row * values.step + first;
#pragma GCC unroll 4
            for (int at = 0; at < vectors; ++at)
                sums[at] = hn::MulAdd(hn::Set(d, weights[row]), hn::LoadU(d, value + at * lanes), sums[at]);
        }
#pragma GCC unroll 4
        for (int at = 0; at < vectors; ++at) hn::StoreU(sums[at], d, result + first + at * lanes);
    }
    return first;
}

HWY_FLATTEN void blend_values(const float* weights, const CacheRows& values, float* result) {
    blend_columns<1>(weights, values, blend_columns<4>(weights, values, 0, result), result);
}

CacheKernels find_cache_kernels() {
    return {lanes, score_keys, blend_values};
}

}  // namespace
}  // namespace tenon::onednn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::onednn {

HWY_EXPORT(find_cache_kernels);

CacheKernels cache_kernels() {
    return HWY_DYNAMIC_DISPATCH(find_cache_kernels)();
}

}  // namespace tenon::onednn
#endif
