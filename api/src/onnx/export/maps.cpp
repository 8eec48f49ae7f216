// A `map` becomes a node for each instruction of its program.
#include <tenon/plugin/program.hpp>

#include <cmath>

#include "../file/element_types.hpp"
#include "translation.hpp"

namespace tenon::onnx {
namespace {

using plugin::Instruction;

// clang-format off
constexpr std::pair<int, const char*> plain_ops[] = {
    {TENON_OP_NEG, "Neg"}, {TENON_OP_ABS, "Abs"}, {TENON_OP_NOT, "Not"}, {TENON_OP_SQRT, "Sqrt"}, {TENON_OP_EXP, "Exp"},
    {TENON_OP_LOG, "Log"}, {TENON_OP_SIN, "Sin"}, {TENON_OP_COS, "Cos"}, {TENON_OP_TAN, "Tan"}, {TENON_OP_ASIN, "Asin"},
    {TENON_OP_ACOS, "Acos"}, {TENON_OP_ATAN, "Atan"}, {TENON_OP_SINH, "Sinh"}, {TENON_OP_COSH, "Cosh"},
    {TENON_OP_TANH, "Tanh"}, {TENON_OP_ERF, "Erf"}, {TENON_OP_FLOOR, "Floor"}, {TENON_OP_CEIL, "Ceil"},
    {TENON_OP_ROUND, "Round"}, {TENON_OP_ADD, "Add"}, {TENON_OP_SUB, "Sub"}, {TENON_OP_MUL, "Mul"}, {TENON_OP_DIV, "Div"},
    {TENON_OP_POW, "Pow"}, {TENON_OP_MIN, "Min"}, {TENON_OP_MAX, "Max"}, {TENON_OP_EQ, "Equal"}, {TENON_OP_LT, "Less"},
    {TENON_OP_LE, "LessOrEqual"}, {TENON_OP_AND, "And"}, {TENON_OP_OR, "Or"}, {TENON_OP_BIT_AND, "BitwiseAnd"},
    {TENON_OP_BIT_OR, "BitwiseOr"}, {TENON_OP_BIT_XOR, "BitwiseXor"}, {TENON_OP_SELECT, "Where"}};
// clang-format on

Sizes broadcast(Sizes a, Sizes b) {
    if (a.size() < b.size()) std::swap(a, b);
    for (std::size_t back = 1; back <= b.size(); ++back) {
        if (b[b.size() - back] != 1) a[a.size() - back] = b[b.size() - back];
    }
    return a;
}

class MapTranslator {
public:
    MapTranslator(const Translation& to, const TracedOp& op)
        : to_(to),
          op_(op),
          steps_(plugin::decode_instructions({op.fixed("program").begin(), op.fixed("program").end()})) {}

    void run() {
        if (std::ranges::count(steps_, TENON_OP_RANDOM, &Instruction::opcode) > 0)
            fail("the function draws random numbers; call eval() first");
        for (const Instruction& step : steps_) values_.push_back(translate(step));
        const Shape& results = op_.fixed("results");
        for (std::size_t at = 0; at < op_.outputs.size(); ++at) {
            const Item& value = values_[results[at]];
            to_.buffers.write(op_.outputs[at],
                              {converted(value.name, steps_[results[at]].type(), op_.outputs[at].dtype), value.shape});
        }
    }

private:
    Name node(const char* op, const std::vector<Name>& inputs) const { return to_.writer.node(op, inputs); }
    Name converted(const Name& name, DType from, DType to) const {
        return from == to ? name : to_.writer.cast(name, to);
    }

    Item load(const View& view, DType type) const {
        if (view.kind == View::Kind::stored) {
            const Item item = to_.buffers.read_once(view);
            return {converted(item.name, view.dtype, type), item.shape};
        }
        if (is_floating(view.dtype)) return {to_.formulas.real(view.bits, type)};
        return {view.bits.is_fixed() ? to_.writer.number(view.bits[0], type)
                                     : converted(to_.formulas.integer(view.bits), view.dtype, type)};
    }

    Item translate(const Instruction& step) const {
        if (step.opcode == TENON_OP_INPUT) return load(op_.inputs[step.a], step.dtype);
        if (step.opcode == TENON_OP_CONSTANT)
            return {to_.writer.number(is_floating(step.dtype) ? Scalar(step.real()) : Scalar(step.a), step.dtype)};
        if (step.opcode == TENON_OP_INDEX) {
            const Size count = product_of(op_.outputs[0].shape);
            return to_.buffers.reshaped({to_.buffers.range(count), {count}}, op_.outputs[0].shape);
        }
        Sizes shape;
        std::vector<Name> operands;
        const std::int64_t positions[] = {step.a, step.b, step.c};
        for (const std::int64_t position : std::span(positions, step.arity())) {
            shape = broadcast(shape, values_[position].shape);
            operands.push_back(values_[position].name);
        }
        return {compute(step, operands), shape};
    }

    Name compute(const Instruction& step, const std::vector<Name>& operands) const {
        const Name& x = operands[0];
        const DType type = step.type();
        const auto number = [&](double value) { return to_.writer.number(value, type); };
        const bool is_relu =
            step.opcode == TENON_OP_MAX && type == DType::f32 && steps_[step.b] == Instruction{TENON_OP_CONSTANT, type};
        if (is_relu) return node("Relu", {x});
        if (step.opcode == TENON_OP_SELECT && type == DType::boolean)
            return node("Or", {node("And", {x, operands[1]}), node("And", {node("Not", {x}), operands[2]})});
        switch (step.opcode) {
            case TENON_OP_CAST: return converted(converted(x, steps_[step.a].type(), step.dtype), step.dtype, type);
            case TENON_OP_RSQRT: return node("Reciprocal", {node("Sqrt", operands)});
            case TENON_OP_NE: return node("Not", {node("Equal", operands)});
            // On i64, ONNX Runtime's remainder goes through f64.
            case TENON_OP_REM:
                return is_floating(type) ? to_.writer.node("Mod", operands, {{"fmod", 1}})
                                         : node("Sub", {x, node("Mul", {node("Div", operands), operands[1]})});
            // These two keep their digits near 0.
            case TENON_OP_EXPM1:
                return node("Mul", {node("Tanh", {node("Mul", {x, number(0.5)})}),
                                    node("Add", {node("Exp", operands), number(1)})});
            case TENON_OP_LOG1P: {
                const Name sum = node("Add", {x, number(1)}), lost = node("Sub", {x, node("Sub", {sum, number(1)})});
                const Name is_small = node("Less", {node("Abs", operands), number(0.5)});
                return node("Add",
                            {node("Log", {sum}), node("Where", {is_small, node("Div", {lost, sum}), number(0)})});
            }
            default: break;
        }
        const auto* plain = std::ranges::find(plain_ops, step.opcode, &std::pair<int, const char*>::first);
        if (plain == std::end(plain_ops)) lack("the export of shifts");
        return node(plain->second, operands);
    }

    const Translation& to_;
    const TracedOp& op_;
    std::vector<Instruction> steps_;
    std::vector<Item> values_;
};

}  // namespace

void translate_map(const Translation& to, const TracedOp& op) {
    MapTranslator(to, op).run();
}

}  // namespace tenon::onnx
