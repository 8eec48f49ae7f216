#include "word_pairs.hpp"

#include <tenon/core/base_ops.hpp>

#include <cmath>

#include "ops/program_words.hpp"
#include "words.hpp"

namespace tenon::internal {
namespace {

using enum DType;
using plugin::Instruction;

/// An i64, and what is known of it. Positions and most numbers are small, and then cost a single word.
struct Pair {
    Value low;
    Value high;
    double least = -INFINITY;
    double most = INFINITY;

    bool is_small() const { return least >= INT32_MIN && most <= INT32_MAX; }
};

Pair small(Value low, double least = INT32_MIN, double most = INT32_MAX) {
    return {low, sign_word(low), least, most};
}

/// Nothing is kept of a range that is not small, since the value may have wrapped.
Pair within(const Pair& pair, std::initializer_list<double> extremes) {
    const auto [least, most] = std::minmax(extremes);
    const bool is_small = std::ranges::all_of(extremes, [](double x) { return x >= INT32_MIN && x <= INT32_MAX; });
    return is_small ? small(pair.low, least, most) : Pair{pair.low, pair.high};
}

Pair constant(Value low, Value high, std::int64_t number) {
    return within({low, high}, {static_cast<double>(number)});
}

Pair operator+(const Pair& a, const Pair& b) {
    const Value low = a.low + b.low;
    return within({low, a.high + b.high + is_below_unsigned(low, a.low).as(i32)}, {a.least + b.least, a.most + b.most});
}

Pair operator-(const Pair& a, const Pair& b) {
    return within({a.low - b.low, a.high - b.high - is_below_unsigned(a.low, b.low).as(i32)},
                  {a.least - b.most, a.most - b.least});
}

Pair operator*(const Pair& a, const Pair& b) {
    return within({a.low * b.low, high_product(a.low, b.low) + a.low * b.high + a.high * b.low},
                  {a.least * b.least, a.least * b.most, a.most * b.least, a.most * b.most});
}

Value is_equal(const Pair& a, const Pair& b) {
    return a.is_small() && b.is_small() ? a.low == b.low : (a.low == b.low) & (a.high == b.high);
}

Value is_less(const Pair& a, const Pair& b) {
    if (a.is_small() && b.is_small()) return a.low < b.low;
    return where(a.high == b.high, is_below_unsigned(a.low, b.low), a.high < b.high);
}

Pair select(Value condition, const Pair& a, const Pair& b) {
    return within({where(condition, a.low, b.low), where(condition, a.high, b.high)},
                  {a.least, a.most, b.least, b.most});
}

Pair zero() {
    return small(word(0), 0, 0);
}

Pair negated_if(Value condition, const Pair& x) {
    return select(condition, zero() - x, x);
}

/// Twice `x`, plus a bool.
Pair shifted_in(const Pair& x, Value bit) {
    return {x.low + x.low + bit.as(i32), x.high + x.high + (x.low < 0).as(i32)};
}

/// Long division of the magnitudes. The dividend's bits leave at the top as the quotient's come in at the bottom.
Pair divide(int opcode, const Pair& a, const Pair& b) {
    const double largest = std::max(-a.least, a.most);
    if (largest <= INT32_MAX && b.is_small()) return small(binary(opcode, a.low, b.low), -largest, largest);
    const Pair divisor = negated_if(b.high < 0, b);
    Pair bits = negated_if(a.high < 0, a), rest = zero();
    for (int step = 0; step < 64; ++step) {
        rest = shifted_in(rest, bits.high < 0);
        const Pair less = rest - divisor;
        bits = shifted_in(bits, less.high >= 0);
        rest = select(less.high >= 0, less, rest);
    }
    const Pair result = opcode == TENON_OP_DIV ? negated_if((a.high < 0).as(i32) != (b.high < 0).as(i32), bits)
                                               : negated_if(a.high < 0, rest);
    const Value one_unless_zero = (!is_equal(b, zero())).as(i32);  // so that the device reports the fault
    return {result.low / one_unless_zero, result.high};
}

/// A float is cut into three whole parts, each of which it holds exactly.
Pair to_pair(Value value, DType type) {
    if (!is_floating(type)) return type == boolean ? small(value.as(i32), 0, 1) : small(value);
    const Value high = (value * 0x1p-32).as(i32), rest = value - high.as(type) * 0x1p32;
    const Value middle = (rest * 0x1p-16).as(i32), low = (rest - middle.as(type) * 0x1p16).as(i32);
    return Pair{word(0), high} + small(middle) * small(word(1 << 16)) + small(low);
}

/// A float is the nearest one if the pair fits in an i32, and else within one unit in its last place.
Value from_pair(const Pair& pair, DType dtype) {
    if (dtype == boolean) return !is_equal(pair, zero());
    const DType type = compute_type(dtype);
    if (!is_floating(dtype) || pair.is_small()) return pair.low.as(type).as(dtype);
    const Value carry = (pair.low < 0).as(type);
    return ((pair.high.as(type) + carry) * 0x1p32 + pair.low.as(type)).as(dtype);
}

class Rewriter {
public:
    explicit Rewriter(const Call& call) : call_(call), steps_(decode_program(call.attributes.integers("program"))) {
        for (const ArrayRef input : call.inputs) {
            if (input->dtype() != i64) {
                inputs_.insert(inputs_.end(), {*input, Array()});
            } else if (input->is_immediate()) {
                const std::int64_t number = number_in(*input);
                inputs_.push_back(Array::immediate(std::int64_t{static_cast<std::int32_t>(number)}));
                inputs_.push_back(Array::immediate(number >> 32));
            } else {
                inputs_.insert(inputs_.end(), {words_of(*input).low, words_of(*input).high});
            }
        }
    }

