// `qr` by Householder's reflections, and `eigh` and `svd` by Jacobi's rotations.
#include <cfloat>

#include "matrix.hpp"

namespace tenon::reference {
namespace {

/// Jacobi's method doubles its digits in each of its last sweeps, and takes about ten.
constexpr int most_sweeps = 60;

/// Brings the largest magnitude near 1, so that squares stay in range. Returns the power of two that undoes it.
int normalise(Matrix& a) {
    double largest = 0;
    for (const double each : a.elements) largest = std::max(largest, std::fabs(each));
    const int exponent = largest > 0 ? std::ilogb(largest) : 0;
    for (double& each : a.elements) each = std::ldexp(each, -exponent);
    return exponent;
}

double dot_of_rows(const Matrix& a, std::int64_t first, std::int64_t second) {
    double total = 0;
    for (std::int64_t column = 0; column < a.columns; ++column) total += a(first, column) * a(second, column);
    return total;
}

void negate_row(Matrix& a, std::int64_t row) {
    for (std::int64_t column = 0; column < a.columns; ++column) a(row, column) *= -1;
}

/// Reflects each column of `a` in the plane whose unit normal is a row of `normals`.
void reflect(Matrix& a, const Matrix& normals, std::int64_t step) {
    for (std::int64_t column = 0; column < a.columns; ++column) {
        double along = 0;
        for (std::int64_t row = step; row < a.rows; ++row) along += normals(step, row) * a(row, column);
        for (std::int64_t row = step; row < a.rows; ++row) a(row, column) -= 2 * along * normals(step, row);
    }
}

/// Turns `a` into R, and returns the first `count` columns of Q.
Matrix triangulate(Matrix& a, std::int64_t count) {
    Matrix normals(std::min(a.rows, a.columns), a.rows), q = Matrix::identity(a.rows, count);
    for (std::int64_t step = 0; step < normals.rows; ++step) {
        double length = 0;
        for (std::int64_t row = step; row < a.rows; ++row) length = std::hypot(length, a(row, step));
        if (length > DBL_MIN) {
            for (std::int64_t row = step; row < a.rows; ++row) normals(step, row) = a(row, step) / length;
            normals(step, step) += std::copysign(1.0, a(step, step));
            length = std::sqrt(dot_of_rows(normals, step, step));
            for (std::int64_t row = step; row < a.rows; ++row) normals(step, row) /= length;
            reflect(a, normals, step);
        }
        for (std::int64_t row = step + 1; row < a.rows; ++row) a(row, step) = 0;
        if (a(step, step) >= 0) continue;
        negate_row(a, step);
        if (step < count) q(step, step) = -1;
    }
    for (std::int64_t step = normals.rows; step-- > 0;) reflect(q, normals, step);
    return q;
}

/// The rotation that makes the symmetric matrix [[first, mixed], [mixed, second]] diagonal.
struct Rotation {
    Rotation(double first, double second, double mixed) {
        const double ratio = (second - first) / (2 * mixed);
        const double tangent = std::copysign(1.0, ratio) / (std::fabs(ratio) + std::hypot(1.0, ratio));
        cosine = 1 / std::hypot(1.0, tangent);
        sine = cosine * tangent;
    }

    void turn(double& x, double& y) const {
        const double old_x = x;
        x = cosine * x - sine * y;
        y = sine * old_x + cosine * y;
    }

    void turn_rows(Matrix& a, std::int64_t first, std::int64_t second) const {
        for (std::int64_t column = 0; column < a.columns; ++column) turn(a(first, column), a(second, column));
    }

    double cosine;
    double sine;
};

/// Calls `rotate` on each pair of `count` rows, again and again, until it returns false for all.
template <class Rotate>
void sweep(std::int64_t count, const Rotate& rotate) {
    for (int round = 0; round < most_sweeps; ++round) {
        bool has_changed = false;
        for (std::int64_t second = 1; second < count; ++second) {
            for (std::int64_t first = 0; first < second; ++first) has_changed |= rotate(first, second);
        }
        if (!has_changed) return;
    }
    throw std::runtime_error("the rotations did not converge");
}

/// The rows of `a`, in the order in which their `keys` ascend.
Matrix sorted_rows(const Matrix& a, const std::vector<double>& keys) {
    Dims order(a.rows);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](auto first, auto second) { return keys[first] < keys[second]; });
    Matrix sorted(a.rows, a.columns);
    for (std::int64_t row = 0; row < a.rows; ++row)
        std::copy_n(&a.elements[order[row] * a.columns], a.columns, &sorted(row, 0));
    return sorted;
}

/// Negates a row if its first element with 0.9 of the largest magnitude is negative, and returns whether it did.
bool settle_sign(Matrix& a, std::int64_t row) {
    double largest = 0;
    for (std::int64_t column = 0; column < a.columns; ++column) largest = std::max(largest, std::fabs(a(row, column)));
    std::int64_t first = 0;
    while (std::fabs(a(row, first)) < 0.9 * largest) ++first;
    const bool is_negative = a(row, first) < 0;
    if (is_negative) negate_row(a, row);
    return is_negative;
}

