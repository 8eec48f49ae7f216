// `solve`, `solve_triangular`, `determinant` and `cholesky`. Large matrices are bound by OpenBLAS's products.
#include <numbers>

#include "matmul/gemm.hpp"
#include "matrix_plan.hpp"

namespace tenon::onednn {
namespace {

using lapack::Int;

/// The plans that start with an LU factorisation.
template <class T>
class PivotingPlan : public MatrixPlan {
protected:
    explicit PivotingPlan(const Problem& problem)
        : MatrixPlan(problem, 2), factors_(reserve<T>(rows_ * rows_)), pivots_(reserve<Int>(rows_)) {}

    /// 0, or the step from 1 that found no pivot, or -1 if the matrix is not finite.
    Int factorise(const Part& a, std::byte* scratch) const {
        a.load(factors_.in(scratch), {1, rows_});
        Int info = -1;
        if (are_finite(factors_.in(scratch), rows_ * rows_))
            lapack::getrf<T>(rows_, rows_, factors_.in(scratch), rows_, pivots_.in(scratch), info);
        return info;
    }

    Slot<T> factors_;
    Slot<Int> pivots_;
};

template <class T>
class SolvePlan : public PivotingPlan<T> {
public:
    explicit SolvePlan(const Problem& problem)
        : PivotingPlan<T>(problem), sides_(this->template reserve<T>(this->rows_ * this->operand(1).columns)) {}

private:
    void run_matrix(const Part* operands, std::byte* scratch) const override {
        const Int n = this->rows_;
        Int info = this->factorise(operands[0], scratch);
        operands[3].fill<std::int32_t>(std::max<Int>(info, 0));
        if (info != 0) return operands[2].fill<T>(NAN);
        T* x = sides_.in(scratch);
        operands[1].load(x, {1, n});
        lapack::getrs<T>("N", n, operands[1].columns, this->factors_.in(scratch), n, this->pivots_.in(scratch), x, n,
                         info, 1);
        operands[2].store(x, {1, n});
    }

    MatrixPlan::Slot<T> sides_;
};

template <class T>
class DeterminantPlan : public PivotingPlan<T> {
public:
    explicit DeterminantPlan(const Problem& problem) : PivotingPlan<T>(problem) {}

private:
    void run_matrix(const Part* operands, std::byte* scratch) const override {
        const Int info = this->factorise(operands[0], scratch);
        // The exponent is kept apart, so that no partial product overflows.
        double fraction = info == 0 ? 1 : info > 0 ? 0 : NAN;
        int exponent = 0;
        for (Int at = 0; at < this->rows_ && info == 0; ++at) {
            const double pivot = this->factors_.in(scratch)[at * (this->rows_ + 1)];
            int more = 0;
            fraction = std::frexp(fraction * (this->pivots_.in(scratch)[at] == at + 1 ? pivot : -pivot), &more);
            exponent += more;
        }
        operands[1].fill<T>(std::ldexp(fraction, exponent));
        operands[2].fill<T>(fraction > 0 ? 1 : fraction < 0 ? -1 : fraction);
        operands[3].fill<T>(std::log(2 * std::fabs(fraction)) + (exponent - 1) * std::numbers::ln2);
    }
};

template <class T>
class SolveTriangularPlan : public MatrixPlan {
public:
    explicit SolveTriangularPlan(const Problem& problem)
        : MatrixPlan(problem, 1),
          is_upper_(problem.integer("upper") != 0),
          diagonal_(problem.integer("unitriangular") != 0 ? CblasUnit : CblasNonUnit),
          layout_(MatrixLayout::of(rows_, rows_, operand(0).steps)),
          triangle_(reserve<T>(layout_ ? 0 : rows_ * rows_)),
          sides_(reserve<T>(rows_ * operand(1).columns)) {}

private:
    void run_matrix(const Part* operands, std::byte* scratch) const override {
        // Copying the matrix would cost more than solving for a few columns.
        const T* a = layout_ ? reinterpret_cast<const T*>(operands[0].data) : triangle_.in(scratch);
        if (!layout_) operands[0].load(triangle_.in(scratch), {rows_, 1});
        const auto [is_transposed, leading] = layout_.value_or(MatrixLayout{false, rows_});
        const CBLAS_UPLO triangle = is_upper_ != is_transposed ? CblasUpper : CblasLower;
        const CBLAS_TRANSPOSE order = is_transposed ? CblasTrans : CblasNoTrans;
        const std::int64_t count = operands[1].columns;
        T* x = sides_.in(scratch);
        operands[1].load(x, {count, 1});
        if (rows_ <= small_side) {
            substitute(a, is_transposed ? Steps{1, leading} : Steps{leading, 1}, x, count);
        } else if (count == 1) {
            lapack::trsv<T>(CblasRowMajor, triangle, order, diagonal_, rows_, a, leading, x, 1);
        } else {
            lapack::trsm<T>(CblasRowMajor, CblasLeft, triangle, order, diagonal_, rows_, count, 1, a, leading, x,
                            count);
        }
        operands[2].store(x, {count, 1});
    }

    /// Up to here a call of OpenBLAS, which takes a lock that all threads share, costs more than the arithmetic.
    static constexpr Int small_side = 8;

    void substitute(const T* a, Steps steps, T* x, std::int64_t count) const {
        for (Int done = 0; done < rows_; ++done) {
            const Int row = is_upper_ ? rows_ - 1 - done : done, first = is_upper_ ? row + 1 : 0;
            T* const own = x + row * count;
            for (Int known = first; known < first + done; ++known) {
                const T factor = a[row * steps.row + known * steps.column];
#pragma omp simd
                for (std::int64_t at = 0; at < count; ++at) own[at] -= factor * x[known * count + at];
            }
            if (diagonal_ == CblasUnit) continue;
            const T pivot = a[row * (steps.row + steps.column)];
#pragma omp simd
            for (std::int64_t at = 0; at < count; ++at) own[at] /= pivot;
        }
    }

    bool is_upper_;
    CBLAS_DIAG diagonal_;
    std::optional<MatrixLayout> layout_;
    Slot<T> triangle_;
    Slot<T> sides_;
};

template <class T>
class CholeskyPlan : public MatrixPlan {
public:
    explicit CholeskyPlan(const Problem& problem) : MatrixPlan(problem, 0.5), factor_(reserve<T>(rows_ * rows_)) {}

private:
    void run_matrix(const Part* operands, std::byte* scratch) const override {
        const Int n = rows_;
        T* a = factor_.in(scratch);
        operands[0].load(a, {1, n});
        Int info = 0;
        lapack::potrf<T>("L", n, a, n, info, 1);
        // OpenBLAS goes on past a NaN, which reaches the diagonal in its row.
        for (Int at = 0; at < (info == 0 ? n : info); ++at) {
            if (!std::isfinite(a[at * (n + 1)])) info = at + 1;
            std::fill_n(a + at * n, at, 0);
        }
        operands[2].fill<std::int32_t>(info);
        info == 0 ? operands[1].store(a, {1, n}) : operands[1].fill<T>(NAN);
    }

    Slot<T> factor_;
};

}  // namespace

std::unique_ptr<Plan> prepare_elimination(const Problem& problem) {
    if (problem.op() == "solve") return prepare_for_dtype<SolvePlan>(problem);
    if (problem.op() == "solve_triangular") return prepare_for_dtype<SolveTriangularPlan>(problem);
    if (problem.op() == "cholesky") return prepare_for_dtype<CholeskyPlan>(problem);
    return prepare_for_dtype<DeterminantPlan>(problem);
}

}  // namespace tenon::onednn
