// The elementwise programs of `map`, `map_each` and `map_reduce`, decoded.
#pragma once

#include <tenon/plugin/problem.hpp>

#include <bit>

namespace tenon::plugin {

/// One step of a program. `opcode` is a TENON_OP value.
struct Instruction {
    int opcode = TENON_OP_CONSTANT;
    DType dtype = DType::f32;
    std::int64_t a = 0;
    std::int64_t b = 0;
    std::int64_t c = 0;

    bool operator==(const Instruction& other) const = default;

    /// The type of the value it yields: f32, f64, i32, i64 or bool. Only a CAST's dtype can differ from it.
    DType type() const { return compute_type(dtype); }

    /// The value of a floating CONSTANT.
    double real() const { return std::bit_cast<double>(a); }

    bool is_positional() const { return opcode == TENON_OP_INDEX || opcode == TENON_OP_RANDOM; }
    bool is_bitwise() const { return opcode >= TENON_OP_BIT_AND && opcode <= TENON_OP_SHIFT_RIGHT; }
    bool is_reduction() const { return opcode >= TENON_OP_REDUCE_SUM && opcode <= TENON_OP_REDUCE_MIN; }

    /// How many of a, b and c are positions of earlier instructions.
    int arity() const {
        if (opcode >= TENON_OP_SELECT) return 3;
        if (opcode >= TENON_OP_ADD || opcode == TENON_OP_RANDOM) return 2;
        return opcode >= TENON_OP_CAST ? 1 : 0;
    }
};

/// The instructions that the integers of a `program` attribute stand for.
inline std::vector<Instruction> decode_instructions(std::span<const std::int64_t> words) {
    std::vector<Instruction> instructions;
    for (std::size_t at = 0; at < words.size(); at += TENON_INSTRUCTION_WORDS) {
        instructions.push_back({static_cast<int>(words[at]), static_cast<DType>(words[at + 1]), words[at + 2],
                                words[at + 3], words[at + 4]});
    }
    return instructions;
}

/// A straight-line program that is run once for each element.
struct Program {
    std::vector<Instruction> instructions;
    /// For each output, the instruction whose value is converted to the output's dtype and stored.
    Dims results;

    Program() = default;

    explicit Program(const Problem& problem)
        : instructions(decode_instructions(problem.integers("program"))), results(problem.integers("results")) {}

    /// Whether a value depends on the element's row-major position.
    bool uses_position() const {
        for (const Instruction& each : instructions) {
            if (each.is_positional()) return true;
        }
        return false;
    }

    /// Whether it draws random numbers.
    bool draws() const {
        for (const Instruction& each : instructions) {
            if (each.opcode == TENON_OP_RANDOM) return true;
        }
        return false;
    }
};

}  // namespace tenon::plugin
