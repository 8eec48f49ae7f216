#include "lowered_program.hpp"

#include <tenon/core/base_ops.hpp>

#include "program_words.hpp"

namespace tenon::internal {
namespace {

using enum DType;
using plugin::Instruction;

/// The position of an instruction.
using Place = std::int64_t;

constexpr std::int64_t byte_values = 1 << 8;
constexpr std::int64_t short_values = 1 << 16;

bool is_new(DType dtype) {
    return traits_of(dtype).since > 0;
}

class Rewriter {
public:
    explicit Rewriter(const Call& call) {
        std::vector<Place> first_planes;
        for (const ArrayRef input : call.inputs) {
            first_planes.push_back(static_cast<Place>(inputs_.size()));
            for (Array& plane : planes_of(*input)) inputs_.push_back(std::move(plane));
        }
        std::vector<Place> places;
        for (Instruction step : decode_program(call.attributes.integers("program"))) {
            std::int64_t* operands[] = {&step.a, &step.b, &step.c};
            for (int which = 0; which < step.arity(); ++which) *operands[which] = places[*operands[which]];
            places.push_back(step.opcode == TENON_OP_INPUT
                                 ? load(first_planes[step.a], call.inputs[step.a]->dtype(), step.dtype)
                                 : rewrite(step));
        }
        for (std::size_t at = 0; at < call.outputs.size(); ++at)
            store(places[call.attributes.integers("results")[at]], *call.outputs[at]);
    }

    void run() {
        Axes used;
        const Shape words = encode_program(steps_, results_, used);
        std::vector<ArrayRef> inputs;
        for (const std::int64_t at : used) inputs.emplace_back(inputs_[at]);
        apply(base::map_op, inputs, {{"program", words}, {"results", results_}},
              std::vector<ArrayRef>(outputs_.begin(), outputs_.end()));
    }

private:
    Place emit(const Instruction& step) {
        steps_.push_back(step);
        return static_cast<Place>(steps_.size()) - 1;
    }

    DType type(Place value) const { return steps_[value].type(); }
    Place cast(Place value, DType dtype) { return type(value) == dtype ? value : emit({TENON_OP_CAST, dtype, value}); }
    Place add(Place a, Place b) { return combine(TENON_OP_ADD, a, b); }
    Place subtract(Place a, Place b) { return combine(TENON_OP_SUB, a, b); }
    Place combine(int opcode, Place a, Place b) {
        return emit({opcode, opcode >= TENON_OP_EQ ? boolean : type(a), a, b});
    }
    Place select(Place condition, Place a, Place b) { return emit({TENON_OP_SELECT, type(a), condition, a, b}); }

    /// An integer of the type of `model`.
    Place number(Place model, std::int64_t value) { return emit({TENON_OP_CONSTANT, type(model), value}); }
    Place with_number(int opcode, Place a, std::int64_t b) { return combine(opcode, a, number(a, b)); }
    Place is_below(Place value, std::int64_t limit) { return with_number(TENON_OP_LT, value, limit); }

    /// From `[0, count)` to the signed numbers of the same bits, and back.
    Place to_signed(Place value, std::int64_t count) {
        return select(is_below(value, count / 2), value, with_number(TENON_OP_SUB, value, count));
    }
    Place to_unsigned(Place value, std::int64_t count) {
        return select(is_below(value, 0), with_number(TENON_OP_ADD, value, count), value);
    }

    Place load(Place plane, DType stored, DType wanted) {
        if (!is_new(stored)) return emit({TENON_OP_INPUT, wanted, plane});
        Place value = emit({TENON_OP_INPUT, compute_type(stored), plane});
        if (size_of(stored) == 2)
            value = add(value, with_number(TENON_OP_MUL, emit({TENON_OP_INPUT, i32, plane + 1}), byte_values));
        if (!is_unsigned(stored)) value = to_signed(value, stored == i8 ? byte_values : short_values);
        if (stored == u32) value = to_unsigned(value, short_values * short_values);
        return stored == u64 && is_floating(wanted) ? u64_to_real(value, wanted) : cast(value, wanted);
    }

    void store(Place value, const Array& output) {
        const DType dtype = output.dtype();
        if (is_new(dtype)) value = narrow(value, size_of(dtype) == 2 ? u16 : dtype);
        const Arrays planes = planes_of(output);
        results_.push_back(value);
        if (planes.size() == 2) results_.push_back(with_number(TENON_OP_DIV, value, byte_values));
        outputs_.insert(outputs_.end(), planes.begin(), planes.end());
    }

