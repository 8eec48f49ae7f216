// `solve`, `solve_triangular`, `determinant` and `cholesky`, by Gaussian elimination.
#include "matrix.hpp"

namespace tenon::reference {
namespace {

/// Overwrites `b` with the solution for one triangle of `a`.
void substitute(const Matrix& a, Matrix& b, bool upper, bool unit) {
    const std::int64_t n = a.rows;
    for (std::int64_t step = 0; step < n; ++step) {
        const std::int64_t row = upper ? n - 1 - step : step;
        for (std::int64_t k = upper ? row + 1 : 0; k < (upper ? n : row); ++k) {
            for (std::int64_t column = 0; column < b.columns; ++column) b(row, column) -= a(row, k) * b(k, column);
        }
        for (std::int64_t column = 0; column < b.columns && !unit; ++column) b(row, column) /= a(row, row);
    }
}

/// Makes `a` upper triangular by steps that keep its determinant, and does the same to `b`. Returns 0, or the step from
/// 1 that found no pivot.
std::int64_t eliminate(Matrix& a, Matrix& b) {
    for (std::int64_t step = 0; step < a.rows; ++step) {
        std::int64_t pivot = step;
        for (std::int64_t row = step; row < a.rows; ++row) {
            if (std::fabs(a(row, step)) > std::fabs(a(pivot, step))) pivot = row;
        }
        if (a(pivot, step) == 0) return step + 1;
        for (Matrix* side : {&a, &b}) {
            for (std::int64_t column = 0; column < side->columns && pivot != step; ++column) {
                std::swap((*side)(step, column), (*side)(pivot, column));
                (*side)(pivot, column) *= -1;
            }
        }
        for (std::int64_t row = step + 1; row < a.rows; ++row) {
            const double factor = a(row, step) / a(step, step);
            for (std::int64_t column = step; column < a.columns; ++column) a(row, column) -= factor * a(step, column);
            for (std::int64_t column = 0; column < b.columns; ++column) b(row, column) -= factor * b(step, column);
        }
    }
    return 0;
}

class SolvePlan : public MatrixPlan {
    using MatrixPlan::MatrixPlan;

    void run_matrix(Matrices& operands) const override {
        Matrix &a = operands[0], &b = operands[1];
        const bool is_finite = a.is_finite();
        const std::int64_t info = is_finite ? eliminate(a, b) : 0;
        operands[3](0, 0) = static_cast<double>(info);
        if (!is_finite || info != 0) return;
        substitute(a, b, true, false);
        operands[2] = b;
    }
};

class SolveTriangularPlan : public MatrixPlan {
public:
    explicit SolveTriangularPlan(const Problem& problem)
        : MatrixPlan(problem), upper_(problem.integer("upper") != 0), unit_(problem.integer("unitriangular") != 0) {}

private:
    void run_matrix(Matrices& operands) const override {
        operands[2] = operands[1];
        substitute(operands[0], operands[2], upper_, unit_);
    }

    bool upper_;
    bool unit_;
};

class DeterminantPlan : public MatrixPlan {
    using MatrixPlan::MatrixPlan;

    void run_matrix(Matrices& operands) const override {
        Matrix &a = operands[0], none(a.rows, 0);
        if (!a.is_finite()) return;
        double fraction = eliminate(a, none) == 0 ? 1 : 0;
        double logarithm = fraction == 0 ? -INFINITY : 0;
        int exponent = 0;
        for (std::int64_t at = 0; at < a.rows && fraction != 0; ++at) {
            int more = 0;
            fraction = std::frexp(fraction * a(at, at), &more);
            exponent += more;
            logarithm += std::log(std::fabs(a(at, at)));
        }
        operands[1](0, 0) = std::ldexp(fraction, exponent);
        operands[2](0, 0) = fraction == 0 ? 0 : std::copysign(1.0, fraction);
        operands[3](0, 0) = logarithm;
    }
};

class CholeskyPlan : public MatrixPlan {
    using MatrixPlan::MatrixPlan;

    void run_matrix(Matrices& operands) const override {
        const Matrix& a = operands[0];
        Matrix lower(a.rows, a.rows);
        for (std::int64_t row = 0; row < a.rows; ++row) {
            for (std::int64_t column = 0; column <= row; ++column) {
                double rest = a(row, column);
                for (std::int64_t k = 0; k < column; ++k) rest -= lower(row, k) * lower(column, k);
                lower(row, column) = column < row ? rest / lower(column, column) : std::sqrt(rest);
            }
            operands[2](0, 0) = static_cast<double>(row + 1);
            if (lower(row, row) == 0 || !std::isfinite(lower(row, row))) return;
        }
        operands[1] = lower;
        operands[2](0, 0) = 0;
    }
};

}  // namespace

std::unique_ptr<Plan> prepare_elimination(const Problem& problem) {
    if (problem.op() == "solve") return prepare_as<SolvePlan>(problem);
    if (problem.op() == "solve_triangular") return prepare_as<SolveTriangularPlan>(problem);
    return problem.op() == "cholesky" ? prepare_as<CholeskyPlan>(problem) : prepare_as<DeterminantPlan>(problem);
}

}  // namespace tenon::reference
