// The ops on matrices through cuSOLVER and cuBLAS.
#include <cublas_v2.h>
#include <cusolverDn.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "library.hpp"
#include "linalg/matrices.hpp"
#include "runtime/driver.hpp"

namespace tenon::cuda_custom {
namespace {

/// cuBLAS's batched elimination and substitution beat a loop over cuSOLVER's up to about this size.
constexpr i64 largest_batched = 512;
constexpr int most_sweeps = 400;

const Library& cusolver() {
    static const Library library("libcusolver", CUSOLVER_VER_MAJOR);
    return library;
}

const Library& cublas() {
    static const Library library("libcublas", CUBLAS_VER_MAJOR);
    return library;
}

/// Those of one context. Like it, they are never destroyed.
struct Handles {
    std::mutex mutex;
    cusolverDnHandle_t solver = nullptr;
    cublasHandle_t blas = nullptr;
    syevjInfo_t symmetric_jacobi = nullptr;
    gesvdjInfo_t jacobi = nullptr;

    Handles() {
        TENON_CALL(cusolver(), cusolverDnCreate, &solver);
        TENON_CALL(cublas(), cublasCreate_v2, &blas);
        TENON_CALL(cusolver(), cusolverDnCreateSyevjInfo, &symmetric_jacobi);
        TENON_CALL(cusolver(), cusolverDnXsyevjSetMaxSweeps, symmetric_jacobi, most_sweeps);
        TENON_CALL(cusolver(), cusolverDnCreateGesvdjInfo, &jacobi);
        TENON_CALL(cusolver(), cusolverDnXgesvdjSetMaxSweeps, jacobi, most_sweeps);
    }

