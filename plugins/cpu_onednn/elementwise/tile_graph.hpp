// A `map` program rewritten as calls of tile functions: the first half of compiling it.
#pragma once

#include <tenon/plugin/program.hpp>

#include <array>

#include "tile_functions.hpp"

namespace tenon::onednn {

/// What a program's compilation needs to know of an operand.
struct TileOperand {
    DType dtype = DType::f32;
    /// An input that is one value for all elements.
    bool is_uniform = false;
    /// An output whose tile may be the memory of an input's tile.
    bool may_alias = false;
};

/// A value of the program. It has one element if it is uniform, and else one for each element of a tile.
struct TileNode {
    enum class Kind { input, positions, constant, call, broadcast };

    Kind kind = Kind::call;
    DType dtype = DType::f32;
    bool is_uniform = false;
    int opcode = TENON_OP_CAST;
    TileFunction function = nullptr;
    /// Earlier nodes, or -1.
    std::array<int, 4> arguments{-1, -1, -1, -1};
    /// A constant's bytes.
    std::uint64_t bits = 0;
};

/// Makes every conversion and broadcast explicit, and fuses pairs of instructions. Some nodes may be left unused.
class TileGraph {
public:
    TileGraph(const plugin::Program& program, std::span<const TileOperand> inputs,
              std::span<const TileOperand> outputs);

    /// Starts with a node for each input.
    const std::vector<TileNode>& nodes() const { return nodes_; }

    /// For each output a node of its dtype that is not uniform, and is an input only if there is one output.
    const std::vector<int>& results() const { return results_; }

private:
    int add(const TileNode& node);
    int translate(const plugin::Instruction& instruction, const std::vector<int>& values);
    int call(int opcode, DType dtype, TileFunction function, std::initializer_list<int> arguments);
    int arithmetic(int opcode, DType dtype, std::initializer_list<int> arguments);
    int sum_or_difference(int opcode, DType dtype, int a, int b);
    int minimum(DType dtype, int a, int b);
    int power(DType dtype, int base, int exponent);
    int selection(DType dtype, int condition, int a, int b);
    int converted(int node, DType dtype);
    int broadcast(int node);

    std::vector<TileNode> nodes_;
    std::vector<int> results_;
    int positions_ = -1;
};

}  // namespace tenon::onednn
