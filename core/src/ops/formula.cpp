#include <tenon/core/error.hpp>
#include <tenon/core/formula.hpp>
#include <tenon/plugin/element.hpp>

#include "program_words.hpp"

namespace tenon::expression {

using plugin::Instruction;

/// Collects the instructions of the formula that this thread is tracing, and enforces the typing rules.
class Tracer {
public:
    Tracer(DType dtype, std::int64_t arity)
        : working_type_(dtype == DType::boolean ? DType::i32 : compute_type(dtype)),
          is_u64_(dtype == DType::u64),
          outer_(active_) {
        for (std::int64_t at = 0; at < arity; ++at) arguments_.push_back(emit({TENON_OP_INPUT, working_type_, at}));
        active_ = this;
    }

    ~Tracer() { active_ = outer_; }
    Tracer(const Tracer&) = delete;
    Tracer& operator=(const Tracer&) = delete;

    static Tracer& active() {
        if (active_ == nullptr) fail("a Value can be used only inside a formula");
        return *active_;
    }

    DType working_type() const { return working_type_; }
    bool is_unsigned(DType type) const { return is_u64_ && type == working_type_; }
    List<Value> arguments() const { return arguments_; }

    /// Repeated work is emitted once.
    Value emit(const Instruction& step) {
        Value value;
        value.instruction_ = static_cast<int>(internal::append_instruction(steps_, step));
        return value;
    }

    /// The type of the first of `values` that is not a plain number.
    DType type_of(std::initializer_list<Value> values) const {
        for (const Value& value : values) {
            if (value.instruction_ >= 0) return steps_[value.instruction_].type();
        }
        return working_type_;
    }

    /// The instruction that holds `value`, which must be of `type` or a plain number.
    std::int64_t operand(Value value, DType type) {
        if (value.instruction_ < 0) {
            const double number = type == DType::boolean ? value.number_ != 0 : value.number_;
            const auto bits = is_floating(type) ? std::bit_cast<std::int64_t>(number) : convert<std::int64_t>(number);
            return emit({TENON_OP_CONSTANT, type, bits}).instruction_;
        }
        if (type_of({value}) != type) fail("a formula mixes ", type_of({value}), " with ", type, "; convert with as()");
        return value.instruction_;
    }

    Value cast(Value value, DType dtype) {
        if (value.instruction_ < 0) value.instruction_ = static_cast<int>(operand(value, compute_type(dtype)));
        if (value.instruction_ < arguments_.size())
            value = emit({TENON_OP_INPUT, compute_type(dtype), value.instruction_});
        return type_of({value}) == dtype ? value : emit({TENON_OP_CAST, dtype, value.instruction_});
    }