    Place rewrite(const Instruction& step) {
        switch (step.opcode) {
            case TENON_OP_CAST: return is_new(step.dtype) ? narrow(step.a, step.dtype) : emit(step);
            case TENON_OP_BIT_AND: return common_bits(step.a, step.b);
            case TENON_OP_BIT_OR: return subtract(add(step.a, step.b), common_bits(step.a, step.b));
            case TENON_OP_BIT_XOR:
                return subtract(add(step.a, step.b), with_number(TENON_OP_MUL, common_bits(step.a, step.b), 2));
            case TENON_OP_SHIFT_LEFT: return shift(TENON_OP_MUL, step.a, step.b, bits_of(step.a));
            case TENON_OP_SHIFT_RIGHT: {
                // Division rounds down only from above zero, so a negative number is inverted before and after.
                const Place is_negative = is_below(step.a, 0);
                const auto inverted = [&](Place x) { return select(is_negative, subtract(number(x, -1), x), x); };
                return inverted(shift(TENON_OP_DIV, inverted(step.a), step.b, bits_of(step.a) - 1));
            }
            default: return emit(step);
        }
    }

    /// A cast to a new dtype.
    Place narrow(Place value, DType dtype) {
        if (dtype == u64 && is_floating(type(value))) return real_to_u64(value);
        const Place whole = cast(value, compute_type(dtype));
        if (dtype == u64) return whole;
        const std::int64_t count = std::int64_t{1} << (8 * size_of(dtype));
        const Place low_bits = to_unsigned(with_number(TENON_OP_REM, whole, count), count);
        return is_unsigned(dtype) ? low_bits : to_signed(low_bits, count);
    }

    /// From 2^63 on it is halved first, with a lost 1 kept in the last bit so that it rounds as the whole would.
    Place u64_to_real(Place bits, DType real) {
        const Place lost = emit({TENON_OP_ABS, i64, with_number(TENON_OP_REM, bits, 2)});
        const Place half = with_number(TENON_OP_ADD, with_number(TENON_OP_DIV, subtract(bits, lost), 2), INT64_MIN);
        const Place is_even = with_number(TENON_OP_EQ, with_number(TENON_OP_REM, half, 2), 0);
        const Place rounded = cast(select(is_even, add(half, lost), half), real);
        return select(is_below(bits, 0), add(rounded, rounded), cast(bits, real));
    }

    Place real_to_u64(Place value) {
        const Place top = emit({TENON_OP_CONSTANT, type(value), std::bit_cast<std::int64_t>(0x1p63)});
        return select(combine(TENON_OP_LT, value, top), cast(value, i64),
                      with_number(TENON_OP_ADD, cast(subtract(value, top), i64), INT64_MIN));
    }

    int bits_of(Place value) const { return 8 * static_cast<int>(size_of(type(value))); }

    /// Bit by bit from the top, which is the sign, while doubling moves the next one there.
    Place common_bits(Place a, Place b) {
        const Place zero = number(a, 0);
        Place result = zero;
        for (int left = bits_of(a); left > 0; --left) {
            const Place both = combine(TENON_OP_AND, combine(TENON_OP_LT, a, zero), combine(TENON_OP_LT, b, zero));
            result = add(add(result, result), cast(both, type(a)));
            a = add(a, a);
            b = add(b, b);
        }
        return result;
    }

    /// Multiplies or divides by a power of 2, and gives 0 unless the count is in `[0, limit)`.
    Place shift(int opcode, Place value, Place count, int limit) {
        const Place zero = number(value, 0);
        const Place is_within = combine(TENON_OP_AND, combine(TENON_OP_LE, zero, count), is_below(count, limit));
        const Place power = combine(TENON_OP_POW, number(value, 2), select(is_within, count, zero));
        return select(is_within, combine(opcode, value, power), zero);
    }

    std::vector<Instruction> steps_;
    std::vector<Array> inputs_;
    std::vector<Array> outputs_;
    Shape results_;
};

}  // namespace

Arrays planes_of(const Array& array) {
    const std::size_t size = size_of(array.dtype());
    if (!is_new(array.dtype())) return {array};
    const DType plane = size == 8 ? i64 : size == 4 ? i32 : u8;
    const std::size_t count = size / size_of(plane);
    Strides strides = array.strides();
    for (std::int64_t& stride : strides) stride *= static_cast<std::int64_t>(count);
    const LayoutPtr layout = Layout::strided(plane, array.shape(), strides);
    Arrays planes;
    for (std::size_t at = 0; at < count; ++at) planes.push_back(Array(array.storage(), layout, array.offset() + at));
    return planes;
}

void run_lowered_map(const Call& call) {
    Rewriter(call).run();
}

}  // namespace tenon::internal
