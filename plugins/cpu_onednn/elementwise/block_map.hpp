// Evaluates a `map` program on one strided block at a time, for kernels that choose the blocks themselves.
#pragma once

#include "simd/block_copy.hpp"
#include "tile_program.hpp"

namespace tenon::onednn {

/// An operand's part of a block.
struct Strided {
    std::byte* data;
    Steps steps;
};

/// Each thread passes `memory_size()` bytes of its own, aligned to 64. Operands are the inputs and then the outputs.
class BlockMap {
public:
    static constexpr int most_operands = 48;

    /// No block will have more than `largest_block` elements.
    BlockMap(const plugin::Program& program, std::span<const TileOperand> inputs, std::span<const TileOperand> outputs,
             std::int64_t largest_block);

    std::size_t memory_size() const { return memory_size_; }

    /// The cost of an element, in the bytes of `threads_for`.
    double work() const;

    /// Reads the uniform inputs, and must come first.
    void start(std::byte* memory, const Strided* operands) const;

    /// A broadcast input is read again only when its address changes, or after this call.
    void forget_inputs(std::byte* memory) const;

    void run(std::byte* memory, const Strided* operands, const TilePositions& block) const;

private:
    struct Access {
        int slot;
        std::int64_t element_size;
        bool is_input;
        CopyBlock copy;
        std::size_t staging = 0;
    };

    struct Staged;

    void run_tile(std::byte* memory, const Strided* operands, std::int64_t row, std::int64_t column) const;

    TileProgram program_;
    std::vector<int> uniforms_;
    std::vector<Access> accesses_;
    std::int64_t capacity_;
    /// A thread's memory holds the tile's positions, a Staged for each access, the slots, staging and the registers.
    std::size_t slots_offset_;
    std::size_t registers_offset_;
    std::size_t memory_size_;
};

}  // namespace tenon::onednn
