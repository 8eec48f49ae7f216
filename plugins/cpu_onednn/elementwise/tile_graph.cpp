#include "tile_graph.hpp"

#include <tenon/plugin/element.hpp>

#include <algorithm>

namespace tenon::onednn {
namespace {

using Kind = TileNode::Kind;

bool is_half(DType dtype) {
    return dtype == DType::bf16 || dtype == DType::f16;
}

TileNode constant(const plugin::Instruction& instruction) {
    TileNode node{.kind = Kind::constant, .dtype = instruction.dtype, .is_uniform = true};
    if (is_floating(node.dtype)) {
        store_element(node.dtype, &node.bits, 0, instruction.real());
    } else {
        store_element(node.dtype, &node.bits, 0, instruction.a);
    }
    return node;
}

int fused_selection(int comparison) {
    switch (comparison) {
        case TENON_OP_LT: return select_less;
        case TENON_OP_LE: return select_less_equal;
        case TENON_OP_EQ:
        case TENON_OP_NE: return select_equal;
        default: return TENON_OP_SELECT;
    }
}

}  // namespace

TileGraph::TileGraph(const plugin::Program& program, std::span<const TileOperand> inputs,
                     std::span<const TileOperand> outputs) {
    for (const TileOperand& input : inputs) {
        add({.kind = Kind::input, .dtype = input.dtype, .is_uniform = input.is_uniform});
    }
    positions_ = add({.kind = Kind::positions});
    std::vector<int> values;
    for (const plugin::Instruction& instruction : program.instructions)
        values.push_back(translate(instruction, values));
    for (std::size_t output = 0; output < outputs.size(); ++output) {
        const DType dtype = outputs[output].dtype;
        int result = converted(values[program.results[output]], dtype);
        if (nodes_[result].is_uniform)
            result = add({.dtype = dtype, .function = fill_function(dtype), .arguments = {result, -1, -1, -1}});
        // Another output may overwrite this input before it is stored.
        if (nodes_[result].kind == Kind::input && outputs.size() > 1) {
            result = call(TENON_OP_CAST, dtype, conversion_function(dtype, dtype), {result});
        }
        results_.push_back(result);
    }
}

int TileGraph::add(const TileNode& node) {
    nodes_.push_back(node);
    return static_cast<int>(nodes_.size()) - 1;
}

int TileGraph::translate(const plugin::Instruction& instruction, const std::vector<int>& values) {
    const int opcode = instruction.opcode;
    const DType dtype = instruction.dtype;
    const int a = instruction.arity() > 0 ? values[instruction.a] : -1;
    const int b = instruction.arity() > 1 ? values[instruction.b] : -1;
    switch (opcode) {
        case TENON_OP_INPUT: return converted(static_cast<int>(instruction.a), dtype);
        case TENON_OP_CONSTANT: return add(constant(instruction));
        case TENON_OP_INDEX: return call(opcode, dtype, index_function(), {positions_});
        case TENON_OP_RANDOM:
            return add({.dtype = dtype,
                        .opcode = opcode,
                        .function = random_function(dtype),
                        .arguments = {a, b, positions_, -1}});
        case TENON_OP_CAST: return converted(converted(a, dtype), instruction.type());
        case TENON_OP_ADD:
        case TENON_OP_SUB: return sum_or_difference(opcode, dtype, a, b);
        case TENON_OP_MIN: return minimum(dtype, a, b);
        case TENON_OP_POW: return power(dtype, a, b);
        case TENON_OP_SELECT: return selection(dtype, a, b, values[instruction.c]);
        default: return b < 0 ? arithmetic(opcode, dtype, {a}) : arithmetic(opcode, dtype, {a, b});
    }
}

int TileGraph::call(int opcode, DType dtype, TileFunction function, std::initializer_list<int> arguments) {
    if (function == nullptr)
        throw std::invalid_argument("opcode " + std::to_string(opcode) + " does not take that type");
    TileNode node{.dtype = dtype, .opcode = opcode, .function = function};
    node.is_uniform = std::ranges::all_of(arguments, [&](int argument) { return nodes_[argument].is_uniform; });
    std::ranges::transform(arguments, node.arguments.begin(),
                           [&](int argument) { return node.is_uniform ? argument : broadcast(argument); });
    return add(node);
}

int TileGraph::arithmetic(int opcode, DType dtype, std::initializer_list<int> arguments) {
    return call(opcode, dtype, arithmetic_function(opcode, nodes_[*std::rbegin(arguments)].dtype), arguments);
}

int TileGraph::sum_or_difference(int opcode, DType dtype, int a, int b) {
    const auto is_product = [&](int node) {
        return is_floating(dtype) && nodes_[node].opcode == TENON_OP_MUL && !nodes_[node].is_uniform;
    };
    if (opcode == TENON_OP_ADD && !is_product(b) && is_product(a)) std::swap(a, b);
    if (!is_product(b)) return arithmetic(opcode, dtype, {a, b});
    const auto factors = nodes_[b].arguments;
    return arithmetic(opcode == TENON_OP_ADD ? multiply_add : multiply_subtract, dtype, {factors[0], factors[1], a});
}

int TileGraph::minimum(DType dtype, int a, int b) {
    const TileNode first = nodes_[a];
    if (dtype != DType::f32 || first.opcode != TENON_OP_MAX || first.is_uniform ||
        nodes_[first.arguments[1]].kind != Kind::broadcast || !nodes_[b].is_uniform)
        return arithmetic(TENON_OP_MIN, dtype, {a, b});
    return arithmetic(limit, dtype, {first.arguments[0], first.arguments[1], b});
}

int TileGraph::power(DType dtype, int base, int exponent) {
    const bool is_of_two =
        nodes_[base].kind == Kind::constant && load_element<double>(dtype, &nodes_[base].bits, 0) == 2;
    if (is_of_two && arithmetic_function(exponential_of_two, dtype) != nullptr)
        return arithmetic(exponential_of_two, dtype, {exponent});
    return arithmetic(TENON_OP_POW, dtype, {base, exponent});
}

int TileGraph::selection(DType dtype, int condition, int a, int b) {
    const TileNode test = nodes_[condition];
    const int fused = fused_selection(test.opcode);
    if (fused == TENON_OP_SELECT || !is_floating(dtype) || nodes_[test.arguments[0]].dtype != dtype) {
        return arithmetic(TENON_OP_SELECT, dtype, {condition, a, b});
    }
    if (test.opcode == TENON_OP_NE) std::swap(a, b);
    return arithmetic(fused, dtype, {test.arguments[0], test.arguments[1], a, b});
}

int TileGraph::converted(int node, DType dtype) {
    const TileNode source = nodes_[node];
    if (source.dtype == dtype) return node;
    const bool is_widened = source.kind == Kind::call && source.opcode == TENON_OP_CAST &&
                            (source.dtype == compute_type(dtype) || dtype == DType::boolean) &&
                            nodes_[source.arguments[0]].dtype == dtype;
    if (is_widened) return source.arguments[0];
    if ((is_half(source.dtype) || is_half(dtype)) && source.dtype != DType::f32 && dtype != DType::f32) {
        return converted(converted(node, DType::f32), dtype);
    }
    return call(TENON_OP_CAST, dtype, conversion_function(dtype, source.dtype), {node});
}

int TileGraph::broadcast(int node) {
    if (!nodes_[node].is_uniform) return node;
    const auto known = std::ranges::find_if(nodes_, [&](const TileNode& other) {  //
        return other.kind == Kind::broadcast && other.arguments[0] == node;
    });
    if (known != nodes_.end()) return static_cast<int>(known - nodes_.begin());
    const DType dtype = nodes_[node].dtype;
    return add(
        {.kind = Kind::broadcast, .dtype = dtype, .function = fill_function(dtype), .arguments = {node, -1, -1, -1}});
}

}  // namespace tenon::onednn
