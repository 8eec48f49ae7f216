// The errors of the ops that factorise matrices, and of Fourier transforms. A stable kernel's result is exact for an
// input that is slightly off, so each rule says how far the results can move with the input.
#include <tenon/core/error.hpp>

#include <array>
#include <numbers>

#include "error_rules.hpp"
#include "host_array.hpp"
#include "rounding.hpp"

namespace tenon::differential {
namespace {

/// Elements at equal distances, with their bounds.
struct Elements {
    const double* values;
    double* bounds;
    std::int64_t count;
    std::int64_t step = 1;

    double operator[](std::int64_t at) const { return values[at * step]; }
    double norm() const { return norm_of(values); }
    double uncertainty() const { return norm_of(bounds); }

    void allow(double bound) const {
        for (std::int64_t at = 0; at < count; ++at) bounds[at * step] = std::isnan(bound) ? unbounded : bound;
    }

    double norm_of(const double* numbers) const {
        double total = 0;
        for (std::int64_t at = 0; at < count; ++at) total = std::hypot(total, numbers[at * step]);
        return total;
    }
};

/// One operand's share of an item of the batch. A vector is one row.
struct Matrix : Elements {
    std::int64_t rows;
    std::int64_t columns;

    Elements row(std::int64_t at) const { return {values + at * columns, bounds + at * columns, columns}; }
    Elements column(std::int64_t at) const { return {values + at, bounds + at, rows, columns}; }
};

/// At least the largest singular value of any matrix whose elements are no larger than these.
double spectral_bound(const std::vector<double>& elements, std::int64_t columns) {
    std::vector<double> row_sums(elements.size() / columns), column_sums(columns);
    double frobenius = 0;
    for (std::size_t at = 0; at < elements.size(); ++at) {
        frobenius = std::hypot(frobenius, elements[at]);
        row_sums[at / columns] += std::fabs(elements[at]);
        column_sums[at % columns] += std::fabs(elements[at]);
    }
    return std::min(frobenius, std::sqrt(std::ranges::max(row_sums)) * std::sqrt(std::ranges::max(column_sums)));
}

/// Which elements of its first input an op reads.
enum class Read { all, symmetric, lower, upper };

/// The matrix that an op sees, whole, and what kernels may make of it.
struct Input {
    Input(const Matrix& given, DType dtype, Read read, bool has_unit_diagonal) : format(format_of(dtype)) {
        for (std::int64_t at = 0; at < given.count; ++at) {
            const std::int64_t row = at / given.columns, column = at % given.columns;
            const std::int64_t from = read == Read::symmetric && column > row ? column * given.columns + row : at;
            const bool is_fixed = (read == Read::lower && column > row) || (read == Read::upper && column < row) ||
                                  (has_unit_diagonal && row == column);
            values.push_back(!is_fixed ? given.values[from] : row == column ? 1 : 0);
            bounds.push_back(is_fixed ? 0 : given.bounds[from]);
        }
        norm = spectral_bound(values, given.columns);
        inherited = spectral_bound(bounds, given.columns);
        is_triangular = read == Read::lower || read == Read::upper;
        roundings = (8 + std::sqrt(std::max(given.rows, given.columns))) * format.epsilon;
        // Near the ends of the dtype's range, the products of two elements are lost.
        const bool is_in_range = norm == 0 || (norm * norm < format.largest && norm * norm * roundings > format.tiny);
        shift = is_in_range ? inherited + roundings * norm : unbounded;
    }

    bool is_finite() const {
        return std::all_of(values.begin(), values.end(), [](double each) { return std::isfinite(each); });
    }

