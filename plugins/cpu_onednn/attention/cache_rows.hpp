// The two products of attention for one query, which read each row of a key-value cache once.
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

struct CacheKernels {
    std::int64_t lanes;
    /// Writes the query's product with each key, and meanwhile prefetches as many values.
    void (*score)(const float* query, const CacheRows& keys, const CacheRows& values, float* products);
    /// Adds each value, times its weight, to `result`.
    void (*blend)(const float* weights, const CacheRows& values, float* result);
};

/// For a cache of f32, bf16 or f16.
CacheKernels cache_kernels(DType dtype);

}  // namespace tenon::onednn
