// Evaluates a `map` program on one dense tile at a time. It knows nothing of shapes, strides or threads.
#pragma once

#include <optional>

#include "fused_steps.hpp"
#include "tile_graph.hpp"

namespace tenon::onednn {

/// A program as a list of tile functions over *slots*: pointers to the operands' tiles, then to its own values.
///
/// To use one, point the first slots at the uniform inputs and call `start`. Then, for each tile, point the others at
/// the remaining inputs and the outputs, which are numbered in that order, and call `evaluate`.
class TileProgram {
public:
    /// A tile's capacity must be a multiple of this, which keeps every register aligned to a cache line.
    static constexpr std::int64_t capacity_multiple = 64;

    TileProgram(const plugin::Program& program, std::span<const TileOperand> inputs,
                std::span<const TileOperand> outputs);

    std::size_t slot_count() const { return operand_count_ + 1 + scalars_.size() + register_sizes_.size(); }

    /// The operations on each element, and the passes over a tile in which `evaluate` does them.
    std::size_t step_count() const { return step_count_; }
    std::size_t pass_count() const { return tile_steps_.size(); }

    /// The bytes of registers for each element of a tile, and in all for a tile of `capacity` elements.
    std::size_t bytes_per_element() const;
    std::size_t memory_size(std::int64_t capacity) const;

    /// Lays the registers out in `memory`, and computes the uniform values. `positions` is read at each `evaluate`.
    void start(void** slots, std::byte* memory, std::int64_t capacity, const TilePositions* positions) const;

    void evaluate(void* const* slots, std::int64_t count) const { perform(tile_steps_, slots, count); }

private:
    struct Step {
        TileFunction function;
        int result;
        std::array<int, 4> arguments;
        /// If it can be fused with its neighbours.
        std::optional<int> opcode = {};
        /// Runs in place of the function.
        std::optional<FusedLoop> fused = {};
    };

    class Allocator;

    FusedSteps fused_form(std::size_t first, std::size_t end) const;
    void fuse_steps();

    static void perform(const std::vector<Step>& steps, void* const* slots, std::int64_t count) {
        for (const auto& [function, result, from, opcode, fused] : steps) {
            fused ? (*fused)(slots, count)
                  : function(slots[result], slots[from[0]], slots[from[1]], slots[from[2]], slots[from[3]], count);
        }
    }

    // The slots are the operands, the positions, the scalars and the registers, in that order.
    int operand_count_;
    std::vector<std::uint64_t> scalars_;
    std::vector<std::size_t> register_sizes_;
    std::vector<Step> scalar_steps_;
    std::vector<Step> broadcast_steps_;
    std::vector<Step> tile_steps_;
    std::size_t step_count_;
};

}  // namespace tenon::onednn
