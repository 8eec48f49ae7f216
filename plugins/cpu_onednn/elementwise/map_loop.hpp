// Cuts one `map` into tiles, and brings each operand's part of a tile to and from a TileProgram.
#pragma once

#include <tenon/plugin/kernel.hpp>
#include <tenon/plugin/loop.hpp>

#include "runtime/threads.hpp"
#include "simd/block_copy.hpp"
#include "tile_program.hpp"

namespace tenon::onednn {

/// One operand of a map, and its place among the operands of a launch.
struct MapOperand {
    plugin::TensorInfo tensor;
    int launch_index = 0;
};

class MapLoop {
public:
    MapLoop(const plugin::Program& program, std::span<const MapOperand> inputs, std::span<const MapOperand> outputs)
        : MapLoop(program, inputs, outputs, {}) {}

    /// A loop that copies `from`, broadcast, to `to`. It reads the `flipped` axes backwards.
    static MapLoop copy(const MapOperand& from, const MapOperand& to, const plugin::Dims& flipped = {});

    /// False if the program has too many operands or live values for the stack space that `run` uses.
    bool fits() const;

    std::int64_t tile_count() const { return tile_count_; }

    /// The cost of all tiles, in the bytes of `threads_for`.
    double work() const { return work_; }

    void run(const plugin::Launch& launch, Range tiles) const;

private:
    /// How the tiles of an operand that is not uniform are reached.
    struct Access {
        int slot = 0;
        int launch_index = 0;
        std::int64_t element_size = 0;
        Steps steps;
        /// Null if the program uses the operand's own memory. Else the tile is staged at this offset in the stack.
        CopyBlock copy = nullptr;
        std::size_t staging = 0;
        /// Stores this output and the next at once, if they turn out to be the two parts of complex numbers.
        TileFunction interleave = nullptr;
    };

    struct Uniform {
        int slot = 0;
        int launch_index = 0;
    };

    MapLoop(const plugin::Program& program, std::span<const MapOperand> inputs, std::span<const MapOperand> outputs,
            const plugin::Dims& flipped);

    void choose_tile(bool transposes);
    void choose_staging(std::span<const MapOperand> outputs);
    void copy_tiles(const plugin::Launch& launch, Range tiles) const;
    void evaluate_tiles(const plugin::Launch& launch, Range tiles) const;
    void evaluate_in_place(const plugin::Launch& launch) const;

    TileProgram program_;
    std::vector<Uniform> uniforms_;
    /// The inputs, then the outputs. These, and then the position if it is used, are the operands of `grid_`.
    std::vector<Access> accesses_;
    int input_count_ = 0;
    bool is_copy_ = false;
    /// The element of its input at which a copy starts.
    std::int64_t origin_ = 0;
    bool streams_ = false;
    bool uses_position_;
    /// One iteration per tile. The tiles' columns are its innermost axis, and their rows the one at `row_level_`.
    plugin::Loop grid_;
    int row_level_ = 1;
    /// The sizes of those two axes in elements, and a whole tile's.
    std::int64_t rows_ = 1;
    std::int64_t columns_ = 1;
    TilePositions tile_;
    std::int64_t capacity_ = 0;
    std::size_t staging_size_ = 0;
    std::int64_t tile_count_ = 0;
    double work_ = 0;
};

}  // namespace tenon::onednn
