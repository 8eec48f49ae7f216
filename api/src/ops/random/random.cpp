#include <tenon/core/settings.hpp>
#include <tenon/ops.hpp>
#include <tenon/pointwise.hpp>

#include <cmath>
#include <numbers>
#include <random>
#include <utility>

#include "autograd/recomputation.hpp"
#include "generator_scope.hpp"
#include "ops/composite.hpp"
#include "ops/elementwise/polynomial.hpp"
#include "tensor/axes.hpp"
#include "tensor/promotion.hpp"
#include "traced_draws.hpp"

namespace tenon {
namespace {

using expression::working_type;

thread_local Generator* scoped_generator = nullptr;

/// The seed and counter of one draw, as the inputs of a map.
struct Key {
    Key(Generator* generator, Device device) {
        const Generator::State draw = internal::next_draw(generator);
        internal::TracedDraws* traced = internal::TracedDraws::active();
        std::tie(seed, counter) = traced != nullptr ? std::pair<Operand, Operand>(traced->key_of(draw, device))
                                                    : std::pair<Operand, Operand>(draw.seed, draw.counter);
    }

    Operand seed;
    Operand counter;
};

/// Fills `target` with `formula(seed, counter, a, b)`.
template <class Formula>
void draw_into(const Tensor& target, DType dtype, Generator* generator, Scalar a, Scalar b, Formula formula) {
    const Key key(generator, target.device());
    const bool is_recorded = needs_recording({target});
    const Tensor destination = is_recorded ? empty_like(target) : target;
    map_elements(dtype, {key.seed.tensor(), key.counter.tensor(), a.immediate(), b.immediate()}, formula,
                 {destination});
    if (is_recorded) target.copy_(destination);
}

/// Uniform on multiples of 2^-Bits, so that rounding to a 16-bit float cannot reach the upper end of [0, 1).
template <int Bits>
constexpr auto coarse_uniform = [](Value seed, Value counter, Value low, Value width) {
    return low + width * floor(random(seed, counter, DType::f32) * (1 << Bits)) * (1.0 / (1 << Bits));
};

/// sin(pi x) for |x| <= 1/2. In f32 that is a short series, without the reduction of the range that `sin` must do.
Value sine_of_half_turns(Value x) {
    const Value angle = x * std::numbers::pi;
    if (working_type() != DType::f32) return expression::sin(angle);
    const Value square = angle * angle;
    constexpr double series[] = {-1 / 39916800.0, 1 / 362880.0, -1 / 5040.0, 1 / 120.0, -1 / 6.0};
    return angle + angle * square * internal::polynomial(series, square);
}

constexpr auto is_probability = [](Value p) { return (p >= 0) & (p <= 1); };

Value is_drawn(Value p, Value seed, Value counter) {
    return random(seed, counter, working_type()) < p;
}

Tensor uninitialised(const Shape& shape, const RandomOptions& options, DType otherwise = DType::f32) {
    return empty(shape, {.dtype = options.dtype.value_or(otherwise), .device = options.device});
}

Tensor uninitialised_like(const Tensor& model, const RandomOptions& options) {
    return empty_like(model, {.dtype = options.dtype, .device = options.device});
}

/// Dropout is linear and its own adjoint, so its gradient is itself with the same key, and no mask is stored.
Tensor drop(const Tensor& input, const Tensor& seed, const Tensor& counter, double p) {
    const double scale = p < 1 ? 1 / (1 - p) : 0;
    Tensor result(map_elements(input.dtype(), {input, seed, counter, Array::immediate(p), Array::immediate(scale)},
                               [](Value x, Value key, Value count, Value rate, Value factor) {
                                   return x * where(random(key, count, DType::f32) < rate.as(DType::f32), 0, factor);
                               })[0]);
    return record(std::move(result), {.name = "dropout", .inputs = {input}, .saved = {seed, counter}},
                  [p](const Saved& saved, const Tensor& grad) { return Grads{drop(grad, saved[0], saved[1], p)}; });
}

}  // namespace

Generator::Generator(std::uint64_t seed) : data_(std::make_shared<internal::GeneratorState>(seed, 0)) {}

Generator::State Generator::state() const {
    internal::forbid_while_tracing("reading a generator's state");
    return {data_->seed, data_->counter};
}

void Generator::set_state(State state) {
    internal::forbid_while_tracing("seeding a generator");
    data_->seed = state.seed;
    data_->counter = state.counter;
}

Generator::State Generator::next() {
    internal::forbid_while_tracing("drawing on the host");
    return {data_->seed, data_->counter++};
}

internal::GeneratorScope::GeneratorScope(Generator& generator) : outer_(std::exchange(scoped_generator, &generator)) {}

internal::GeneratorScope::~GeneratorScope() {
    scoped_generator = outer_;
}

Generator& default_generator() {
    if (scoped_generator != nullptr) return *scoped_generator;
    static auto* const generator = [] {
        std::random_device entropy;
        return new Generator(deterministic() ? 0 : std::uint64_t{entropy()} << 32 | entropy());
    }();
    return *generator;
}

void manual_seed(std::uint64_t seed) {
    default_generator().manual_seed(seed);
}

const Tensor& Tensor::uniform_(double low, double high, Generator* generator) const {
    internal::require_floating("uniform", *this, "tensor");
    if (!(low <= high) || !std::isfinite(high - low)) fail("uniform: [", low, ", ", high, ") is not a finite range");
    if (dtype() == DType::bf16) {
        draw_into(*this, dtype(), generator, low, high - low, coarse_uniform<8>);
    } else if (dtype() == DType::f16) {
        draw_into(*this, dtype(), generator, low, high - low, coarse_uniform<11>);
    } else {
        draw_into(*this, dtype(), generator, low, high - low, [](Value seed, Value counter, Value start, Value width) {
            return start + width * random(seed, counter, working_type());
        });
    }
    return *this;
}

const Tensor& Tensor::normal_(double mean, double deviation, Generator* generator) const {
    internal::require_floating("normal", *this, "tensor");
    if (!(deviation >= 0)) fail("normal: the standard deviation is ", deviation);
    // Box and Muller's transform. The second uniform comes from a counter that no generator reaches.
    draw_into(*this, dtype(), generator, mean, deviation, [](Value seed, Value counter, Value centre, Value spread) {
        const Value radius = expression::sqrt(-2 * expression::log(1 - random(seed, counter, working_type())));
        const Value turn = random(seed, counter.as(DType::i64) + 0x1p62, working_type());
        return centre + spread * radius * sine_of_half_turns(turn - 0.5);
    });
    return *this;
}

Tensor rand(const Shape& shape, const RandomOptions& options) {
    return uniform(0, 1, shape, options);
}

Tensor rand_like(const Tensor& model, const RandomOptions& options) {
    return uninitialised_like(model, options).uniform_(0, 1, options.generator).requires_grad_(options.requires_grad);
}

Tensor randn(const Shape& shape, const RandomOptions& options) {
    return normal(0, 1, shape, options);
}

Tensor randn_like(const Tensor& model, const RandomOptions& options) {
    return uninitialised_like(model, options).normal_(0, 1, options.generator).requires_grad_(options.requires_grad);
}

Tensor uniform(double low, double high, const Shape& shape, const RandomOptions& options) {
    return uninitialised(shape, options).uniform_(low, high, options.generator).requires_grad_(options.requires_grad);
}

Tensor normal(double mean, double deviation, const Shape& shape, const RandomOptions& options) {
    return uninitialised(shape, options)
        .normal_(mean, deviation, options.generator)
        .requires_grad_(options.requires_grad);
}

Tensor randint(std::int64_t low, std::int64_t high, const Shape& shape, const RandomOptions& options) {
    return named("randint", [&] {
        std::int64_t range = 0;
        if (low >= high || __builtin_sub_overflow(high, low, &range)) fail("cannot draw from [", low, ", ", high, ")");
        const Tensor result = uninitialised(shape, options, DType::i64);
        internal::require_representable(low, result.dtype());
        internal::require_representable(high - 1, result.dtype());
        draw_into(result, DType::i64, options.generator, low, range,
                  [](Value seed, Value counter, Value start, Value count) {
                      return start + fmod(random(seed, counter, DType::i64), count);
                  });
        return result.requires_grad_(options.requires_grad);
    });
}

Tensor randperm(std::int64_t n, const RandomOptions& options) {
    return named("randperm", [&] {
        const DType dtype = options.dtype.value_or(DType::i64);
        internal::require_representable(std::max<std::int64_t>(n - 1, 0), dtype);
        const Tensor keys = uninitialised(n, {.device = options.device}, DType::i64);
        draw_into(keys, DType::i64, options.generator, 0, 0,
                  [](Value seed, Value counter, Value, Value) { return random(seed, counter, DType::i64); });
        return argsort(keys).to(dtype).requires_grad_(options.requires_grad);
    });
}

Tensor bernoulli(const Tensor& probabilities, Generator* generator) {
    internal::require_floating("bernoulli", probabilities);
    const auto draw = [&](auto formula) {
        const Key key(generator, probabilities.device());
        return Tensor(
            map_elements(probabilities.dtype(), {probabilities, key.seed.tensor(), key.counter.tensor()}, formula)[0]);
    };
    return named("bernoulli", [&] {
        if (!internal::can_read_at_once(probabilities)) {
            // A division by zero is the one fault that a map can report.
            return draw([](Value p, Value seed, Value counter) {
                return (is_drawn(p, seed, counter).as(DType::i32) / is_probability(p).as(DType::i32))
                    .as(working_type());
            });
        }
        if (!all(Tensor(map_elements(probabilities.dtype(), {probabilities}, is_probability)[0])).item<bool>())
            fail("a probability is outside [0, 1]");
        return draw([](Value p, Value seed, Value counter) { return is_drawn(p, seed, counter).as(working_type()); });
    });
}

Tensor multinomial(const Tensor& weights, std::int64_t num_samples, const MultinomialOptions& options) {
    internal::require_floating("multinomial", weights, "weights");
    return named("multinomial", [&] {
        if (weights.dim() < 1 || weights.dim() > 2) fail("the weights must be [n] or [rows, n], not ", weights.shape());
        if (num_samples < 1) fail("num_samples is ", num_samples);
        const std::int64_t needed = options.replacement ? 1 : num_samples;
        // A weight that is not allowed counts for less than all others together can make up, so one value tells both.
        const Tensor votes(map_elements(DType::f64, {weights}, [](Value weight) {
            return where((weight >= 0) & (weight < INFINITY), where(weight > 0, 1, 0), -INFINITY);
        })[0]);
        const Tensor counts = sum(votes, -1);
        const double least = counts.numel() == 0 ? INFINITY : amin(counts).item<double>();
        if (least < 0) fail("a weight is negative, infinite or NaN");
        if (least < static_cast<double>(needed)) fail("a row has fewer than ", needed, " positive weights");

        if (!options.replacement) {
            // Each index waits an exponential time at the rate of its weight, and the first to finish are drawn.
            const Key key(options.generator, weights.device());
            const auto earliness = [](Value weight, Value seed, Value counter) {
                const Value wait = -expression::log1p(-random(seed, counter, DType::f64));
                return where(weight > 0, expression::log(weight) - expression::log(wait), -INFINITY);
            };
            const Tensor scores(
                map_elements(DType::f64, {weights, key.seed.tensor(), key.counter.tensor()}, earliness)[0]);
            return topk(scores, num_samples).indices;
        }
        const Tensor wide = weights.detach().to(DType::f64);
        const RandomOptions draws{.dtype = DType::f64, .device = wide.device(), .generator = options.generator};
        Shape shape = wide.shape();
        shape.back() = num_samples;
        const Tensor totals = cumsum(wide, -1);
        const Tensor targets = rand(shape, draws) * totals.slice(-1, -1);
        return minimum(searchsorted(totals, targets, {.right = true}), wide.size(-1) - 1);
    });
}

Tensor dropout(const Tensor& input, double p, bool training) {
    if (!(p >= 0 && p <= 1)) fail("dropout: p must be in [0, 1], but is ", p);
    if (!training || p == 0) return input;
    internal::require_floating("dropout", input);
    const Key key(nullptr, input.device());
    return drop(input, key.seed.tensor(), key.counter.tensor(), p);
}

}  // namespace tenon
