// The two products of attention for a few queries, which read each row of a key-value cache once.
#pragma once

#include <tenon/plugin/dtype.hpp>

namespace tenon::onednn {

/// `count` rows of `width` elements, a whole number of vectors, that start `step` apart.
struct CacheRows {
    const void* data;
    std::int64_t step;
    std::int64_t count;
    std::int64_t width;
};

/// For each query, its scores, its features or its result.
inline constexpr std::int64_t query_row_length = 256;
using QueryRow = float[query_row_length];

struct CacheKernels {
    std::int64_t lanes;
    /// Writes each query's product with each key, and meanwhile prefetches as many values.
    void (*score)(const QueryRow* queries, int count, const CacheRows& keys, const CacheRows& values,
                  QueryRow* products);
    /// Adds each value, times its weights, to the results.
    void (*blend)(const QueryRow* weights, int count, const CacheRows& values, QueryRow* results);
};

/// For a cache of f32, bf16 or f16.
CacheKernels cache_kernels(DType dtype);

}  // namespace tenon::onednn
