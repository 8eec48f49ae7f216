// One matrix product on one thread, by one of three libraries, of which none wins on all shapes.
#pragma once

#include <tenon/plugin/dtype.hpp>

#include <optional>

#include "simd/block_copy.hpp"

namespace tenon::onednn {

/// A matrix as BLAS takes it: its rows, or if it is transposed its columns, are contiguous and `leading` apart.
struct MatrixLayout {
    bool is_transposed = false;
    std::int64_t leading = 0;

    /// The layout of a matrix with these sizes and steps, if it has one.
    static std::optional<MatrixLayout> of(std::int64_t rows, std::int64_t columns, Steps steps);

    Steps steps() const { return is_transposed ? Steps{1, leading} : Steps{leading, 1}; }
};

/// Whose kernel multiplies f32 matrices. `panels` is our own.
enum class GemmLibrary { onednn, openblas, panels };

/// `c[m, n] = a[m, k] b[k, n]`, plus the old `c` if it accumulates. `c` is never transposed.
struct Gemm {
    /// f32, f64, i32 or i64.
    DType type = DType::f32;
    std::int64_t m = 0;
    std::int64_t n = 0;
    std::int64_t k = 0;
    MatrixLayout a;
    MatrixLayout b;
    MatrixLayout c;
    bool accumulates = false;
    GemmLibrary library = GemmLibrary::onednn;
    /// For `panel_gemm` alone: the dtypes of `a` and `b`, which are widened a block at a time if they have 16 bits.
    DType a_type = DType::f32;
    DType b_type = DType::f32;
};

/// Whether OpenBLAS has threads of its own, which no setting of OpenMP's holds back.
bool has_rival_pool();

/// False for the layouts on which oneDNN runs at half its speed. A kernel that has won its timing also serves similar
/// sizes, so it must decline these.
bool suits_onednn(const Gemm& gemm);

/// The best guess without timing.
GemmLibrary likely_fastest(const Gemm& gemm);

void multiply(const Gemm& gemm, const void* a, const void* b, void* c);

}  // namespace tenon::onednn
