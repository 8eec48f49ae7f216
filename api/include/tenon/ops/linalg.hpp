// Linear algebra on f32 and f64 matrices, which are the last two axes. Any axes before them are a batch.
#pragma once

#include <tenon/tensor.hpp>

#pragma GCC visibility push(default)
namespace tenon::linalg {

/// A matrix is singular, or is not positive definite.
class LinAlgError : public Error {
public:
    using Error::Error;
    ~LinAlgError() override;
};

/// What the `_ex` functions return, which neither throw LinAlgError nor read a value. `info` has an i32 for each
/// matrix: 0, or the step of the factorisation, from 1, at which it failed. That matrix's result is then NaN.
struct ResultAndInfo {
    Tensor result;
    Tensor info;
};

/// Options of `solve`.
struct SolveOptions {
    /// False solves `X A = B`.
    bool left = true;
};

/// The X of `A X = B`; batches broadcast. B is taken for vectors if it is 1-d, or has A's shape without the last axis.
Tensor solve(const Tensor& a, const Tensor& b, const SolveOptions& options = {});
ResultAndInfo solve_ex(const Tensor& a, const Tensor& b, const SolveOptions& options = {});

/// Options of `solve_triangular`.
struct SolveTriangularOptions {
    /// The triangle that is read. It has to be given.
    Flag upper;
    bool left = true;
    /// Takes the diagonal for ones.
    bool unitriangular = false;
};

/// `solve` for a triangular A and a matrix B. A zero on the diagonal gives infinities or NaN.
Tensor solve_triangular(const Tensor& a, const Tensor& b, const SolveTriangularOptions& options);

/// The inverse.
Tensor inv(const Tensor& a);
ResultAndInfo inv_ex(const Tensor& a);

/// Options of `cholesky` and `cholesky_solve`.
struct CholeskyOptions {
    /// The factor is the upper triangular U of `A = U^T U`.
    bool upper = false;
};

/// The lower triangular L of a positive definite `A = L L^T`. Only the factor's triangle of A is read.
Tensor cholesky(const Tensor& a, const CholeskyOptions& options = {});
ResultAndInfo cholesky_ex(const Tensor& a, const CholeskyOptions& options = {});

/// The determinant.
Tensor det(const Tensor& a);

/// A determinant as `sign * exp(logabsdet)`, which cannot overflow. A singular matrix has 0 and -inf.
struct Slogdet {
    Tensor sign;
    Tensor logabsdet;
};

Slogdet slogdet(const Tensor& a);

/// `A` multiplied `n` times by itself, or for a negative `n` its inverse.
Tensor matrix_power(const Tensor& a, std::int64_t n);

/// For `[m, n]`, Q has min(m, n) columns, or m if it is `complete`. With `r` it is empty.
enum class QRMode { reduced, complete, r };

/// Q has orthonormal columns, and R is upper triangular with no negative number on its diagonal.
struct QR {
    Tensor Q;
    Tensor R;
};

QR qr(const Tensor& a, QRMode mode = QRMode::reduced);

/// Ascending values, and their vectors as columns. In each vector, the first element that has at least 0.9 of the
/// largest magnitude is positive.
struct Eigh {
    Tensor eigenvalues;
    Tensor eigenvectors;
};

/// Of a symmetric matrix, whose lower ('L') or upper ('U') triangle is read.
Eigh eigh(const Tensor& a, char uplo = 'L');
Tensor eigvalsh(const Tensor& a, char uplo = 'L');

/// `A = U diag(S) Vh`, with S descending. The rows of Vh have their signs by the rule of `Eigh`.
struct SVD {
    Tensor U;
    Tensor S;
    Tensor Vh;
};

/// With `full_matrices`, U and Vh are square. Without, they have one vector for each singular value.
SVD svd(const Tensor& a, Flag full_matrices = true);
Tensor svdvals(const Tensor& a);

/// A singular value counts as zero unless it is above `atol`, and above `rtol` times the largest.
struct RankOptions {
    double atol = 0;
    /// By default the dtype's epsilon times the longer side, or 0 if `atol` is positive.
    std::optional<double> rtol = {};
};

/// The Moore-Penrose pseudoinverse.
Tensor pinv(const Tensor& a, const RankOptions& options = {});

/// The number of singular values that count, as i64.
Tensor matrix_rank(const Tensor& a, const RankOptions& options = {});

/// `gelsy` is faster, but reads a value. `gelsd` also gives the singular values and the residuals.
enum class LstsqDriver { gelsy, gelsd };

/// Options of `lstsq`.
struct LstsqOptions {
    /// As `RankOptions::rtol`.
    std::optional<double> rcond = {};
    LstsqDriver driver = LstsqDriver::gelsy;
};

/// What `lstsq` finds. What its driver does not give is empty.
struct Lstsq {
    Tensor solution;
    /// The squared error of each column, if A is taller than wide.
    Tensor residuals;
    Tensor rank;
    /// They have no gradient.
    Tensor singular_values;
};

/// The X of least norm among those that minimise `|A X - B|`. B is as in `solve`.
Lstsq lstsq(const Tensor& a, const Tensor& b, const LstsqOptions& options = {});

/// `sum(abs(x)^ord)^(1 / ord)` of any floating dtype, with its limits at both infinities. 0 counts the nonzero
/// elements.
Tensor vector_norm(const Tensor& x, double ord = 2, const Axes& dims = {}, Flag keepdim = false);

/// The norm "fro" or "nuc" of the matrices along two axes.
Tensor matrix_norm(const Tensor& a, std::string_view ord = "fro", const Axes& dims = {-2, -1}, Flag keepdim = false);

/// The largest sum of a column's magnitudes (1), of a row's (infinity), or singular value (2). Negated, the smallest.
Tensor matrix_norm(const Tensor& a, double ord, const Axes& dims = {-2, -1}, Flag keepdim = false);

}  // namespace tenon::linalg

namespace tenon {

/// The X of `A X = B` for a matrix B, given A's Cholesky factor.
Tensor cholesky_solve(const Tensor& b, const Tensor& factor, const linalg::CholeskyOptions& options = {});

}  // namespace tenon
#pragma GCC visibility pop
