// Elementwise mathematics, with PyTorch's broadcasting and type promotion. An Operand is a tensor or a number.
#pragma once

#include <tenon/ops/bitwise.hpp>

#pragma GCC visibility push(default)
namespace tenon {

/// Arithmetic. Division is true division, so integers give f32.
Tensor operator+(const Operand& a, const Operand& b);
Tensor operator-(const Operand& a, const Operand& b);
Tensor operator*(const Operand& a, const Operand& b);
Tensor operator/(const Operand& a, const Operand& b);
Tensor operator-(const Tensor& input);
Tensor neg(const Tensor& input);
Tensor pow(const Operand& base, const Operand& exponent);

/// Python's `%`: the result has the sign of `b`.
Tensor remainder(const Operand& a, const Operand& b);

/// C's `fmod`: the result has the sign of `a`.
Tensor fmod(const Operand& a, const Operand& b);

/// Python's `//`: the quotient, rounded down.
Tensor floor_divide(const Operand& a, const Operand& b);

Tensor abs(const Tensor& input);
/// -1, 0 or 1; 0 for NaN.
Tensor sign(const Tensor& input);

/// Functions of the C library. An integer input gives f32.
Tensor sqrt(const Tensor& input);
Tensor rsqrt(const Tensor& input);
Tensor exp(const Tensor& input);
Tensor expm1(const Tensor& input);
Tensor log(const Tensor& input);
Tensor log1p(const Tensor& input);
Tensor sin(const Tensor& input);
Tensor cos(const Tensor& input);
Tensor tan(const Tensor& input);
Tensor asin(const Tensor& input);
Tensor acos(const Tensor& input);
Tensor atan(const Tensor& input);
Tensor sinh(const Tensor& input);
Tensor cosh(const Tensor& input);
Tensor tanh(const Tensor& input);
Tensor erf(const Tensor& input);
Tensor exp2(const Tensor& input);
Tensor log2(const Tensor& input);
Tensor log10(const Tensor& input);
Tensor asinh(const Tensor& input);
Tensor acosh(const Tensor& input);
Tensor atanh(const Tensor& input);
Tensor atan2(const Operand& y, const Operand& x);
Tensor hypot(const Operand& a, const Operand& b);

/// The logarithm of the gamma function's magnitude, and its derivative.
Tensor lgamma(const Tensor& input);
Tensor digamma(const Tensor& input);

/// The inverse of `erf`.
Tensor erfinv(const Tensor& input);

/// `log(exp(a) + exp(b))`, without overflow.
Tensor logaddexp(const Operand& a, const Operand& b);

/// The inverse of `sigmoid`. With `eps`, the input is first limited to [eps, 1 - eps].
Tensor logit(const Tensor& input, std::optional<double> eps = {});

/// What `nan_to_num` puts in. By default an infinity becomes the dtype's largest or lowest finite number.
struct NanToNumOptions {
    double nan = 0;
    std::optional<double> posinf = {};
    std::optional<double> neginf = {};
};

Tensor nan_to_num(const Tensor& input, const NanToNumOptions& options = {});

/// Rounding, which keeps the dtype. `round` sends ties to the even neighbour.
Tensor floor(const Tensor& input);
Tensor ceil(const Tensor& input);
Tensor round(const Tensor& input);

/// `start + weight * (end - start)`, exact at both ends.
Tensor lerp(const Tensor& start, const Operand& end, const Operand& weight);

/// Limits the input to [min, max]. Either bound may be `{}`.
Tensor clamp(const Tensor& input, const Operand& min, const Operand& max = {});

/// The smaller and the larger of each pair; NaN wins. A tie shares the gradient.
Tensor minimum(const Operand& a, const Operand& b);
Tensor maximum(const Operand& a, const Operand& b);

/// `a` where the bool `condition` is true, else `b`.
Tensor where(const Tensor& condition, const Operand& a, const Operand& b);

/// Comparisons, which give bool tensors.
Tensor operator==(const Operand& a, const Operand& b);
Tensor operator!=(const Operand& a, const Operand& b);
Tensor operator<(const Operand& a, const Operand& b);
Tensor operator<=(const Operand& a, const Operand& b);
Tensor operator>(const Operand& a, const Operand& b);
Tensor operator>=(const Operand& a, const Operand& b);

/// Logic on tensors of any dtype, in which anything but zero is true.
Tensor logical_and(const Tensor& a, const Tensor& b);
Tensor logical_or(const Tensor& a, const Tensor& b);
Tensor logical_xor(const Tensor& a, const Tensor& b);
Tensor logical_not(const Tensor& input);

/// `logical_not` for a bool tensor alone.
Tensor operator!(const Tensor& input);

/// Tests of each element, which give bool tensors.
Tensor isnan(const Tensor& input);
Tensor isinf(const Tensor& input);
Tensor isfinite(const Tensor& input);

/// Two numbers are close if `|a - b| <= atol + rtol * |b|`.
struct IsCloseOptions {
    double rtol = 1e-5;
    double atol = 1e-8;
    bool equal_nan = false;
};

Tensor isclose(const Tensor& a, const Tensor& b, const IsCloseOptions& options = {});
bool allclose(const Tensor& a, const Tensor& b, const IsCloseOptions& options = {});

/// Whether the shapes and all elements are equal.
bool equal(const Tensor& a, const Tensor& b);

}  // namespace tenon
#pragma GCC visibility pop
