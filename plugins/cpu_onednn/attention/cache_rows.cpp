// Bound by memory, since a model's weights push the cache out between one token and the next. Keys and values are
// fetched side by side while the scores are made, so blending finds its rows in L2.
#include "cache_rows.hpp"

#include "simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "attention/cache_rows.cpp"
#include <hwy/foreach_target.h>

#include "simd/widening-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::onednn::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::CappedTag<float, 16>;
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

template <class T>
HWY_FLATTEN void score_keys(const float* query, const CacheRows& keys, const CacheRows& values, float* products) {
    constexpr std::int64_t rows_ahead = 8;
    const Tag d;
    for (std::int64_t row = 0; row < keys.count; ++row) {
        if (row + rows_ahead < keys.count) prefetch_row<T>(keys, row + rows_ahead);
        prefetch_row<T>(values, row);
        const T* key = row_of<T>(keys, row);
        auto sum = hn::Zero(d);
        for (std::int64_t at = 0; at < keys.width; at += lanes)
            sum = hn::MulAdd(hn::LoadU(d, query + at), load_widened(d, key + at), sum);
        products[row] = hn::GetLane(hn::SumOfLanes(d, sum));
    }
}

template <class T, int vectors>
HWY_INLINE std::int64_t blend_columns(const float* weights, const CacheRows& values, std::int64_t first,
                                      float* result) {
    const Tag d;
    for (; first + vectors * lanes <= values.width; first += vectors * lanes) {
        hn::Vec<Tag> sums[vectors];
#pragma GCC unroll 8
        for (int at = 0; at < vectors; ++at) sums[at] = hn::LoadU(d, result + first + at * lanes);
        for (std::int64_t row = 0; row < values.count; ++row) {
            const T* value = row_of<T>(values, row) + first;
#pragma GCC unroll 8
            for (int at = 0; at < vectors; ++at)
                sums[at] = hn::MulAdd(hn::Set(d, weights[row]), load_widened(d, value + at * lanes), sums[at]);
        }
#pragma GCC unroll 8
        for (int at = 0; at < vectors; ++at) hn::StoreU(sums[at], d, result + first + at * lanes);
    }
    return first;
}

template <class T>
HWY_FLATTEN void blend_values(const float* weights, const CacheRows& values, float* result) {
    const std::int64_t done =
        blend_columns<T, 4>(weights, values, blend_columns<T, 8>(weights, values, 0, result), result);
    blend_columns<T, 1>(weights, values, done, result);
}

CacheKernels find_cache_kernels(DType dtype) {
    CacheKernels kernels{};
    visit_f32_or_half(dtype, [&]<class T>(T) { kernels = {lanes, score_keys<T>, blend_values<T>}; });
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
