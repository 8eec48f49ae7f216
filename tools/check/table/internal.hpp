// What the rows of internal ops share.
#pragma once

#include <tenon/core/formula.hpp>

#include "../table.hpp"

namespace tenon::check {

inline void set_call(Sampler& s, std::vector<Array> inputs, const std::vector<Array>& destinations,
                     const Attributes& attributes) {
    const std::size_t count = inputs.size();
    inputs.insert(inputs.end(), destinations.begin(), destinations.end());
    s.call().args = differential::internal_arguments(inputs, count, attributes);
}

inline Array destination(Sampler& s, DType dtype, const Shape& shape) {
    return s.tensor(dtype, shape, {.writable = true});
}

/// Grows a random program out of values of three types, each step using earlier ones.
class ProgramGrower {
public:
    using enum DType;

    ProgramGrower(Sampler& s, List<Value> inputs) : s_(s), reals_(inputs.begin(), inputs.end()) {
        integers_.push_back(expression::position().as(integer_type_));
        truths_.push_back(real() < real());
    }

    void grow() {
        const std::int64_t kind = s_.between(0, 9);
        kind < 6   ? reals_.push_back(next_real())
        : kind < 8 ? integers_.push_back(next_integer())
                   : truths_.push_back(next_truth());
    }

    /// Combines a real over the reduced axes of a `map_reduce`.
    Value reduce() {
        const int opcode =
            s_.pick<int>({TENON_OP_REDUCE_SUM, TENON_OP_REDUCE_SUM, TENON_OP_REDUCE_MAX, TENON_OP_REDUCE_MIN});
        const Value result = expression::unary(opcode, real());
        reals_.push_back(real() - result * 0.125);
        return result;
    }

    /// The newest real, and some of the other values, each with a dtype that can hold it.
    Values results(std::vector<DType>& dtypes) {
        Values values{reals_.back() + real()};
        dtypes = {s_.floating()};
        for (std::int64_t left = s_.between(0, 3); left > 0; --left) {
            const std::int64_t kind = s_.between(0, 3);
            values.push_back(kind == 0 ? integers_.back() : kind == 1 ? truths_.back() : real());
            dtypes.push_back(kind < 2 ? s_.pick({i64, i32, u8, boolean, f32}) : s_.pick({f32, f64, bf16, f16}));
        }
        return values;
    }

private:
    /// Recent values are the likelier, so that chains form.
    Value from(const std::vector<Value>& values) {
        const auto last = static_cast<std::int64_t>(values.size()) - 1;
        return values[s_.chance(0.4) ? last : s_.between(0, last)];
    }

    Value real() { return from(reals_); }
    Value integer() { return from(integers_); }
    Value truth() { return from(truths_); }

    Value next_real() {
        const DType type = expression::working_type();
        switch (s_.between(0, 11)) {
            case 0:
                return expression::unary(s_.pick<int>({TENON_OP_NEG, TENON_OP_ABS, TENON_OP_FLOOR, TENON_OP_ROUND}),
                                         real());
            case 1:
                return expression::unary(s_.pick<int>({TENON_OP_TANH, TENON_OP_SIN, TENON_OP_ERF, TENON_OP_EXP}),
                                         real());
            case 2:
                return expression::unary(s_.pick<int>({TENON_OP_SQRT, TENON_OP_RSQRT, TENON_OP_LOG}), abs(real()) + 1);
            case 3: return where(truth(), real(), s_.chance(0.5) ? real() : Value(s_.real(-2, 2)));
            case 4: return (s_.chance(0.5) ? truth() : fmod(integer(), 17)).as(type);
            case 5: return real().as(s_.pick({f32, f64, bf16, f16})).as(type);
            case 6: return expression::random(static_cast<double>(s_.between(0, 999)), 7, type);
            case 7: return real() * s_.real(-2, 2) + real();
            case 8: return expression::binary(s_.pick<int>({TENON_OP_MIN, TENON_OP_MAX, TENON_OP_DIV}), real(), real());
            default:
                return expression::binary(s_.pick<int>({TENON_OP_ADD, TENON_OP_SUB, TENON_OP_MUL}), real(), real());
        }
    }

    Value next_integer() {
        const Value other = integer();
        switch (s_.between(0, 4)) {
            case 0: return minimum(maximum(real(), -99), 99).as(integer_type_);
            case 1: return where(truth(), integer(), -other);
            case 2:
                return expression::binary(s_.pick<int>({TENON_OP_DIV, TENON_OP_REM}), integer(),
                                          where(other == 0, 3, other));
            case 3: return (integer() * 1'000'003 - other).as(s_.pick({i64, i32, u8})).as(integer_type_);
            default:
                return expression::binary(static_cast<int>(s_.between(TENON_OP_ADD, TENON_OP_MUL)), integer(), other);
        }
    }

    Value next_truth() {
        const int comparison = static_cast<int>(s_.between(TENON_OP_EQ, TENON_OP_LE));
        switch (s_.between(0, 3)) {
            case 0: return expression::binary(comparison, real(), real());
            case 1: return expression::binary(comparison, fmod(integer(), 5), integer());
            case 2: return truth() & !truth();
            default: return where(truth(), truth(), truth() | (real() > 0));
        }
    }

    Sampler& s_;
    DType integer_type_ = s_.pick({i32, i64});
    std::vector<Value> reals_;
    std::vector<Value> integers_;
    std::vector<Value> truths_;
};

/// The samplers of the ops that `compile()` fuses into.
void sample_map_reduce(Sampler& s);
void sample_region(Sampler& s);

/// Those of inference.
void sample_packed_layer(Sampler& s);
void sample_cached_attention(Sampler& s);

}  // namespace tenon::check