    Program finish(const Values& values, DType dtype) {
        Shape results;
        Shape dtypes;
        for (const Value& value : values) {
            const DType type = type_of({value});
            results.push_back(operand(value, type));
            dtypes.push_back(static_cast<std::int64_t>(type == working_type_ ? dtype : type));
        }
        Program program;
        const Shape words = internal::encode_program(steps_, results, program.inputs);
        program.is_identity = results.size() == 1 && words.size() == TENON_INSTRUCTION_WORDS &&
                              words[0] == TENON_OP_INPUT && dtypes[0] == static_cast<std::int64_t>(dtype);
        program.attributes = {{"program", words}, {"results", results}, {"dtypes", dtypes}};
        return program;
    }

private:
    static thread_local Tracer* active_;
    DType working_type_;
    bool is_u64_;
    Tracer* outer_;
    std::vector<Instruction> steps_;
    std::vector<Value> arguments_;  // the first instructions
};

thread_local Tracer* Tracer::active_ = nullptr;

namespace {

Value signed_binary(int opcode, Value a, Value b) {
    Tracer& tracer = Tracer::active();
    const DType type = tracer.type_of({a, b});
    const bool is_logic = opcode == TENON_OP_AND || opcode == TENON_OP_OR;
    if (is_logic != (type == DType::boolean)) fail("a formula does arithmetic on bool");
    if (opcode >= TENON_OP_BIT_AND && is_floating(type)) fail("a formula applies a bitwise function to ", type);
    const DType result = opcode >= TENON_OP_EQ && opcode <= TENON_OP_OR ? DType::boolean : type;
    return tracer.emit({opcode, result, tracer.operand(a, type), tracer.operand(b, type)});
}

/// Programs have no unsigned values, so a u64's order and quotients are made from those of the i64 with its bits.
Value unsigned_binary(int opcode, Value a, Value b) {
    const auto has_top_bit = [](Value x) { return signed_binary(TENON_OP_LT, x, 0); };
    constexpr double top_bit = -0x1p63;
    switch (opcode) {
        case TENON_OP_LT:
        case TENON_OP_LE: return signed_binary(opcode, a + top_bit, b + top_bit);
        case TENON_OP_MIN: return where(a < b, a, b);
        case TENON_OP_MAX: return where(a < b, b, a);
        case TENON_OP_SHIFT_RIGHT:
            return where(b < 64, signed_binary(opcode, a, b) + where(has_top_bit(a), 1 << (64 - b), 0), 0);
        case TENON_OP_DIV: {
            const Value nearly = where(has_top_bit(b), 0, 2 * signed_binary(opcode, a >> 1, b));
            return nearly + where(a - nearly * b >= b, 1, 0);
        }
        case TENON_OP_REM: return a - a / b * b;
        default: return signed_binary(opcode, a, b);
    }
}

}  // namespace

Value Value::as(DType dtype) const {
    return Tracer::active().cast(*this, dtype);
}

Value position() {
    return Tracer::active().emit({TENON_OP_INDEX, DType::i64});
}

Value random(Value seed, Value counter, DType dtype) {
    if (dtype != DType::f32 && dtype != DType::f64 && dtype != DType::i64) fail("there are no random draws of ", dtype);
    Tracer& tracer = Tracer::active();
    return tracer.emit({TENON_OP_RANDOM, dtype, tracer.operand(seed.as(DType::i64), DType::i64),
                        tracer.operand(counter.as(DType::i64), DType::i64)});
}

DType working_type() {
    return Tracer::active().working_type();
}

Value unary(int opcode, Value a) {
    Tracer& tracer = Tracer::active();
    const DType type = tracer.type_of({a});
    if (opcode >= TENON_OP_SQRT && !is_floating(type)) fail("a formula applies a floating function to ", type);
    if ((opcode == TENON_OP_NOT) != (type == DType::boolean)) fail("a formula does arithmetic on bool");
    if (opcode == TENON_OP_ABS && tracer.is_unsigned(type)) return a;
    return tracer.emit({opcode, type, tracer.operand(a, type)});
}

Value binary(int opcode, Value a, Value b) {
    const Tracer& tracer = Tracer::active();
    return (tracer.is_unsigned(tracer.type_of({a, b})) ? unsigned_binary : signed_binary)(opcode, a, b);
}

Value where(Value condition, Value a, Value b) {
    Tracer& tracer = Tracer::active();
    const DType type = tracer.type_of({a, b});
    return tracer.emit({TENON_OP_SELECT, type, tracer.operand(condition.as(DType::boolean), DType::boolean),
                        tracer.operand(a, type), tracer.operand(b, type)});
}

Program trace(const std::function<Values(List<Value>)>& body, std::size_t arity, DType dtype) {
    Tracer tracer(dtype, static_cast<std::int64_t>(arity));
    return tracer.finish(body(tracer.arguments()), dtype);
}

const Program& Formula::trace_once(DType dtype) const {
    auto traced = std::make_unique<const Program>(trace(body_, arity_, dtype));
    const Program* winner = nullptr;
    if (programs_[static_cast<int>(dtype)].compare_exchange_strong(winner, traced.get())) return *traced.release();
    return *winner;
}

}  // namespace tenon::expression
