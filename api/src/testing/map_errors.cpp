// The error of a `map`: cpu_reference gives the value of every instruction, and each one's bound is how far it moves
// when its operands move within theirs, plus its own rounding.
#include <tenon/core/base_ops.hpp>
#include <tenon/plugin/program.hpp>
#include "host_array.hpp"

#include <array>

#include "error_rules.hpp"
#include "rounding.hpp"

namespace tenon::differential {
namespace {

using plugin::Instruction;
using Instructions = std::vector<Instruction>;

/// The 4 ulp that docs/kernels.md grants the library functions, and one for the oracle's own.
constexpr double library_roundings = 5;

struct Ball {
    double value = 0;
    double bound = 0;

    bool is(double number) const { return value == number && bound == 0; }
    bool may_be_zero() const { return bound > 0 && !(std::fabs(value) > bound); }
};

/// The functions that are at their furthest from the centre at a corner of their operands' ranges, poles aside.
double evaluate(int opcode, double a, double b) {
    switch (opcode) {
        case TENON_OP_SQRT: return std::sqrt(a);
        case TENON_OP_RSQRT: return 1 / std::sqrt(a);
        case TENON_OP_EXP: return std::exp(a);
        case TENON_OP_EXPM1: return std::expm1(a);
        case TENON_OP_LOG: return std::log(a);
        case TENON_OP_LOG1P: return std::log1p(a);
        case TENON_OP_TAN: return std::tan(a);
        case TENON_OP_ASIN: return std::asin(a);
        case TENON_OP_ACOS: return std::acos(a);
        case TENON_OP_ATAN: return std::atan(a);
        case TENON_OP_SINH: return std::sinh(a);
        case TENON_OP_COSH: return std::cosh(a);
        case TENON_OP_TANH: return std::tanh(a);
        case TENON_OP_ERF: return std::erf(a);
        case TENON_OP_FLOOR: return std::floor(a);
        case TENON_OP_CEIL: return std::ceil(a);
        case TENON_OP_ROUND: return std::nearbyint(a);
        case TENON_OP_ADD: return a + b;
        case TENON_OP_SUB: return a - b;
        case TENON_OP_MUL: return a * b;
        case TENON_OP_DIV: return a / b;
        case TENON_OP_REM: return std::fmod(a, b);
        case TENON_OP_POW: return std::pow(a, b);
        case TENON_OP_MIN: return a < b || std::isnan(a) ? a : b;
        default: return a > b || std::isnan(a) ? a : b;
    }
}

bool spans_a_jump(int opcode, Ball a, Ball b) {
    switch (opcode) {
        case TENON_OP_DIV: return b.may_be_zero();
        case TENON_OP_POW:
            if (a.may_be_zero() && b.value - b.bound < 0) return true;
            return a.value < 0 && Ball{b.value - std::round(b.value), b.bound}.may_be_zero();
        case TENON_OP_TAN: return a.bound > 1 || std::tan(a.value - a.bound) > std::tan(a.value + a.bound);
        case TENON_OP_REM:
            return b.may_be_zero() || std::trunc((std::fabs(a.value) + a.bound) / (std::fabs(b.value) - b.bound)) !=
                                          std::trunc((std::fabs(a.value) - a.bound) / (std::fabs(b.value) + b.bound));
        default: return false;
    }
}

/// How far the operands' errors can move `value`.
double inherited_bound(int opcode, const Format& format, double value, Ball a, Ball b) {
    if (a.bound == 0 && b.bound == 0) return 0;
    if (a.bound == unbounded || b.bound == unbounded || spans_a_jump(opcode, a, b)) return unbounded;
    if (opcode == TENON_OP_NEG || opcode == TENON_OP_ABS || opcode == TENON_OP_SIN || opcode == TENON_OP_COS) {
        return a.bound;
    }
    double furthest = 0;
    for (int corner = 0; corner < (b.bound > 0 ? 4 : 2); ++corner) {
        double moved = evaluate(opcode, corner % 2 == 0 ? a.value - a.bound : a.value + a.bound,
                                b.bound == 0 ? b.value : b.value + (corner < 2 ? -b.bound : b.bound));
        if (std::fabs(moved) > format.largest) moved *= unbounded;
        furthest = std::max(furthest, distance(moved, value));
    }
    return furthest;
}

bool is_small_integer(Ball ball) {
    return ball.bound == 0 && std::fabs(ball.value) <= 0x1p24 && ball.value == std::trunc(ball.value);
}

/// Whether one of the four basic operations needs no rounding, in any precision.
bool is_exact(int opcode, double value, Ball a, Ball b) {
    const bool cancels = opcode == TENON_OP_ADD && a.value * b.value < 0;
    if (is_small_integer(a) && is_small_integer(b) && is_small_integer({value})) return !cancels;
    if (opcode == TENON_OP_MUL) return a.is(0) || b.is(0) || a.is(1) || b.is(1);
    if (opcode == TENON_OP_DIV) return a.is(0) || b.is(1);
    return a.is(0) || b.is(0) || (opcode == TENON_OP_SUB && a.is(b.value) && b.bound == 0);
}

/// How many roundings an instruction is charged.
double rounding_count(int opcode, double value, Ball a, Ball b) {
    if (opcode >= TENON_OP_ADD && opcode <= TENON_OP_DIV) return is_exact(opcode, value, a, b) ? 0 : 1;
    const bool is_library = (opcode >= TENON_OP_SQRT && opcode <= TENON_OP_ERF) || opcode == TENON_OP_POW;
    return is_library && !(a.is(0) && value == 0) ? library_roundings : 0;
}

double arithmetic_bound(const Instruction& step, double value, Ball a, Ball b) {
    const Format format = format_of(step.dtype);
    const double inherited = inherited_bound(step.opcode, format, value, a, b);
    if (!std::isfinite(value)) {
        // A product that overflows need not, once it is contracted with an addition.
        return step.opcode == TENON_OP_MUL && std::isfinite(a.value) && std::isfinite(b.value) ? unbounded : inherited;
    }
    const bool picks_a_zero = (step.opcode == TENON_OP_MIN || step.opcode == TENON_OP_MAX) && a.value == b.value &&
                              std::signbit(a.value) != std::signbit(b.value);
    if (picks_a_zero) return inherited + format.tiny;
    const double roundings = rounding_count(step.opcode, value, a, b);
    if (roundings == 0) return inherited;
    // A fused kernel may take a chain of additions in another order, in which nothing cancels early.
    const double size = step.opcode == TENON_OP_ADD ? std::fabs(a.value) + std::fabs(b.value) : std::fabs(value);
    const double bound = inherited + roundings * format.epsilon * (size + inherited) + format.tiny;
    return std::fabs(value) + bound > format.largest ? unbounded : bound;
}

/// Truncation gives an unspecified number unless the whole range fits.
double truncation_bound(DType dtype, Ball ball) {
    const double limit = static_cast<double>(highest_whole(dtype)) + 1;
    const double low = std::trunc(ball.value - ball.bound);
    const double high = std::trunc(ball.value + ball.bound);
    return low >= static_cast<double>(lowest_whole(dtype)) && high < limit ? high - low : unbounded;
}

double conversion_bound(DType from, DType to, Ball ball) {
    if (to == DType::boolean) return ball.may_be_zero() ? 1 : 0;
    if (!is_floating(to)) return is_floating(from) ? truncation_bound(to, ball) : ball.bound > 0 ? unbounded : 0;
    const bool widens = is_floating(from) && (from == to || size_of(from) < size_of(to));
    return widens ? ball.bound : converted_bound(to, ball.value, ball.bound);
}

/// A bool's bound is 1 if it could be either.
double comparison_bound(const Instruction& step, Ball a, Ball b) {
    const double slack = a.bound + b.bound;
    if (slack == unbounded) return 1;
    return step.a != step.b && slack > 0 && std::fabs(a.value - b.value) <= slack ? 1 : 0;
}

double logic_bound(int opcode, Ball a, Ball b) {
    const double decisive = opcode == TENON_OP_OR ? 1 : 0;
    const bool is_decided = (a.bound == 0 && a.value == decisive) || (b.bound == 0 && b.value == decisive);
    return is_decided ? 0 : std::max(a.bound, b.bound);
}

double selection_bound(Ball condition, Ball a, Ball b) {
    if (condition.value == 0) std::swap(a, b);
    return condition.bound == 0 ? a.bound : std::max(a.bound, distance(a.value, b.value) + b.bound);
}

/// The bound of an instruction that has operands, given the earlier `balls`.
double step_bound(const Instruction& step, DType operand_type, double value, const Ball* balls) {
    const Ball a = balls[step.a];
    const Ball b = step.arity() > 1 ? balls[step.b] : Ball{};
    switch (step.opcode) {
        case TENON_OP_RANDOM: return 0;
        case TENON_OP_CAST: return conversion_bound(operand_type, step.dtype, a);
        case TENON_OP_SELECT: return selection_bound(a, b, balls[step.c]);
        case TENON_OP_NOT: return a.bound;
        case TENON_OP_AND:
        case TENON_OP_OR: return logic_bound(step.opcode, a, b);
        default: break;
    }
    if (step.dtype == DType::boolean) return comparison_bound(step, a, b);
    if (is_floating(step.dtype)) return arithmetic_bound(step, value, a, b);
    return a.bound + b.bound > 0 ? unbounded : 0;
}

Instructions decode(const Shape& words) {
    Instructions steps;
    for (const std::int64_t* word = words.begin(); word != words.end(); word += TENON_INSTRUCTION_WORDS) {
        steps.push_back({static_cast<int>(word[0]), static_cast<DType>(word[1]), word[2], word[3], word[4]});
    }
    return steps;
}

/// Encodes `steps`, with the f32 arithmetic in f64 if `widen`. Conversions and draws define their rounding, and keep
/// it. `places` gets each step's position in the new program.
Shape encode(const Instructions& steps, const Estimates& inputs, bool widen, Shape& places) {
    Shape words;
    const auto emit = [&](int opcode, DType dtype, std::array<std::int64_t, 3> operands) {
        words.append(Shape(opcode, static_cast<int>(dtype), operands[0], operands[1], operands[2]));
        return static_cast<std::int64_t>(words.size() / TENON_INSTRUCTION_WORDS) - 1;
    };
    for (const Instruction& step : steps) {
        std::array operands{step.a, step.b, step.c};
        for (int which = 0; which < step.arity(); ++which) operands[which] = places[operands[which]];
        const bool is_f32 = widen && step.type() == DType::f32;
        const bool rounds = step.opcode == TENON_OP_INPUT ? compute_type(inputs[step.a].dtype) != DType::f32
                                                          : step.opcode <= TENON_OP_CAST;
        const std::int64_t place = emit(step.opcode, is_f32 && !rounds ? DType::f64 : step.dtype, operands);
        places.push_back(is_f32 && rounds ? emit(TENON_OP_CAST, DType::f64, {place}) : place);
    }
    return words;
}

/// The value of every instruction for every element, as f64. Outputs that are not floating are filled in as well.
std::vector<Array> trace(const Instructions& steps, const Shape& results, const Estimates& inputs,
                         const Estimates& outputs, bool widen) {
    Shape wanted;
    const Shape words = encode(steps, inputs, widen, wanted);
    std::vector<Array> values(steps.size());
    for (Array& each : values) each = host_array(Layout::contiguous(DType::f64, outputs[0].values.shape()));
    std::vector<ArrayRef> destinations(values.begin(), values.end());
    for (std::size_t at = 0; at < outputs.size(); ++at) {
        if (is_floating(outputs[at].dtype)) continue;
        wanted.push_back(wanted[results[at]]);
        destinations.emplace_back(outputs[at].values);
    }
    std::vector<ArrayRef> operands;
    for (const Estimate& input : inputs) operands.emplace_back(input.values);
    apply(base::map_op, operands, {{"program", words}, {"results", wanted}}, destinations);
    return values;
}

bool overflows_f32(const Instructions& steps, const std::vector<Array>& values) {
    for (std::size_t at = 0; at < steps.size(); ++at) {
        const auto* first = static_cast<const double*>(values[at].own_address());
        const auto overflows = [](double value) { return std::fabs(value) > FLT_MAX && std::isfinite(value); };
        if (steps[at].dtype == DType::f32 && std::any_of(first, first + values[at].numel(), overflows)) return true;
    }
    return false;
}

/// An input's elements, broadcast to `shape`.
std::vector<Ball> broadcast_balls(const Estimate& input, const Shape& shape) {
    Strides strides = Strides::filled(shape.size(), 0);
    const Shape& own = input.values.shape();
    for (std::size_t axis = 0; axis < own.size(); ++axis) {
        if (own[axis] != 1) strides[shape.size() - own.size() + axis] = input.values.strides()[axis];
    }
    const std::vector<double> values = to_doubles(input.values);
    std::vector<Ball> balls;
    balls.reserve(shape.numel());
    for (const std::int64_t offset : element_offsets(shape, strides)) {
        balls.push_back({values[offset], input.bounds[offset]});
    }
    return balls;
}

}  // namespace

Estimates estimate_map(const Call& call, const Estimates& inputs) {
    const Instructions steps = decode(call.attributes.integers("program"));
    const Shape& results = call.attributes.integers("results");
    const Shape& shape = call.outputs[0]->shape();
    Estimates outputs;
    for (const ArrayRef output : call.outputs) outputs.push_back(blank_estimate(*output));

    // Where an f32 step overflows, the infinity is the right answer, and only the program as written gives it.
    std::vector<Array> values = trace(steps, results, inputs, outputs, true);
    if (overflows_f32(steps, values)) values = trace(steps, results, inputs, outputs, false);

    std::vector<std::vector<Ball>> loaded;
    for (const Estimate& input : inputs) loaded.push_back(broadcast_balls(input, shape));
    std::vector<const double*> columns;
    for (const Array& each : values) columns.push_back(static_cast<const double*>(each.own_address()));
    std::vector<Ball> balls(steps.size());
    for (std::int64_t element = 0, count = shape.numel(); element < count; ++element) {
        for (std::size_t at = 0; at < steps.size(); ++at) {
            const Instruction& step = steps[at];
            Ball& ball = balls[at] = {columns[at][element]};
            if (step.opcode == TENON_OP_INPUT) {
                ball.bound = conversion_bound(inputs[step.a].dtype, step.dtype, loaded[step.a][element]);
            } else if (step.arity() > 0) {
                ball.bound = step_bound(step, steps[step.a].dtype, ball.value, balls.data());
            }
        }
        for (std::size_t at = 0; at < outputs.size(); ++at) {
            Estimate& output = outputs[at];
            const Ball ball = balls[results[at]];
            const bool is_real = is_floating(output.dtype);
            if (is_real) static_cast<double*>(output.values.own_address())[element] = ball.value;
            output.bounds[element] =
                is_real ? ball.bound : conversion_bound(steps[results[at]].dtype, output.dtype, ball);
        }
    }
    return outputs;
}

}  // namespace tenon::differential
