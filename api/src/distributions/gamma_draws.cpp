// A draw's gradient is -(dF / d parameter) / density, for the distribution function F. That derivative is an integral
// over the tail beyond the draw, taken here in the draw's logarithm or logit, where the density falls off smoothly
// whatever the parameters are. In the lower tail, one step of F's recurrence first raises the concentration above 1.
#include "gamma_draws.hpp"

#include <tenon/ops.hpp>
#include <tenon/pointwise.hpp>

#include <cfloat>
#include <cmath>

#include "tensor/promotion.hpp"

namespace tenon::internal {
namespace {

/// The logarithms of draws, which unlike those do not underflow, by Marsaglia and Tsang's rejection method. A fixed
/// number of tries needs no word from the device. Each fails less than once in 20, so all do less than once in 10^10.
Tensor draw_log_gamma(const Tensor& concentration) {
    const Tensor a = widened(concentration.detach());
    const auto uniform = [&] { return rand(a.shape(), {.dtype = a.dtype(), .device = a.device()}); };
    const Tensor centre = where(a < 1, a + 1, a) - 1.0 / 3;
    const auto attempt = [](Value kept, Value d, Value z, Value u) {
        const Value y = z * rsqrt(9 * d), logarithm = log1p(y);
        const Value is_accepted = log(u) < 0.5 * z * z + d * (3 * (logarithm - y) - y * y * (3 + y));
        return where(is_accepted, 3 * logarithm, kept);
    };
    const Tensor log_factor = zeros_like(centre);
    for (int tries = 0; tries < 8; ++tries) {
        const Tensor normal = randn(a.shape(), {.dtype = a.dtype(), .device = a.device()});
        map_elements(a.dtype(), {log_factor, centre, normal, uniform()}, attempt, {log_factor});
    }
    return log(centre) + log_factor + where(a < 1, log1p(-uniform()) / a, 0);
}

/// The integral from 0 to infinity of a function that falls off over about `width`, by the trapezoidal rule after the
/// substitution s = width * exp(t - exp(-t)). The function's arguments are s and the `parameters`, all in f64.
template <std::size_t Count, class Integrand>
Tensor tail_integral(const Tensor& width, const Tensor (&parameters)[Count], Integrand /*integrand*/) {
    constexpr double step = 0.22;
    const auto add = [](Value sum, Value place, Value weight, Value scale, auto... others) {
        return sum + weight * Integrand{}(scale * place, others...);
    };
    const Tensor total = zeros_like(width);
    for (int node = -12; node <= 15; ++node) {
        const double t = step * node, place = std::exp(t - std::exp(-t)), weight = step * place * (1 + std::exp(-t));
        const Array numbers[] = {Array::immediate(place), Array::immediate(weight)};
        SmallVector<ArrayRef, Count + 4> arguments{total, numbers[0], numbers[1], width};
        arguments.append(parameters);
        base::map(expression::formula_of<decltype(add), Count + 4>.program(DType::f64), arguments, {total});
    }
    return total * width;
}

/// Exponentials that underflow are slow, and these count for nothing long before that.
Value decay(Value exponent) {
    return exp(maximum(exponent, -200));
}

/// d log(x) / da for a draw of Gamma(a, 1).
Tensor gamma_slope(const Tensor& x, const Tensor& a) {
    const Tensor is_low = x <= a + 1, raised = a + is_low, score = log(x) - digamma(raised);
    const Tensor tail = tail_integral(1 / (abs(raised - x) + sqrt(x)), {is_low, x, raised, score},
                                      [](Value s, Value goes_down, Value start, Value power, Value first) {
                                          const Value move = where(goes_down, -s, s);
                                          return (first + move) * decay(power * move - start * (exp(move) - 1));
                                      });
    return where(is_low, -(x * tail + score) / a, tail);
}

/// d logit(x) / da for a draw of Beta(a, sum - a). The upper tail is the lower one of 1 - x, with the two swapped.
Tensor beta_slope(const Tensor& x, const Tensor& a, const Tensor& sum) {
    const Tensor is_low = x * (sum + 2) <= a + 1, y = where(is_low, x, 1 - x), near = where(is_low, a, sum - a);
    const Tensor score = log(x) + (digamma(sum) - digamma(a + is_low));
    const Tensor width = 1 / (abs(near + 1 - (sum + 1) * y) + sqrt((sum + 1) * x * (1 - x)));
    const Tensor tail =
        tail_integral(width, {is_low, y, near + 1, sum + 1, score + 1 / sum},
                      [](Value s, Value goes_down, Value start, Value power, Value all, Value first) {
                          const Value shrink = log1p(start * (exp(-s) - 1));
                          return (first - shrink - where(goes_down, s, 0)) * decay(-power * s - all * shrink);
                      });
    const Tensor slope = (y * sum * tail + score) / near;
    return where(sum > a, where(is_low, -slope, slope), 0);
}

}  // namespace

double tiniest(DType dtype) {
    return dtype == DType::f64 ? DBL_MIN : dtype == DType::f16 ? 0x1p-14 : FLT_MIN;
}

Tensor draw_gamma(const Tensor& concentration) {
    const DType dtype = concentration.dtype();
    const Tensor draws = maximum(exp(draw_log_gamma(concentration)), tiniest(dtype)).to(dtype);
    const auto rule = [](const Saved& saved, const Tensor& grad) {
        const Tensor x = saved[1].to(DType::f64);
        return Grads{grad * x * gamma_slope(x, saved[0].to(DType::f64))};
    };
    return record(
        draws,
        {.name = "Gamma", .inputs = {concentration}, .saved = {concentration, draws}, .once_differentiable = true},
        rule);
}

Tensor draw_dirichlet(const Tensor& concentration) {
    const DType dtype = concentration.dtype();
    const Tensor draws =
        clamp(softmax(draw_log_gamma(concentration), -1), tiniest(dtype), 1 - epsilon_of(dtype) / 2).to(dtype);
    // Each share is a draw of a Beta against the rest, which make room for it in proportion.
    const auto rule = [](const Saved& saved, const Tensor& grad) {
        const Tensor a = saved[0].to(DType::f64), x = saved[1].to(DType::f64);
        return Grads{(grad - sum(grad * x, -1, true)) * x * beta_slope(x, a, sum(a, -1, true))};
    };
    return record(
        draws,
        {.name = "Dirichlet", .inputs = {concentration}, .saved = {concentration, draws}, .once_differentiable = true},
        rule);
}

}  // namespace tenon::internal
