// Each is within 4 ulp. The last elements of a tile also go through a whole vector, so that no result depends on where
// its element lies, as it would in a loop that the compiler vectorised.
#include "libmvec.hpp"

#ifdef TENON_HAS_LIBMVEC
#include <tenon/plugin/abi.h>

#include <immintrin.h>

#include <algorithm>

namespace tenon::onednn {

// By their names in the vector ABI of x86-64.
extern "C" {
__m256d sin_of_four(__m256d) __asm__("_ZGVdN4v_sin");
__m256d cos_of_four(__m256d) __asm__("_ZGVdN4v_cos");
__m256d tan_of_four(__m256d) __asm__("_ZGVdN4v_tan");
__m256d asin_of_four(__m256d) __asm__("_ZGVdN4v_asin");
__m256d acos_of_four(__m256d) __asm__("_ZGVdN4v_acos");
__m256d atan_of_four(__m256d) __asm__("_ZGVdN4v_atan");
__m256d sinh_of_four(__m256d) __asm__("_ZGVdN4v_sinh");
__m256d cosh_of_four(__m256d) __asm__("_ZGVdN4v_cosh");
__m256d tanh_of_four(__m256d) __asm__("_ZGVdN4v_tanh");
__m256d erf_of_four(__m256d) __asm__("_ZGVdN4v_erf");
__m256d expm1_of_four(__m256d) __asm__("_ZGVdN4v_expm1");
}

namespace {

template <auto function>
[[gnu::target("avx2,fma")]] void by_fours(void* result, const void* a, const void*, const void*, const void*,
                                          std::int64_t count) {
    const auto* from = static_cast<const double*>(a);
    auto* to = static_cast<double*>(result);
    std::int64_t at = 0;
    for (; at + 4 <= count; at += 4) _mm256_storeu_pd(to + at, function(_mm256_loadu_pd(from + at)));
    if (at == count) return;
    double rest[4]{};
    std::copy(from + at, from + count, rest);
    _mm256_storeu_pd(rest, function(_mm256_loadu_pd(rest)));
    std::copy_n(rest, count - at, to + at);
}

}  // namespace

TileFunction libmvec_function(int opcode) {
    switch (opcode) {
        case TENON_OP_SIN: return by_fours<sin_of_four>;
        case TENON_OP_COS: return by_fours<cos_of_four>;
        case TENON_OP_TAN: return by_fours<tan_of_four>;
        case TENON_OP_ASIN: return by_fours<asin_of_four>;
        case TENON_OP_ACOS: return by_fours<acos_of_four>;
        case TENON_OP_ATAN: return by_fours<atan_of_four>;
        case TENON_OP_SINH: return by_fours<sinh_of_four>;
        case TENON_OP_COSH: return by_fours<cosh_of_four>;
        case TENON_OP_TANH: return by_fours<tanh_of_four>;
        case TENON_OP_ERF: return by_fours<erf_of_four>;
        case TENON_OP_EXPM1: return by_fours<expm1_of_four>;
        default: return nullptr;
    }
}

}  // namespace tenon::onednn
#else
tenon::onednn::TileFunction tenon::onednn::libmvec_function(int) {
    return nullptr;
}
#endif
