// `map`: an op of OpenVINO's for each instruction. It fuses them again, into the layer before them if it can.
#include <openvino/op/ops.hpp>
#include <tenon/plugin/program.hpp>

#include <algorithm>

#include "ops.hpp"

namespace openvino {
namespace {

using namespace ov::op;

/// Takes the values of a, b and c.
using Operation = Value (*)(const ov::OutputVector&);

template <class Op>
Value unary(const ov::OutputVector& x) {
    return make<Op>(x[0]);
}

template <class Op>
Value binary(const ov::OutputVector& x) {
    return make<Op>(x[0], x[1]);
}

// clang-format off
const std::map<int, Operation> operations{
    {TENON_OP_NEG, unary<v0::Negative>},    {TENON_OP_ABS, unary<v0::Abs>},        {TENON_OP_NOT, unary<v1::LogicalNot>},
    {TENON_OP_SQRT, unary<v0::Sqrt>},       {TENON_OP_EXP, unary<v0::Exp>},        {TENON_OP_LOG, unary<v0::Log>},
    {TENON_OP_SIN, unary<v0::Sin>},         {TENON_OP_COS, unary<v0::Cos>},        {TENON_OP_TANH, unary<v0::Tanh>},
    {TENON_OP_ERF, unary<v0::Erf>},         {TENON_OP_FLOOR, unary<v0::Floor>},    {TENON_OP_CEIL, unary<v0::Ceiling>},
    {TENON_OP_ADD, binary<v1::Add>},        {TENON_OP_SUB, binary<v1::Subtract>},  {TENON_OP_MUL, binary<v1::Multiply>},
    {TENON_OP_DIV, binary<v1::Divide>},     {TENON_OP_POW, binary<v1::Power>},     {TENON_OP_MIN, binary<v1::Minimum>},
    {TENON_OP_MAX, binary<v1::Maximum>},    {TENON_OP_EQ, binary<v1::Equal>},      {TENON_OP_NE, binary<v1::NotEqual>},
    {TENON_OP_LT, binary<v1::Less>},        {TENON_OP_LE, binary<v1::LessEqual>},  {TENON_OP_OR, binary<v1::LogicalOr>},
    {TENON_OP_AND, binary<v1::LogicalAnd>},
    {TENON_OP_RSQRT, [](const ov::OutputVector& x) { return make<v1::Divide>(number(1), make<v0::Sqrt>(x[0])); }},
    {TENON_OP_SELECT, [](const ov::OutputVector& x) { return make<v1::Select>(x[0], x[1], x[2]); }},
};
// clang-format on

bool is_plain(DType dtype) {
    return dtype == DType::f32 || dtype == DType::boolean;
}

Value converted(const Value& value, DType dtype) {
    if (value.get_element_type() == type_of(dtype)) return value;
    return dtype == DType::f32 ? make<v0::Convert>(value, ov::element::f32) : make<v1::NotEqual>(value, number(0));
}

/// The activations that OpenVINO fuses only under their own names.
std::optional<Value> activation(const std::vector<Instruction>& steps, const Instruction& step,
                                const ov::OutputVector& values) {
    const auto is_number = [&](std::int64_t at, double wanted) {
        return steps[at].opcode == TENON_OP_CONSTANT && steps[at].real() == wanted;
    };
    if (step.opcode == TENON_OP_MAX && is_number(step.b, 0)) return make<v0::Relu>(values[step.a]);
    if (step.opcode != TENON_OP_DIV || !is_number(step.a, 1)) return std::nullopt;
    const Instruction& sum = steps[step.b];
    if (sum.opcode != TENON_OP_ADD || !is_number(sum.a, 1) || steps[sum.b].opcode != TENON_OP_EXP) return std::nullopt;
    const Instruction& exponent = steps[steps[sum.b].a];
    return exponent.opcode == TENON_OP_NEG ? std::optional(make<v0::Sigmoid>(values[exponent.a])) : std::nullopt;
}

}  // namespace

bool claims_map(const Node& node) {
    const auto is_known = [](const Instruction& step) {
        return is_plain(step.dtype) && !step.is_positional() &&
               (step.opcode <= TENON_OP_CAST || operations.contains(step.opcode));
    };
    return std::ranges::all_of(node.operands(), is_plain, &TensorInfo::dtype) &&
           std::ranges::all_of(Program(node).instructions, is_known);
}

ov::OutputVector translate_map(const Model& model, const Node& node) {
    const Program program(node);
    ov::OutputVector values;
    const auto evaluate = [&](const Instruction& step) {
        if (step.opcode == TENON_OP_INPUT) return model.compact_input(node, static_cast<int>(step.a));
        if (step.opcode == TENON_OP_CONSTANT) return number(step.dtype == DType::f32 ? step.real() : step.a != 0);
        if (step.opcode == TENON_OP_CAST) return values[step.a];
        if (const std::optional<Value> whole = activation(program.instructions, step, values)) return *whole;
        ov::OutputVector operands{values[step.a]};
        if (step.arity() > 1) operands.push_back(values[step.b]);
        if (step.arity() > 2) operands.push_back(values[step.c]);
        return operations.at(step.opcode)(operands);
    };
    for (const Instruction& step : program.instructions) values.push_back(converted(evaluate(step), step.dtype));

    ov::OutputVector results;
    for (int at = 0; at < node.output_count(); ++at) {
        const TensorInfo output = node.output(at);
        const Value result = converted(values[program.results[at]], output.dtype);
        const bool is_whole = result.get_shape() == ov::Shape(output.shape.begin(), output.shape.end());
        results.push_back(is_whole ? result : make<v3::Broadcast>(result, integers(output.shape)));
    }
    return results;
}

}  // namespace openvino
