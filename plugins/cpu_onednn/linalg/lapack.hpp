// The routines of LAPACK that the kernels call, for f32 and f64. Distributions build OpenBLAS without their C headers.
#pragma once

#include <cblas.h>

#include <cstddef>
#include <type_traits>
#include <utility>

namespace tenon::onednn::lapack {

using Int = blasint;

// Fortran takes everything by address, and after the arguments the length of each text.
using In = const Int&;
using Flag = const char*;
using Length = std::size_t;

template <class T>
using Getrf = void(In m, In n, T* a, In lda, Int* pivots, Int& info);
template <class T>
using Getrs = void(Flag trans, In n, In count, const T* a, In lda, const Int* pivots, T* b, In ldb, Int& info, Length);
template <class T>
using Potrf = void(Flag uplo, In n, T* a, In lda, Int& info, Length);
template <class T>
using Geqrf = void(In m, In n, T* a, In lda, T* tau, T* work, In lwork, Int& info);
template <class T>
using Orgqr = void(In m, In n, In k, T* a, In lda, const T* tau, T* work, In lwork, Int& info);
template <class T>
using Syevd = void(Flag job, Flag uplo, In n, T* a, In lda, T* values, T* work, In lwork, Int* iwork, In liwork,
                   Int& info, Length, Length);
template <class T>
using Gesdd = void(Flag job, In m, In n, T* a, In lda, T* values, T* u, In ldu, T* vt, In ldvt, T* work, In lwork,
                   Int* iwork, Int& info, Length);

/// Declares both forms of a routine, and `name<T>` for the one that takes T.
#define TENON_LAPACK_ROUTINE(Type, name) \
    extern "C" Type<float> s##name##_;   \
    extern "C" Type<double> d##name##_;  \
    template <class T>                   \
    constexpr Type<T>* name = std::get<Type<T>*>(std::pair(&s##name##_, &d##name##_))

TENON_LAPACK_ROUTINE(Getrf, getrf);
TENON_LAPACK_ROUTINE(Getrs, getrs);
TENON_LAPACK_ROUTINE(Potrf, potrf);
TENON_LAPACK_ROUTINE(Geqrf, geqrf);
TENON_LAPACK_ROUTINE(Orgqr, orgqr);
TENON_LAPACK_ROUTINE(Syevd, syevd);
TENON_LAPACK_ROUTINE(Gesdd, gesdd);

#undef TENON_LAPACK_ROUTINE

template <class T>
constexpr auto trsm = std::get<std::is_same_v<T, double>>(std::pair(&cblas_strsm, &cblas_dtrsm));
template <class T>
constexpr auto trsv = std::get<std::is_same_v<T, double>>(std::pair(&cblas_strsv, &cblas_dtrsv));

}  // namespace tenon::onednn::lapack