    bool run() {
        // No value has the working type, so that none is taken for an input that has yet to be converted.
        expression::Program program =
            expression::trace([&](List<Value> arguments) { return results_for(arguments); }, inputs_.size(), i64);
        if (!is_exact_) return false;
        Shape words = program.attributes.integers("program");
        for (std::size_t at = 0; at < words.size(); at += TENON_INSTRUCTION_WORDS) {
            if (words[at] == TENON_OP_INDEX) words[at + 1] = TENON_I32;
        }
        program.attributes = program.attributes.with({"program", words});
        base::map(program, std::vector<ArrayRef>(inputs_.begin(), inputs_.end()),
                  std::vector<ArrayRef>(outputs_.begin(), outputs_.end()));
        return true;
    }

private:
    static std::int64_t number_in(const Array& immediate) { return constant_for(immediate, i64).a; }

    Values results_for(List<Value> arguments) {
        for (const Instruction& step : steps_) {
            const bool is_input = step.opcode == TENON_OP_INPUT;
            values_.push_back(is_input ? load(step, arguments[2 * step.a], arguments[2 * step.a + 1]) : evaluate(step));
        }
        Values results;
        for (std::size_t at = 0; at < call_.outputs.size(); ++at) {
            const Array& output = *call_.outputs[at];
            const std::int64_t result = call_.attributes.integers("results")[at];
            const Pair stored = converted(values_[result], steps_[result].type(), compute_type(output.dtype()));
            results.push_back(stored.low);
            outputs_.push_back(output.dtype() == i64 ? words_of(output).low : output);
            if (output.dtype() != i64) continue;
            results.push_back(stored.high);
            outputs_.push_back(words_of(output).high);
        }
        return results;
    }

    static Pair converted(const Pair& value, DType from, DType to) {
        if (from == i64) return to == i64 ? value : Pair{from_pair(value, to)};
        return to == i64 ? to_pair(value.low, from) : Pair{value.low.as(to)};
    }

    Pair load(const Instruction& step, Value first, Value second) const {
        const Array& input = *call_.inputs[step.a];
        if (input.dtype() == i64) {
            const Value low = first.as(i32), high = second.as(i32);
            return converted(input.is_immediate() ? constant(low, high, number_in(input)) : Pair{low, high}, i64,
                             step.dtype);
        }
        const DType type = compute_type(input.dtype());
        return step.dtype == i64 ? to_pair(first.as(type), type) : Pair{first.as(step.dtype)};
    }

    Pair evaluate(const Instruction& step) {
        if (step.opcode == TENON_OP_INDEX) {
            const std::int64_t last = call_.outputs[0]->numel() - 1;
            is_exact_ &= last <= INT32_MAX;
            return small(expression::position().as(i32), 0, static_cast<double>(last));
        }
        if (step.opcode == TENON_OP_CONSTANT) {
            if (step.dtype == i64) return constant(word(step.a), word(step.a >> 32), step.a);
            return {(is_floating(step.dtype) ? Value(step.real()) : word(step.a)).as(step.dtype)};
        }
        const Pair &a = values_[step.a], &b = values_[step.arity() > 1 ? step.b : step.a];
        if (step.opcode == TENON_OP_CAST) return converted(a, steps_[step.a].type(), step.dtype);
        if (step.opcode == TENON_OP_SELECT) {
            return step.dtype == i64 ? select(a.low, b, values_[step.c])
                                     : Pair{where(a.low, b.low, values_[step.c].low)};
        }
        if (steps_[step.a].dtype == i64) return compute(step.opcode, a, b);
        return {step.arity() == 1 ? unary(step.opcode, a.low) : binary(step.opcode, a.low, b.low)};
    }

    Pair compute(int opcode, const Pair& a, const Pair& b) {
        switch (opcode) {
            case TENON_OP_NEG: return zero() - a;
            case TENON_OP_ABS: return negated_if(a.high < 0, a);
            case TENON_OP_ADD: return a + b;
            case TENON_OP_SUB: return a - b;
            case TENON_OP_MUL: return a * b;
            case TENON_OP_MIN: return select(is_less(a, b), a, b);
            case TENON_OP_MAX: return select(is_less(a, b), b, a);
            case TENON_OP_EQ: return {is_equal(a, b)};
            case TENON_OP_NE: return {!is_equal(a, b)};
            case TENON_OP_LT: return {is_less(a, b)};
            case TENON_OP_LE: return {!is_less(b, a)};
            case TENON_OP_BIT_AND:
            case TENON_OP_BIT_OR:
            case TENON_OP_BIT_XOR: return {binary(opcode, a.low, b.low), binary(opcode, a.high, b.high)};
            case TENON_OP_DIV:
            case TENON_OP_REM: return divide(opcode, a, b);
            default: is_exact_ = false; return zero();
        }
    }

    const Call& call_;
    std::vector<Instruction> steps_;

    /// Two for each of the call's, and one or two for each of its outputs.
    std::vector<Array> inputs_;
    std::vector<Array> outputs_;

    /// By instruction. Any other type than i64 lies in `low`.
    std::vector<Pair> values_;
    bool is_exact_ = true;
};

}  // namespace

bool run_on_word_pairs(const Call& call) {
    return Rewriter(call).run();
}

}  // namespace tenon::internal