class QRPlan : public MatrixPlan {
    using MatrixPlan::MatrixPlan;

    void run_matrix(Matrices& operands) const override {
        Matrix &a = operands[0], &r = operands[1];
        if (!a.is_finite()) return;
        const bool has_q = operands.size() > 2;
        const Matrix q = triangulate(a, has_q ? r.rows : 0);
        std::copy_n(a.elements.begin(), r.elements.size(), r.elements.begin());
        if (has_q) operands[2] = q;
    }
};

class EighPlan : public MatrixPlan {
    using MatrixPlan::MatrixPlan;

    void run_matrix(Matrices& operands) const override {
        Matrix& a = operands[0];
        const std::int64_t n = a.rows;
        for (std::int64_t row = 0; row < n; ++row) {
            for (std::int64_t column = 0; column < row; ++column) a(column, row) = a(row, column);
        }
        if (!a.is_finite()) return;
        const int exponent = normalise(a);
        Matrix vectors = Matrix::identity(n, n);
        sweep(n, [&](std::int64_t first, std::int64_t second) {
            if (std::fabs(a(first, second)) <= DBL_EPSILON / static_cast<double>(n)) return false;
            const Rotation rotation(a(first, first), a(second, second), a(first, second));
            rotation.turn_rows(a, first, second);
            for (std::int64_t row = 0; row < n; ++row) rotation.turn(a(row, first), a(row, second));
            a(first, second) = a(second, first) = 0;
            rotation.turn_rows(vectors, first, second);
            return true;
        });
        std::vector<double>& values = operands[1].elements;
        for (std::int64_t at = 0; at < n; ++at) values[at] = std::ldexp(a(at, at), exponent);
        vectors = sorted_rows(vectors, values);
        std::sort(values.begin(), values.end());
        for (std::int64_t row = 0; row < n; ++row) settle_sign(vectors, row);
        if (operands.size() > 2) operands[2] = vectors.transposed();
    }
};

/// Rotates the rows of the matrix, or if they are fewer its columns, until they are orthogonal. Their lengths are then
/// the values, their directions one set of vectors, and the rotations the other.
class SVDPlan : public MatrixPlan {
    using MatrixPlan::MatrixPlan;

    void run_matrix(Matrices& operands) const override {
        if (!operands[0].is_finite()) return;
        const bool is_tall = operands[0].rows > operands[0].columns;
        Matrix a = is_tall ? operands[0].transposed() : operands[0];
        const int exponent = normalise(a);
        Matrix rotations = orthogonalise_rows(a);
        std::vector<double>& values = operands[1].elements;
        for (std::int64_t at = 0; at < a.rows; ++at) values[at] = -std::sqrt(dot_of_rows(a, at, at));
        a = sorted_rows(a, values).transposed();
        rotations = sorted_rows(rotations, values);
        std::sort(values.begin(), values.end());
        for (double& value : values) value = std::ldexp(-value, exponent);
        if (operands.size() == 2) return;

        // Q has the directions, and also vectors for the lines of length 0 and for the rest of a full basis.
        Matrix directions = triangulate(a, is_tall ? operands[2].columns : operands[3].rows).transposed();
        Matrix &left = is_tall ? directions : rotations, &right = is_tall ? rotations : directions;
        for (std::int64_t row = 0; row < rotations.rows; ++row) {
            if (settle_sign(right, row)) negate_row(left, row);
        }
        operands[2] = left.transposed();
        operands[3] = right;
    }

    static Matrix orthogonalise_rows(Matrix& a) {
        Matrix rotations = Matrix::identity(a.rows, a.rows);
        const double tolerance = 2 * DBL_EPSILON * std::sqrt(a.columns), negligible = std::pow(DBL_EPSILON, 4);
        sweep(a.rows, [&](std::int64_t first, std::int64_t second) {
            const double x = dot_of_rows(a, first, first), y = dot_of_rows(a, second, second);
            const double mixed = dot_of_rows(a, first, second);
            if (std::min(x, y) <= negligible || std::fabs(mixed) <= tolerance * std::sqrt(x * y)) return false;
            const Rotation rotation(x, y, mixed);
            rotation.turn_rows(a, first, second);
            rotation.turn_rows(rotations, first, second);
            return true;
        });
        return rotations;
    }
};

}  // namespace

std::unique_ptr<Plan> prepare_orthogonal(const Problem& problem) {
    if (problem.op() == "qr") return prepare_as<QRPlan>(problem);
    return problem.op() == "eigh" ? prepare_as<EighPlan>(problem) : prepare_as<SVDPlan>(problem);
}

}  // namespace tenon::reference
