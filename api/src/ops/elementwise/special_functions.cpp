// The gamma function's family and the inverse error function, each as one formula with as many terms as its dtype
// needs.
#include <tenon/ops.hpp>
#include <tenon/pointwise.hpp>

#include <cmath>
#include <numbers>

#include "polynomial.hpp"
#include "tensor/promotion.hpp"

namespace tenon {
namespace {

using internal::polynomial;
using std::numbers::pi;

/// The Bernoulli numbers B2, B4... from which the asymptotic series are made.
constexpr double bernoulli_numbers[] = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                        5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};

// clang-format off
/// Chebyshev's coefficients of lgamma(2 + z) / z, in 2 z, for |z| up to a half.
constexpr double lgamma_near_two[] = {
    0.41418612492156676, 0.16322170068760064, -0.00865897239412628, 6.7275157260015e-04, -6.139556963628e-05,
    6.11006579700e-06, -6.4100030338e-07, 6.962242693e-08, -7.74724873e-09, 8.7740751e-10, -1.0070267e-10,
    1.167860e-11, -1.36569e-12, 1.6079e-13, -1.904e-14, 2.27e-15, -2.7e-16, 3.2e-17};

/// Those of erfinv(y) / (y sqrt(w)), in log(w) for w = 6 - log(1 - y^2) from 6 to 43, which no f64 below 1 exceeds.
constexpr double erfinv_ratio[] = {
    0.68698611596773684, 0.2732544713273326, -0.05833269833521867, 0.00127637480290354, 0.00521676997162417,
    -0.00252448913833981, 3.8159960479669e-04, 2.5627256313389e-04, -1.8851225429943e-04, 3.583857581368e-05,
    2.085404693405e-05, -1.573347141196e-05, 2.39118862436e-06, 2.07005791643e-06, -1.26030818976e-06, 9.450429243e-08,
    1.9727370175e-07, -9.142632498e-08, -1.25231675e-09, 1.683536573e-08, -6.18246028e-09, -6.1997970e-10,
    1.34735597e-09, -4.1934814e-10, -7.829018e-11, 1.0834366e-10, -2.892985e-11, -8.60107e-12, 8.84058e-12,
    -1.90516e-12, -8.9877e-13, 7.1069e-13, -1.1259e-13, -8.795e-14, 5.560e-14, -5.58e-15, -8.14e-15, 4.26e-15,
    -1.7e-16, -7.3e-16, 3.2e-16};

/// For f32, minimax polynomials of erfinv(y) / y in half as many steps, from the highest power down. With
/// w = -log(1 - y^2), they are in w - 2.5 for w under 5, and beyond in sqrt(w) - 3.
constexpr double erfinv_centre[] = {
    -8.79104549e-09, 2.32326777e-08, 4.66170529e-07, -3.46270512e-06, -4.96334732e-06, 0.000218344441, -0.00125274188,
    -0.00417738678, 0.246640286, 1.50140936};
constexpr double erfinv_tail[] = {
    -0.000190651567, 9.90694287e-05, 0.00133584817, -0.00367247111, 0.00574541387, -0.00762233153, 0.00943808203,
    1.00167405, 2.83297693};
// clang-format on

bool is_f64(Value /*x*/) {
    return expression::working_type() == DType::f64;
}

bool is_f64(const Tensor& x) {
    return x.dtype() == DType::f64;
}

/// Clenshaw's sum at `t` in [-1, 1]. In f32 the first `few` terms are enough.
Value chebyshev(std::span<const double> coefficients, std::size_t few, Value t) {
    std::size_t at = (is_f64(t) ? coefficients.size() : few) - 1;
    Value last = coefficients[at], earlier = 0;
    const Value twice = 2 * t;
    while (--at > 0) earlier = std::exchange(last, twice * last + (coefficients[at] - earlier));
    return t * last + (coefficients[0] - earlier);
}

/// From here on, `asymptotic_series` is exact to the dtype.
template <class T>
int series_start(const T& x) {
    return is_f64(x) ? 10 : 5;
}

/// The sum of B(n) / (divisor(n) x^(n - 2)) over n = 2, 4...
template <class T>
T asymptotic_series(const T& inverse, int (*divisor)(int)) {
    const auto coefficient = [&](int term) { return bernoulli_numbers[term] / divisor(2 * term + 2); };
    const T square = inverse * inverse;
    int term = is_f64(inverse) ? 7 : 3;
    T total = square * coefficient(term);
    while (--term > 0) total = square * (total + coefficient(term));
    return total + coefficient(0);
}

/// Small arguments are taken to the series about 2 by the recurrence, which keeps the digits near the roots at 1 and 2.
Value log_gamma(Value x) {
    const Value is_reflected = x < -0.5, a = where(is_reflected, -x, x);
    const Value whole = round(a), z = a - whole;
    Value factors = where(whole == 0, abs(a) * (1 + a), where(whole == 1, a, 1));
    for (int k = 1; k + 2 <= series_start(x); ++k) factors = factors * where(whole >= k + 2, a - k, 1);

    const Value is_large = a >= series_start(x), logarithm = log(where(is_large, a, factors));
    const Value small = z * chebyshev(lgamma_near_two, 9, 2 * z) + where(whole < 2, -logarithm, logarithm);
    const Value large = (a - 0.5) * (logarithm - 1) + (std::log(2 * pi) - 1) / 2 +
                        asymptotic_series(1 / a, [](int n) { return n * (n - 1); }) * (1 / a);
    const Value direct = where(is_large, large, small);
    return where(is_reflected, where(a == whole, INFINITY, log(pi / abs(a * sin(pi * z))) - direct), direct);
}

Value psi(Value x) {
    const Value a = where(x < 0, 1 - x, x), far = a + series_start(x), inverse = 1 / far;
    Value total = inverse * (0.5 + inverse * asymptotic_series(inverse, [](int n) { return n; }));
    for (int k = series_start(x) - 1; k > 0; --k) total = total + 1 / (a + k);
    const Value direct = log(far) - total - 1 / a, fraction = x - round(x);
    return where(x < 0, where(fraction == 0, NAN, direct - pi * cos(pi * fraction) / sin(pi * fraction)), direct);
}

Tensor psi(const Tensor& x) {
    return digamma(x);
}

/// The derivative of `psi`. On tensors it can be differentiated any number of times.
template <class T>
T trigamma(const T& x) {
    const T a = where(x < 0, 1 - x, x), inverse = 1 / (a + series_start(x));
    T total = inverse * (1 + inverse * (0.5 + inverse * asymptotic_series(inverse, [](int) { return 1; })));
    for (int k = series_start(x) - 1; k >= 0; --k) total = total + 1 / ((a + k) * (a + k));
    const T cosecant = pi / sin(pi * where(x < 0, x - round(x), 0.5));
    return where(x < 0, cosecant * cosecant - total, total);
}

Value inverse_erf_ratio(Value logarithm) {
    if (!is_f64(logarithm))
        return where(logarithm > -5, polynomial(erfinv_centre, -2.5 - logarithm),
                     polynomial(erfinv_tail, sqrt(-logarithm) - 3));
    const Value w = 6 - logarithm;
    return sqrt(w) * chebyshev(erfinv_ratio, std::size(erfinv_ratio), log(w / 6) * (2 / std::log(43.0 / 6)) - 1);
}

Value inverse_erf(Value y) {
    return y * where(abs(y) == 1, INFINITY, inverse_erf_ratio(log((1 - y) * (1 + y))));
}

DType special_type(const Tensor& input) {
    return internal::autocast_up(floating_result_type({input}));
}

}  // namespace

Tensor lgamma(const Tensor& input) {
    return pointwise(
        "lgamma", special_type(input), {input}, [](Value x) { return log_gamma(x); },
        [](auto grad, auto, auto x) { return grad * psi(x); });
}

Tensor digamma(const Tensor& input) {
    return pointwise(
        "digamma", special_type(input), {input}, [](Value x) { return psi(x); },
        [](auto grad, auto, auto x) { return grad * trigamma(x); });
}

Tensor erfinv(const Tensor& input) {
    return pointwise(
        "erfinv", special_type(input), {input}, [](Value y) { return inverse_erf(y); },
        [](auto grad, auto x, auto) { return grad * exp(x * x) * (std::numbers::inv_sqrtpi * pi / 2); });
}

}  // namespace tenon
