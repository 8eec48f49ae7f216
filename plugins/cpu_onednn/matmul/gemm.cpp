// Bound by the FMA units. Measured on AVX2, dnnl_sgemm is 5-25% ahead of OpenBLAS, and four times as fast with a single
// row or column. It falls a quarter behind when `a` is transposed and deep, since it then does not pack it.
#include "gemm.hpp"

#include <cblas.h>
#include <dnnl.h>

#include <limits>

#include "panel_gemm.hpp"
#include "panel_products.hpp"
#include "runtime/onednn_status.hpp"
#include "runtime/threads.hpp"

namespace tenon::onednn {
namespace {

bool fits_blas(const Gemm& gemm) {
    return std::max({gemm.m, gemm.n, gemm.k, gemm.a.leading, gemm.b.leading, gemm.c.leading}) <=
           std::numeric_limits<blasint>::max();
}

CBLAS_TRANSPOSE blas_flag(bool is_transposed) {
    return is_transposed ? CblasTrans : CblasNoTrans;
}

template <class T, class Function>
void blas_gemm(Function function, const Gemm& gemm, const T* a, const T* b, T* c) {
    function(CblasRowMajor, blas_flag(gemm.a.is_transposed), blas_flag(gemm.b.is_transposed), gemm.m, gemm.n, gemm.k, 1,
             a, gemm.a.leading, b, gemm.b.leading, gemm.accumulates ? 1 : 0, c, gemm.c.leading);
}

/// `y[rows] = matrix[rows, k] x[k]`.
void blas_gemv(const Gemm& gemm, std::int64_t rows, MatrixLayout layout, const double* matrix, const double* x,
               std::int64_t x_step, double* y, std::int64_t y_step) {
    cblas_dgemv(layout.is_transposed ? CblasColMajor : CblasRowMajor, CblasNoTrans, rows, gemm.k, 1, matrix,
                layout.leading, x, x_step, gemm.accumulates ? 1 : 0, y, y_step);
}

/// For integers, as unsigned so that they wrap, and for sizes that OpenBLAS's 32-bit arguments cannot hold.
template <class T>
void plain_gemm(const Gemm& gemm, const T* a, const T* b, T* c) {
    const Steps a_steps = gemm.a.steps();
    const std::int64_t n = gemm.n, k = gemm.k, leading = gemm.b.leading;
    for (std::int64_t row = 0; row < gemm.m; ++row, a += a_steps.row, c += gemm.c.leading) {
        if (!gemm.accumulates) std::fill_n(c, n, 0);
        if (gemm.b.is_transposed) {
            for (std::int64_t column = 0; column < n; ++column) {
                T total = c[column];
                for (std::int64_t at = 0; at < k; ++at) total += a[at * a_steps.column] * b[column * leading + at];
                c[column] = total;
            }
            continue;
        }
        for (std::int64_t at = 0; at < k; ++at) {
            const T factor = a[at * a_steps.column];
#pragma omp simd
            for (std::int64_t column = 0; column < n; ++column) c[column] += factor * b[at * leading + column];
        }
    }
}

void float_gemm(const Gemm& gemm, const float* a, const float* b, float* c) {
    if (gemm.library == GemmLibrary::panels) return panel_gemm(gemm, a, b, c);
    const LibraryThreads one(1);
    if (gemm.library == GemmLibrary::openblas && fits_blas(gemm)) return blas_gemm(cblas_sgemm, gemm, a, b, c);
    check(dnnl_sgemm(gemm.a.is_transposed ? 'T' : 'N', gemm.b.is_transposed ? 'T' : 'N', gemm.m, gemm.n, gemm.k, 1, a,
                     gemm.a.leading, b, gemm.b.leading, gemm.accumulates ? 1 : 0, c, gemm.c.leading),
          "sgemm");
}

void double_gemm(const Gemm& gemm, const double* a, const double* b, double* c) {
    if (!fits_blas(gemm)) return plain_gemm(gemm, a, b, c);
    const LibraryThreads one(1);
    if (gemm.n == 1) return blas_gemv(gemm, gemm.m, gemm.a, a, b, gemm.b.steps().row, c, gemm.c.leading);
    if (gemm.m > 1) return blas_gemm(cblas_dgemm, gemm, a, b, c);
    blas_gemv(gemm, gemm.n, {!gemm.b.is_transposed, gemm.b.leading}, b, a, gemm.a.steps().column, c, 1);
}

template <class T>
void call(void (*function)(const Gemm&, const T*, const T*, T*), const Gemm& gemm, const void* a, const void* b,
          void* c) {
    function(gemm, static_cast<const T*>(a), static_cast<const T*>(b), static_cast<T*>(c));
}

}  // namespace

std::optional<MatrixLayout> MatrixLayout::of(std::int64_t rows, std::int64_t columns, Steps steps) {
    if ((columns == 1 || steps.column == 1) && (rows == 1 || steps.row >= columns)) {
        return MatrixLayout{false, rows == 1 ? columns : steps.row};
    }
    if ((rows == 1 || steps.row == 1) && steps.column >= rows && columns > 1) return MatrixLayout{true, steps.column};
    return std::nullopt;
}

bool has_rival_pool() {
    return openblas_get_parallel() == OPENBLAS_THREAD;
}

bool suits_onednn(const Gemm& gemm) {
    const auto is_pages_apart = [](MatrixLayout layout) { return layout.leading % 512 == 0; };
    return !gemm.a.is_transposed || gemm.k < 256 || !(is_pages_apart(gemm.a) || is_pages_apart(gemm.b));
}

GemmLibrary likely_fastest(const Gemm& gemm) {
    const bool has_vectors = panel_kernel().width >= 16;
    if (has_vectors && (std::min({gemm.m, gemm.n, gemm.k}) >= 32 || is_better_unpacked(gemm)))
        return GemmLibrary::panels;
    const bool is_deep = gemm.a.is_transposed && gemm.k >= 512 && std::min(gemm.m, gemm.n) >= 64;
    return is_deep && !has_rival_pool() ? GemmLibrary::openblas : GemmLibrary::onednn;
}

void multiply(const Gemm& gemm, const void* a, const void* b, void* c) {
    switch (gemm.type) {
        case DType::f32: return call(float_gemm, gemm, a, b, c);
        case DType::f64: return call(double_gemm, gemm, a, b, c);
        case DType::i32: return call(plain_gemm<std::uint32_t>, gemm, a, b, c);
        default: return call(plain_gemm<std::uint64_t>, gemm, a, b, c);
    }
}

}  // namespace tenon::onednn
