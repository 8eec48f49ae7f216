// A block is cut into tiles that keep the program's registers in L1. As in a MapLoop, an operand whose part of a tile
// is contiguous is used where it lies, and any other is staged.
#include "block_map.hpp"

#include "runtime/threads.hpp"

namespace tenon::onednn {
namespace {

constexpr std::int64_t largest_tile = 512;

/// Rows at least this long are worth a tile each, if that spares staging them.
constexpr std::int64_t long_row = 128;

template <class T>
T* at(std::byte* memory, std::size_t offset) {
    return reinterpret_cast<T*>(memory + offset);
}

bool is_dense(Steps steps, const TilePositions& tile) {
    return (tile.columns == 1 || steps.column == 1) && (tile.rows == 1 || steps.row == tile.columns);
}

}  // namespace

/// What an input's staging area holds.
struct BlockMap::Staged {
    const std::byte* data = nullptr;
    std::int64_t rows = 0;
    std::int64_t columns = 0;

    bool covers(const std::byte* address, const TilePositions& tile) const {
        return address == data && tile.rows <= rows &&
               (tile.columns == columns || (tile.rows == 1 && tile.columns < columns));
    }
};

BlockMap::BlockMap(const plugin::Program& program, std::span<const TileOperand> inputs,
                   std::span<const TileOperand> outputs, std::int64_t largest_block)
    : program_(program, inputs, outputs),
      capacity_(std::min(largest_tile, round_up(largest_block, TileProgram::capacity_multiple))) {
    for (int slot = 0; slot < std::ssize(inputs) + std::ssize(outputs); ++slot) {
        const bool is_input = slot < std::ssize(inputs);
        const TileOperand& operand = is_input ? inputs[slot] : outputs[slot - inputs.size()];
        const std::size_t size = size_of(operand.dtype);
        if (is_input && operand.is_uniform) {
            uniforms_.push_back(slot);
        } else {
            accesses_.push_back({slot, static_cast<std::int64_t>(size), is_input, block_copier(size)});
        }
    }
    slots_offset_ = sizeof(TilePositions) + accesses_.size() * sizeof(Staged);
    registers_offset_ = round_up(slots_offset_ + program_.slot_count() * sizeof(void*), 64);
    for (Access& access : accesses_) {
        access.staging = registers_offset_;
        registers_offset_ += capacity_ * access.element_size;
    }
    memory_size_ = round_up(registers_offset_ + program_.memory_size(capacity_), 64);
}

double BlockMap::work() const {
    std::size_t bytes = 2 * program_.step_count();
    for (const Access& access : accesses_) bytes += access.element_size;
    return static_cast<double>(bytes);
}

void BlockMap::start(std::byte* memory, const Strided* operands) const {
    void** slots = at<void*>(memory, slots_offset_);
    for (const int slot : uniforms_) slots[slot] = operands[slot].data;
    program_.start(slots, memory + registers_offset_, capacity_, at<TilePositions>(memory, 0));
    forget_inputs(memory);
}

void BlockMap::forget_inputs(std::byte* memory) const {
    std::fill_n(at<Staged>(memory, sizeof(TilePositions)), accesses_.size(), Staged{});
}

void BlockMap::run(std::byte* memory, const Strided* operands, const TilePositions& block) const {
    std::int64_t rows = 1, columns = block.columns;
    const auto has_gaps = [&](const Access& access) {
        const Steps steps = operands[access.slot].steps;
        return steps.column == 1 && steps.row != 0 && steps.row != block.columns;
    };
    if (columns > capacity_) {
        columns = round_up(divide_up(columns, divide_up(columns, capacity_)), 16);
    } else if (block.rows > 1 && (columns < long_row || std::ranges::none_of(accesses_, has_gaps))) {
        rows = capacity_ / columns;
    }
    TilePositions& tile = *at<TilePositions>(memory, 0);
    tile = block;
    for (std::int64_t row = 0; row < block.rows; row += rows) {
        for (std::int64_t column = 0; column < block.columns; column += columns) {
            tile.rows = std::min(rows, block.rows - row);
            tile.columns = std::min(columns, block.columns - column);
            tile.first = block.first + row * block.row_step + column * block.column_step;
            run_tile(memory, operands, row, column);
        }
    }
}

void BlockMap::run_tile(std::byte* memory, const Strided* operands, std::int64_t row, std::int64_t column) const {
    const TilePositions tile = *at<TilePositions>(memory, 0);
    void** slots = at<void*>(memory, slots_offset_);
    const auto address_of = [&](const Access& access) {
        const auto [data, steps] = operands[access.slot];
        return data + (row * steps.row + column * steps.column) * access.element_size;
    };
    bool stages_output = false;
    for (std::size_t index = 0; index < accesses_.size(); ++index) {
        const Access& access = accesses_[index];
        const Steps steps = operands[access.slot].steps;
        std::byte* address = address_of(access);
        slots[access.slot] = address;
        if (is_dense(steps, tile)) continue;
        slots[access.slot] = memory + access.staging;
        stages_output = !access.is_input;  // the outputs come last
        Staged& staged = at<Staged>(memory, sizeof(TilePositions))[index];
        const bool is_broadcast = steps.row == 0 || steps.column == 0;
        if (!access.is_input || (is_broadcast && staged.covers(address, tile))) continue;
        access.copy(slots[access.slot], {tile.columns, 1}, address, steps, tile.rows, tile.columns);
        staged = {address, tile.rows, tile.columns};
    }
    program_.evaluate(slots, tile.rows * tile.columns);
    if (!stages_output) return;
    for (const Access& access : accesses_) {
        const Steps steps = operands[access.slot].steps;
        if (access.is_input || is_dense(steps, tile)) continue;
        access.copy(address_of(access), steps, slots[access.slot], {tile.columns, 1}, tile.rows, tile.columns);
    }
}

}  // namespace tenon::onednn