    Format format;
    std::vector<double> values;
    std::vector<double> bounds;
    bool is_triangular;
    double norm = 0;
    double inherited = 0;
    /// The relative error of a kernel's arithmetic.
    double roundings;
    /// The distance, in the spectral norm, from the matrix that a kernel in effect works on.
    double shift;
};

std::vector<double> inverse_of(const std::vector<double>& values) {
    const std::int64_t n = std::llround(std::sqrt(values.size()));
    std::vector<double> identity(values.size());
    for (std::int64_t at = 0; at < n; ++at) identity[at * (n + 1)] = 1;
    const Array a = host_array(DType::f64, {n, n}, values), b = host_array(DType::f64, {n, n}, identity);
    return to_doubles(apply(*find_op("solve"), {a, b})[0]);
}

/// At least the norm of the inverse of any matrix within `shift` of the square `values`. Unbounded if one is singular.
double gain_of(const std::vector<double>& values, double shift) {
    const double norm = spectral_bound(inverse_of(values), std::llround(std::sqrt(values.size())));
    return 2 * norm * shift < 1 ? norm / (1 - norm * shift) : unbounded;
}

/// The operands after the first input: the other inputs, and then the outputs.
using Others = std::vector<Matrix>;

/// An error in `a x - b` reaches x through the inverse, element by element. Substitution's own roundings stay with the
/// elements of `a`, while pivoting may bring them to any.
void bound_solve(const Input& a, const Others& others) {
    const double gain = gain_of(a.values, a.shift);
    const std::vector<double> inverse = inverse_of(a.values);
    const std::int64_t n = others[0].rows;
    for (std::int64_t at = 0; at < others[0].columns; ++at) {
        const Elements b = others[0].column(at), x = others[1].column(at);
        const bool may_overflow = !(x.norm() * std::max(a.norm, 1.0) < a.format.largest);
        const double whole = may_overflow ? unbounded : gain * (a.shift * x.norm() + b.uncertainty() + a.format.tiny);
        x.allow(whole);
        if (!(whole < unbounded)) continue;
        // What is left over, and what the error in x adds in its turn.
        const double rest =
            gain * ((a.is_triangular ? 0 : a.roundings * a.norm * x.norm()) + a.shift * whole + a.format.tiny) +
            a.format.tiny;
        std::vector<double> residuals(n);
        for (std::int64_t each = 0; each < n * n; ++each) {
            const double own = a.is_triangular ? a.roundings * std::fabs(a.values[each]) : 0;
            residuals[each / n] += (a.bounds[each] + own) * std::fabs(x[each % n]);
        }
        for (std::int64_t row = 0; row < n; ++row) {
            double bound = rest;
            for (std::int64_t k = 0; k < n; ++k)
                bound += std::fabs(inverse[row * n + k]) * (residuals[k] + b.bounds[k * b.step]);
            x.bounds[row * x.step] = std::min(bound, whole);
        }
    }
    if (others.size() > 2 && gain == unbounded) others[2].allow(unbounded);
}

void bound_determinant(const Input& a, const Others& others) {
    const double gain = gain_of(a.values, a.shift), side = std::sqrt(a.values.size());
    const double logarithms = side * (1 + std::fabs(std::log(a.norm)) + std::fabs(std::log(gain)));
    const double error = side * gain * a.shift + format_of(DType::f64).epsilon * logarithms;
    others[0].allow(std::expm1(error) * std::fabs(others[0][0]) + a.format.tiny);
    others[1].allow(gain == unbounded ? unbounded : 0);
    others[2].allow(error);
}

/// Whether it fails is certain unless the matrix is nearly singular, but the step is not.
void bound_cholesky(const Input& a, const Others& others) {
    const double gain = gain_of(a.values, a.shift);
    const bool has_failed = others[1][0] != 0;
    if (has_failed || gain == unbounded) others[1].allow(unbounded);
    if (gain == unbounded) return others[0].allow(unbounded);
    for (std::int64_t at = 0; at < others[0].rows && !has_failed; ++at) {
        Elements row = others[0].row(at);
        row.count = at + 1;
        row.allow(gain * a.shift * row.norm());
    }
}

void bound_qr(const Input& a, const Others& others) {
    const Matrix& r = others[0];
    const std::int64_t side = std::min(r.rows, r.columns);
    std::vector<double> square;
    for (std::int64_t at = 0; at < side * side; ++at) square.push_back(r.row(at / side)[at % side]);
    const double turn = 2 * gain_of(square, a.shift) * a.shift;
    for (std::int64_t at = 0; at < r.columns; ++at) {
        Elements column = r.column(at);
        column.count = std::min(at + 1, side);
        column.allow(turn * column.norm() + a.shift);
    }
    for (std::int64_t at = 0; others.size() > 1 && at < r.rows; ++at)
        others[1].column(at).allow(at < side ? turn : unbounded);
}

/// The bound of the unit vector that goes with value `at`, which has to stay `gap` from any other.
double vector_bound(const Input& a, const Elements& values, std::int64_t at, double gap, const Elements& vector) {
    if (at > 0) gap = std::min(gap, std::fabs(values[at] - values[at - 1]));
    if (at + 1 < values.count) gap = std::min(gap, std::fabs(values[at] - values[at + 1]));
    // By Wedin's theorem, as long as the shift is well within the gap.
    const double bound = std::numbers::sqrt2 * a.shift / std::max(gap - a.shift, 0.0) + a.roundings;
    if (!(bound < 0.25)) return unbounded;

    // Every element that could be the first to reach 0.9 of the largest must be positive.
    double largest = 0;
    for (std::int64_t each = 0; each < vector.count; ++each) largest = std::max(largest, std::fabs(vector[each]));
    for (std::int64_t each = 0; each < vector.count; ++each) {
        const double excess = std::fabs(vector[each]) - 0.9 * largest;
        if (excess >= -2 * bound && vector[each] < bound) return unbounded;
        if (excess > 2 * bound) break;
    }
    return bound;
}

void bound_eigh(const Input& a, const Others& others) {
    others[0].allow(a.shift);
    for (std::int64_t at = 0; others.size() > 1 && at < others[0].count; ++at)
        others[1].column(at).allow(vector_bound(a, others[0], at, unbounded, others[1].column(at)));
}

void bound_svd(const Input& a, const Others& others) {
    others[0].allow(a.shift);
    if (others.size() == 1) return;
    others[1].allow(unbounded);
    others[2].allow(unbounded);
    for (std::int64_t at = 0; at < others[0].count; ++at) {
        const double bound = vector_bound(a, others[0], at, others[0][at], others[2].row(at));
        others[1].column(at).allow(bound);
        others[2].row(at).allow(bound);
    }
}

void bound_each_matrix(const Estimates& inputs, Estimates& outputs, void (*rule)(const Input&, const Others&),
                       Read read = Read::all, bool has_unit_diagonal = false) {
    const Shape& shape = inputs[0].values.shape();
    const std::int64_t count = shape.part(0, shape.size() - 2).numel();
    Estimates given = inputs;
    std::vector<Estimate*> operands;
    std::vector<std::vector<double>> values;
    for (Estimates* side : {&given, &outputs}) {
        for (Estimate& each : *side) {
            operands.push_back(&each);
            values.push_back(to_doubles(each.values));
        }
    }
    for (std::int64_t number = 0; number < count; ++number) {
        Others others;
        for (std::size_t at = 0; at < operands.size(); ++at) {
            const Shape& own = operands[at]->values.shape();
            const std::int64_t size = own.numel() / count, columns = own.size() + 2 > shape.size() ? own.back() : 1;
            others.push_back(
                {{&values[at][number * size], &operands[at]->bounds[number * size], size}, size / columns, columns});
        }
        const Input a(others[0], inputs[0].dtype, read, has_unit_diagonal);
        others.erase(others.begin());
        if (a.is_finite()) {
            rule(a, others);
        } else if (a.inherited == unbounded || read == Read::lower || read == Read::upper) {
            for (const Matrix& each : others) each.allow(unbounded);
        } else if (rule == bound_cholesky) {
            others[1].allow(unbounded);
        }
    }
}

template <void (*rule)(const Input&, const Others&), Read read = Read::all>
void bound_matrices(const Attributes& /*attributes*/, const Estimates& inputs, Estimates& outputs) {
    bound_each_matrix(inputs, outputs, rule, read);
}

void bound_solve_triangular(const Attributes& attributes, const Estimates& inputs, Estimates& outputs) {
    bound_each_matrix(inputs, outputs, bound_solve, attributes.integer("upper") != 0 ? Read::upper : Read::lower,
                      attributes.integer("unitriangular") != 0);
}

/// Where each line of a signal starts, and where its numbers lie from there.
std::array<std::vector<std::int64_t>, 2> lines_of(const Array& signal, std::int64_t axis, bool is_complex) {
    Shape kept = signal.shape(), along = Shape::filled(kept.size(), 1);
    std::swap(kept[axis], along[axis]);
    if (is_complex) std::swap(kept.back(), along.back());
    return {element_offsets(kept, signal.strides()), element_offsets(along, signal.strides())};
}

/// Those of small butterflies add up as a random walk does. A larger prime factor takes a long sum or a convolution.
double transform_roundings(std::int64_t size) {
    const double levels = std::log2(size);
    for (const int factor : {2, 3, 5, 7}) {
        while (size > 1 && size % factor == 0) size /= factor;
    }
    return size == 1 ? 1 + std::sqrt(levels) : 2 + levels;
}

/// Each level of a fast transform loses a rounding of its partial sums, which are as large as the line's norm, or where
/// they add up as its largest result.
void bound_fft(const Attributes& attributes, const Estimates& inputs, Estimates& outputs) {
    const bool is_real = attributes.integer("real") != 0, is_inverse = attributes.integer("inverse") != 0;
    const auto [starts, steps] = lines_of(inputs[0].values, attributes.integer("axis"), !is_real || is_inverse);
    const auto [targets, places] = lines_of(outputs[0].values, attributes.integer("axis"), !is_real || !is_inverse);
    const std::vector<double> values = to_doubles(inputs[0].values), results = to_doubles(outputs[0].values);
    const Format format = format_of(inputs[0].dtype);
    const auto size = static_cast<double>(attributes.integer("size"));
    const double roundings = transform_roundings(attributes.integer("size"));
    const double weight = attributes.real("scale") * (is_real && is_inverse ? 2 : 1);
    for (std::size_t line = 0; line < starts.size(); ++line) {
        double norm = 0, inherited = 0;
        for (const std::int64_t step : steps) {
            norm = std::hypot(norm, values[starts[line] + step]);
            inherited += inputs[0].bounds[starts[line] + step];
        }
        double largest = 0;
        for (const std::int64_t place : places) largest = std::max(largest, std::fabs(results[targets[line] + place]));
        const double own = roundings * format.epsilon * (norm + largest / weight) + size * format.tiny;
        const double bound = 4 * size * norm < format.largest ? weight * (inherited + own) : unbounded;
        for (const std::int64_t place : places) outputs[0].bounds[targets[line] + place] = bound;
    }
}

}  // namespace

Rule normwise_rule_of(std::string_view op) {
    constexpr std::pair<std::string_view, Rule> rules[] = {
        {"solve", bound_matrices<bound_solve>},
        {"solve_triangular", bound_solve_triangular},
        {"determinant", bound_matrices<bound_determinant>},
        {"cholesky", bound_matrices<bound_cholesky, Read::symmetric>},
        {"qr", bound_matrices<bound_qr>},
        {"eigh", bound_matrices<bound_eigh, Read::symmetric>},
        {"svd", bound_matrices<bound_svd>},
        {"fft", bound_fft}};
    for (const auto& [name, rule] : rules) {
        if (name == op) return rule;
    }
    fail("the oracle has no rule for the error of ", op);
}

}  // namespace tenon::differential
