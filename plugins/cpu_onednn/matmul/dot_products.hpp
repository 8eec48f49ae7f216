// A product of few rows with a weight that is read where it lies, since packing it would take longer than using it.
#pragma once

#include <tenon/plugin/dtype.hpp>

#include <cstdint>

namespace tenon::onednn {

/// `c[rows, columns] = a[rows, depth] b[columns, depth]^T`, plus the old `c` if it accumulates, plus a row of `bias`.
struct DotProducts {
    std::int64_t rows;
    std::int64_t columns;
    std::int64_t depth;
    const float* a;
    std::int64_t a_step;
    const void* b;
    std::int64_t b_step;
    float* c;
    std::int64_t c_step;
    bool accumulates;
    const float* bias;
    /// f32, or a 16-bit type that is widened in registers.
    DType b_type;
};

void multiply_by_dots(const DotProducts& product);

}  // namespace tenon::onednn