    static Handles& current() {
        static std::mutex guard;
        static auto* const all = new std::map<CUcontext, Handles>;
        CUcontext context = nullptr;
        check(cuCtxGetCurrent(&context), "selecting the GPU");
        const std::lock_guard lock(guard);
        return (*all)[context];
    }
};

// A routine for T, whose name has S or D between `prefix` and `name`.
#define TENON_TYPED(library, prefix, name, ...)            \
    if constexpr (std::is_same_v<T, float>) {              \
        TENON_CALL(library, prefix##S##name, __VA_ARGS__); \
    } else {                                               \
        TENON_CALL(library, prefix##D##name, __VA_ARGS__); \
    }
#define TENON_SOLVER(name, ...) TENON_TYPED(cusolver(), cusolverDn, name, handles.solver, __VA_ARGS__)
#define TENON_BLAS(name, ...) TENON_TYPED(cublas(), cublas, name, handles.blas, __VA_ARGS__)

/// The addresses of a routine's buffers in one run.
template <class T>
struct Buffers {
    const u64* addresses;

    T* reals(int at, i64 offset = 0) const { return reinterpret_cast<T*>(addresses[at]) + offset; }
    int* integers(int at, i64 offset = 0) const { return reinterpret_cast<int*>(addresses[at]) + offset; }
    T** batch(int at) const { return reinterpret_cast<T**>(addresses[at]); }
};

void require_convergence(const int* infos, i64 count, void* stream) {
    std::vector<int> found(count);
    const auto queue = static_cast<CUstream>(stream);
    check(cuMemcpyDtoHAsync(found.data(), reinterpret_cast<CUdeviceptr>(infos), count * sizeof(int), queue),
          "copying from the GPU");
    check(cuStreamSynchronize(queue), "work on the GPU");
    if (std::ranges::count(found, 0) != count) throw std::runtime_error("the iteration did not converge");
}

template <class T>
class TypedSolver final : public Solver {
public:
    explicit TypedSolver(Recipe& recipe) : recipe_(recipe) {}

    void factorise(const Staged& a, Binding swaps, Binding infos) override {
        const int n = a.rows, count = a.count;
        if (is_batched(a)) {
            return add({a.addresses, swaps, infos}, [=](Handles& handles, Buffers<T> b, void*) {
                TENON_BLAS(getrfBatched, n, b.batch(0), n, b.integers(1), b.integers(2), count)
            });
        }
        const int size =
            work_size([&](Handles& handles, int* found) { TENON_SOLVER(getrf_bufferSize, n, n, nullptr, n, found) });
        add({a.elements, swaps, infos, reals(size)}, [=](Handles& handles, Buffers<T> b, void*) {
            for (i64 at = 0; at < count; ++at) {
                TENON_SOLVER(getrf, n, n, b.reals(0, at * a.pitch()), n, b.reals(3), b.integers(1, at * n),
                             b.integers(2, at))
            }
        });
    }

    void solve_factorised(const Staged& a, Binding swaps, const Staged& x) override {
        const int n = a.rows, sides = x.columns, count = a.count;
        if (is_batched(a)) {
            return add({a.addresses, swaps, x.addresses}, [=](Handles& handles, Buffers<T> b, void*) {
                int info = 0;
                TENON_BLAS(getrsBatched, CUBLAS_OP_N, n, sides, b.batch(0), n, b.integers(1), b.batch(2), n, &info,
                           count)
            });
        }
        add({a.elements, swaps, x.elements, integers(1)}, [=](Handles& handles, Buffers<T> b, void*) {
            for (i64 at = 0; at < count; ++at) {
                TENON_SOLVER(getrs, CUBLAS_OP_N, n, sides, b.reals(0, at * a.pitch()), n, b.integers(1, at * n),
                             b.reals(2, at * x.pitch()), n, b.integers(3))
            }
        });
    }

    void solve_triangular(const Staged& a, const Staged& x, bool is_upper, bool is_unit) override {
        const int n = a.rows, sides = x.columns, count = a.count;
        const cublasFillMode_t part = is_upper ? CUBLAS_FILL_MODE_UPPER : lower;
        const cublasDiagType_t diagonal = is_unit ? CUBLAS_DIAG_UNIT : CUBLAS_DIAG_NON_UNIT;
        add({a.addresses, x.addresses, a.elements, x.elements}, [=](Handles& handles, Buffers<T> b, void*) {
            const T one = 1;
            if (is_batched(a)) {
                TENON_BLAS(trsmBatched, CUBLAS_SIDE_LEFT, part, CUBLAS_OP_N, diagonal, n, sides, &one, b.batch(0), n,
                           b.batch(1), n, count)
                return;
            }
            for (i64 at = 0; at < count; ++at) {
                TENON_BLAS(trsm_v2, CUBLAS_SIDE_LEFT, part, CUBLAS_OP_N, diagonal, n, sides, &one,
                           b.reals(2, at * a.pitch()), n, b.reals(3, at * x.pitch()), n)
            }
        });
    }

    void cholesky(const Staged& a, Binding infos) override {
        const int n = a.rows, count = a.count;
        if (count > 1) {
            return add({a.addresses, infos}, [=](Handles& handles, Buffers<T> b, void*) {
                TENON_SOLVER(potrfBatched, lower, n, b.batch(0), n, b.integers(1), count)
            });
        }
        const int size = work_size(
            [&](Handles& handles, int* found) { TENON_SOLVER(potrf_bufferSize, lower, n, nullptr, n, found) });
        add({a.elements, infos, reals(size)}, [=](Handles& handles, Buffers<T> b, void*) {
            TENON_SOLVER(potrf, lower, n, b.reals(0), n, b.reals(2), size, b.integers(1))
        });
    }

    void reflect(const Staged& a, i64 columns, Binding factors) override {
        const int m = a.rows, n = columns;
        const int size =
            work_size([&](Handles& handles, int* found) { TENON_SOLVER(geqrf_bufferSize, m, n, nullptr, m, found) });
        add({a.elements, factors, reals(size), integers(1)}, [=](Handles& handles, Buffers<T> b, void*) {
            for (i64 at = 0; at < a.count; ++at) {
                TENON_SOLVER(geqrf, m, n, b.reals(0, at * a.pitch()), m, b.reals(1, at * std::min(m, n)), b.reals(2),
                             size, b.integers(3))
            }
        });
    }

    void multiply_reflections(const Staged& a, i64 columns, i64 reflections, Binding factors) override {
        const int m = a.rows, n = columns, k = reflections;
        const int size = work_size(
            [&](Handles& handles, int* found) { TENON_SOLVER(orgqr_bufferSize, m, n, k, nullptr, m, nullptr, found) });
        add({a.elements, factors, reals(size), integers(1)}, [=](Handles& handles, Buffers<T> b, void*) {
            for (i64 at = 0; at < a.count; ++at) {
                TENON_SOLVER(orgqr, m, n, k, b.reals(0, at * a.pitch()), m, b.reals(1, at * k), b.reals(2), size,
                             b.integers(3))
            }
        });
    }

    void eigenvalues(const Staged& a, Binding values, bool has_vectors) override {
        const int n = a.rows, count = a.count;
        const cusolverEigMode_t job = job_of(has_vectors);
        const bool is_jacobi = count > 1 && n <= largest_batched_jacobi;
        const int size = work_size([&](Handles& handles, int* found) {
            if (is_jacobi) {
                TENON_SOLVER(syevjBatched_bufferSize, job, lower, n, nullptr, n, nullptr, found,
                             handles.symmetric_jacobi, count)
            } else {
                TENON_SOLVER(syevd_bufferSize, job, lower, n, nullptr, n, nullptr, found)
            }
        });
        add({a.elements, values, reals(size), integers(count)}, [=](Handles& handles, Buffers<T> b, void* stream) {
            if (is_jacobi) {
                TENON_SOLVER(syevjBatched, job, lower, n, b.reals(0), n, b.reals(1), b.reals(2), size, b.integers(3),
                             handles.symmetric_jacobi, count)
            }
            for (i64 at = 0; at < count && !is_jacobi; ++at) {
                TENON_SOLVER(syevd, job, lower, n, b.reals(0, at * a.pitch()), n, b.reals(1, at * n), b.reals(2), size,
                             b.integers(3, at))
            }
            require_convergence(b.integers(3), count, stream);
        });
    }

    void singular_values(const Staged& a, Binding values, const Staged& u, const Staged& v, bool has_vectors) override {
        const int m = a.rows, n = a.columns, count = a.count, is_thin = u.columns < m || v.columns < n ? 1 : 0;
        const cusolverEigMode_t job = job_of(has_vectors);
        const bool is_small = std::max(m, n) <= largest_batched_jacobi;
        const int size = work_size([&](Handles& handles, int* found) {
            if (is_small) {
                TENON_SOLVER(gesvdjBatched_bufferSize, job, m, n, nullptr, m, nullptr, nullptr, m, nullptr, n, found,
                             handles.jacobi, count)
            } else {
                TENON_SOLVER(gesvdj_bufferSize, job, is_thin, m, n, nullptr, m, nullptr, nullptr, m, nullptr, n, found,
                             handles.jacobi)
            }
        });
        add({a.elements, values, u.elements, v.elements, reals(size), integers(count)},
            [=](Handles& handles, Buffers<T> b, void* stream) {
                if (is_small) {
                    TENON_SOLVER(gesvdjBatched, job, m, n, b.reals(0), m, b.reals(1), b.reals(2), m, b.reals(3), n,
                                 b.reals(4), size, b.integers(5), handles.jacobi, count)
                }
                for (i64 at = 0; at < count && !is_small; ++at) {
                    TENON_SOLVER(gesvdj, job, is_thin, m, n, b.reals(0, at * a.pitch()), m,
                                 b.reals(1, at * std::min(m, n)), b.reals(2, at * u.pitch()), m,
                                 b.reals(3, at * v.pitch()), n, b.reals(4), size, b.integers(5, at), handles.jacobi)
                }
                require_convergence(b.integers(5), count, stream);
            });
    }

private:
    static constexpr cublasFillMode_t lower = CUBLAS_FILL_MODE_LOWER;

    static bool is_batched(const Staged& a) { return a.count > 1 && a.rows <= largest_batched; }
    static cusolverEigMode_t job_of(bool has_vectors) {
        return has_vectors ? CUSOLVER_EIG_MODE_VECTOR : CUSOLVER_EIG_MODE_NOVECTOR;
    }

    Binding reals(i64 count) { return recipe_.reserve(std::max<i64>(count, 1) * sizeof(T)); }
    Binding integers(i64 count) { return recipe_.reserve(count * sizeof(int)); }

    template <class Query>
    int work_size(Query query) {
        const std::lock_guard lock(handles_.mutex);
        int size = 0;
        query(handles_, &size);
        return size;
    }

    template <class Routine>
    void add(std::vector<Binding> buffers, Routine routine) {
        recipe_.call(std::move(buffers), [&handles = handles_, routine](const u64* addresses, void* stream) {
            const std::lock_guard lock(handles.mutex);
            TENON_CALL(cusolver(), cusolverDnSetStream, handles.solver, static_cast<cudaStream_t>(stream));
            TENON_CALL(cublas(), cublasSetStream_v2, handles.blas, static_cast<cudaStream_t>(stream));
            routine(handles, Buffers<T>{addresses}, stream);
        });
    }

    Recipe& recipe_;
    Handles& handles_ = Handles::current();
};

std::unique_ptr<Solver> make_cusolver(Recipe& recipe, DType dtype) {
    if (!cublas().is_loaded() || !cusolver().is_loaded()) return nullptr;
    if (dtype == DType::f32) return std::make_unique<TypedSolver<float>>(recipe);
    return std::make_unique<TypedSolver<double>>(recipe);
}

}  // namespace

std::optional<Recipe> plan_with_cusolver(const Problem& problem, const Gpu&) {
    return plan_matrices(problem, make_cusolver);
}

}  // namespace tenon::cuda_custom
