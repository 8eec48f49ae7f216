// Recognises the few maps that a kernel computes by itself, in place of running their programs.
#pragma once

#include <tenon/plugin/program.hpp>
#include <tenon/plugin/region.hpp>

#include <array>

#include "runtime/kernels.hpp"

namespace tenon::onednn {

/// Stands for a value that is left out.
inline constexpr std::int64_t none = -1;

/// Reads the program of a map step with one output from its result back.
class StepFormula {
public:
    explicit StepFormula(const Region::Step& step) : step_(step), program_(step.problem()) {}

    /// The result, if it is the only one and has `opcode`.
    const Instruction* result(int opcode) const {
        if (program_.results.size() != 1 || at(program_.results[0]).opcode != opcode) return nullptr;
        return &at(program_.results[0]);
    }

    bool is_zero(std::int64_t position) const { return at(position) == Instruction{TENON_OP_CONSTANT, DType::f32}; }

    /// The value of the region that is loaded there as `dtype`.
    std::int64_t input(std::int64_t position, DType dtype = DType::f32) const {
        const Instruction& load = at(position);
        const bool is_plain = load.opcode == TENON_OP_INPUT && load.dtype == dtype &&
                              step_.problem().input(static_cast<int>(load.a)).dtype == dtype;
        return is_plain ? step_.inputs[load.a] : none;
    }

    /// An input and `none`, or two inputs that are added; else twice `none`.
    std::array<std::int64_t, 2> terms(std::int64_t position) const {
        const Instruction& sum = at(position);
        const bool is_sum = sum.opcode == TENON_OP_ADD && input(sum.a) != none && input(sum.b) != none;
        return {input(is_sum ? sum.a : position), is_sum ? input(sum.b) : none};
    }

    /// The input of which `test` asks whether it is at most 0.
    std::int64_t tested(const Instruction& test) const {
        return test.opcode == TENON_OP_LE && is_zero(test.b) ? input(test.a) : none;
    }

    const Instruction& at(std::int64_t position) const { return program_.instructions[position]; }

private:
    const Region::Step& step_;
    Program program_;
};

/// Whether all operands are channels-last images of `shape`.
inline bool has_images_of(const Dims& shape, const Region::Step& map) {
    return std::ranges::all_of(map.problem().operands(),
                               [&](const TensorInfo& each) { return each.shape == shape && each.is_channels_last(); });
}

}  // namespace tenon::onednn
