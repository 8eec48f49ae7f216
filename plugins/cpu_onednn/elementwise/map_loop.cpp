// A tile is some rows by some columns of the two innermost axes, small enough that the program's registers stay in L1,
// so a large map is bound by memory. Columns run along the first output's memory. An operand whose part of a tile is
// contiguous is used where it lies, and any other is staged by a block copy, which is skipped while a broadcast operand
// stays the same. When an operand is transposed, rows run along its memory and tiles are square.
#include "map_loop.hpp"

#include <optional>

#include "runtime/cursor.hpp"

namespace tenon::onednn {
namespace {

using namespace plugin;

constexpr int most_accesses = 96;
constexpr int most_slots = 1024;
constexpr std::size_t stack_bytes = 32 << 10;

// In elements. Small tiles let the prefetcher work ahead while the program computes; large ones save calls.
constexpr std::int64_t program_tile = 512;
constexpr std::int64_t one_step_tile = 2048;
constexpr std::int64_t transposing_tile = 1024;
constexpr std::int64_t copy_tile = 4096;

/// Rows at least this long are worth a tile each, if that spares staging them.
constexpr std::int64_t long_row = 128;

/// An output of this size will have left the caches before anything reads it.
constexpr std::int64_t streaming_bytes = 24 << 20;

bool is_uniform(const TensorInfo& tensor) {
    return tensor.extent() == 1;
}

std::vector<TileOperand> tile_operands(std::span<const MapOperand> operands) {
    std::vector<TileOperand> result;
    for (const auto& [tensor, launch_index] : operands) {
        result.push_back({.dtype = tensor.dtype, .is_uniform = is_uniform(tensor), .may_alias = tensor.alias >= 0});
    }
    return result;
}

bool copies_bits(const Program& program, std::span<const MapOperand> inputs, std::span<const MapOperand> outputs) {
    if (inputs.size() != 1 || outputs.size() != 1 || is_uniform(inputs[0].tensor)) return false;
    const DType dtype = inputs[0].tensor.dtype;
    const Instruction& result = program.instructions[program.results[0]];
    return result.opcode == TENON_OP_INPUT && result.dtype == compute_type(dtype) && outputs[0].tensor.dtype == dtype;
}

/// An outer axis along which some operand is denser than along the innermost one.
std::optional<int> transposed_axis(const Loop& loop, std::size_t operand_count) {
    for (const Dims& strides : std::span(loop.strides).first(operand_count)) {
        int densest = loop.rank() - 1;
        for (int axis = 0; axis < loop.rank(); ++axis) {
            if (strides[axis] != 0 && std::abs(strides[axis]) < std::abs(strides[densest])) densest = axis;
        }
        if (densest != loop.rank() - 1) return densest;
    }
    return std::nullopt;
}

/// With two axes at least. A transposed one comes next to the innermost.
Loop with_row_axis(Loop loop, std::optional<int> transposed) {
    if (loop.rank() == 1) {
        loop.shape.insert(loop.shape.begin(), 1);
        for (Dims& strides : loop.strides) strides.insert(strides.begin(), 0);
    }
    if (!transposed) return loop;
    Dims order(loop.rank());
    std::iota(order.begin(), order.end(), 0);
    std::rotate(order.begin() + *transposed, order.begin() + *transposed + 1, order.end() - 1);
    return loop.over(order);
}

/// The longest if the two innermost would make a tiny tile. It stays in its place, so that the axes within it take
/// their turns while its tile is in the cache, and on one thread.
int row_axis_of(const Loop& loop) {
    const int row = loop.rank() - 2;
    return loop.shape[row] * loop.shape.back() >= 32 ? row : longest_axis(loop.without({row + 1}));
}

}  // namespace

MapLoop::MapLoop(const Program& program, std::span<const MapOperand> inputs, std::span<const MapOperand> outputs,
                 const Dims& flipped)
    : program_(program, tile_operands(inputs), tile_operands(outputs)),
      is_copy_(copies_bits(program, inputs, outputs)),
      uses_position_(program.uses_position()) {
    Loop loop{outputs[0].tensor.shape, {}};
    for (int slot = 0; slot < static_cast<int>(inputs.size() + outputs.size()); ++slot) {
        const bool is_input = slot < inputs.size();
        const auto& [tensor, launch_index] = is_input ? inputs[slot] : outputs[slot - inputs.size()];
        if (is_input && is_uniform(tensor)) {
            uniforms_.push_back({slot, launch_index});
            continue;
        }
        input_count_ += is_input ? 1 : 0;
        accesses_.push_back({slot, launch_index, static_cast<std::int64_t>(size_of(tensor.dtype))});
        loop.strides.push_back(broadcast_strides(tensor, loop.shape));
        work_ += static_cast<double>(loop.count() * size_of(tensor.dtype));
    }
    work_ += static_cast<double>(loop.count()) * static_cast<double>(2 * program_.step_count());
    for (const std::int64_t axis : is_copy_ ? flipped : Dims{}) {
        origin_ += (loop.shape[axis] - 1) * loop.strides[0][axis];
        loop.strides[0][axis] *= -1;
    }
    if (uses_position_) loop.strides.push_back(row_major_strides(loop.shape));

    // Neighbouring positions share a block of random numbers, which is worth more than following the output.
    loop = loop.ordered_by(program.draws() ? static_cast<int>(accesses_.size()) : input_count_).coalesced();
    const std::optional<int> transposed = transposed_axis(loop, accesses_.size());
    grid_ = with_row_axis(loop, transposed);
    const int row_axis = row_axis_of(grid_);
    row_level_ = grid_.rank() - 1 - row_axis;
    rows_ = grid_.shape[row_axis];
    columns_ = grid_.shape.back();
    const auto inner_steps = [&](const Dims& strides) { return Steps{strides[row_axis], strides.back()}; };
    for (std::size_t at = 0; at < accesses_.size(); ++at) accesses_[at].steps = inner_steps(grid_.strides[at]);
    if (uses_position_) {
        tile_.row_step = inner_steps(grid_.strides.back()).row;
        tile_.column_step = inner_steps(grid_.strides.back()).column;
    }
    choose_tile(transposed.has_value());
    choose_staging(outputs);
    tile_axis(grid_, row_axis, tile_.rows);
    tile_axis(grid_, grid_.rank() - 1, tile_.columns);
    tile_count_ = grid_.count();
}

MapLoop MapLoop::copy(const MapOperand& from, const MapOperand& to, const Dims& flipped) {
    Program program;
    program.instructions = {{.opcode = TENON_OP_INPUT, .dtype = compute_type(from.tensor.dtype)}};
    program.results = {0};
    return {program, {&from, 1}, {&to, 1}, flipped};
}

void MapLoop::choose_tile(bool transposes) {
    std::size_t element_bytes = program_.bytes_per_element();
    for (const Access& access : accesses_) element_bytes += access.element_size;
    std::int64_t limit = is_copy_ ? copy_tile : transposes ? transposing_tile : program_tile;
    if (limit == program_tile && program_.pass_count() == 1) limit = one_step_tile;
    while (!is_copy_ && limit > TileProgram::capacity_multiple &&
           limit * element_bytes + program_.memory_size(0) > stack_bytes) {
        limit /= 2;
    }
    const bool has_gaps = std::ranges::any_of(accesses_, [&](const Access& access) {
        return access.steps.column == 1 && access.steps.row != 0 && access.steps.row != columns_;
    });
    if (transposes) {
        tile_.rows = std::min(rows_, limit / std::min<std::int64_t>(columns_, is_copy_ ? 64 : 32));
    } else if (is_copy_ || columns_ < long_row || !has_gaps) {
        const std::int64_t most = std::max<std::int64_t>(limit / columns_, 1);
        tile_.rows = std::min(rows_, most > 8 ? most / 8 * 8 : most);  // whole vectors, whatever the rows' length
    }
    tile_.columns = std::min(columns_, limit / tile_.rows);
    capacity_ = round_up(tile_.rows * tile_.columns, TileProgram::capacity_multiple);
}

void MapLoop::choose_staging(std::span<const MapOperand> outputs) {
    for (int at = 0; at < static_cast<int>(accesses_.size()); ++at) {
        Access& access = accesses_[at];
        const bool has_dense_rows = columns_ == 1 || access.steps.column == 1;
        const bool is_dense =
            has_dense_rows && (tile_.rows == 1 || (access.steps.row == columns_ && tile_.columns == columns_));
        const TensorInfo* output = at < input_count_ ? nullptr : &outputs[at - input_count_].tensor;
        const bool streams =
            output != nullptr && output->alias < 0 && output->extent() * access.element_size >= streaming_bytes;
        if (is_dense && !streams && !is_copy_) continue;
        streams_ = streams_ || streams;
        access.copy = streams ? streaming_block_copier(access.element_size) : block_copier(access.element_size);
        access.staging = staging_size_;
        staging_size_ += capacity_ * access.element_size;
        if (at > input_count_ && access.steps.column == 2 && accesses_[at - 1].steps.column == 2 &&
            accesses_[at - 1].element_size == access.element_size)
            accesses_[at - 1].interleave = interleaving_function(output->dtype);
    }
}

bool MapLoop::fits() const {
    return is_copy_ || (accesses_.size() <= most_accesses && program_.slot_count() <= most_slots &&
                        staging_size_ + program_.memory_size(capacity_) <= stack_bytes);
}

void MapLoop::run(const Launch& launch, Range tiles) const {
    if (tiles.size() == 0) return;
    if (tile_count_ == 1 && staging_size_ == 0) return evaluate_in_place(launch);
    is_copy_ ? copy_tiles(launch, tiles) : evaluate_tiles(launch, tiles);
    if (streams_) finish_streaming();
}

void MapLoop::copy_tiles(const Launch& launch, Range tiles) const {
    const Access &from = accesses_[0], &to = accesses_[1];
    Cursor<3> cursor(grid_, tiles.begin);
    for (std::int64_t left = tiles.size(); left > 0; --left, cursor.advance()) {
        to.copy(launch.operand(to.launch_index) + cursor.offset(1) * to.element_size, to.steps,
                launch.operand(from.launch_index) + (origin_ + cursor.offset(0)) * from.element_size, from.steps,
                std::min(tile_.rows, rows_ - cursor.inner_coordinate(row_level_) * tile_.rows),
                std::min(tile_.columns, columns_ - cursor.inner_coordinate(0) * tile_.columns));
    }
}

/// The whole of a small dense map, which needs no cursor and no staging.
void MapLoop::evaluate_in_place(const Launch& launch) const {
    alignas(64) std::byte memory[stack_bytes];
    void* slots[most_slots];
    for (const Uniform& uniform : uniforms_) slots[uniform.slot] = launch.operand(uniform.launch_index);
    for (const Access& access : accesses_) slots[access.slot] = launch.operand(access.launch_index);
    program_.start(slots, memory, capacity_, &tile_);
    program_.evaluate(slots, rows_ * columns_);
}

void MapLoop::evaluate_tiles(const Launch& launch, Range tiles) const {
    alignas(64) std::byte memory[stack_bytes];
    void* slots[most_slots];
    std::byte* addresses[most_accesses];
    const int access_count = static_cast<int>(accesses_.size());
    TilePositions tile = tile_;
    for (const Uniform& uniform : uniforms_) slots[uniform.slot] = launch.operand(uniform.launch_index);
    program_.start(slots, memory + staging_size_, capacity_, &tile);

    Cursor<most_accesses + 1> cursor(grid_, tiles.begin);
    for (std::int64_t index = 0;; cursor.advance()) {
        const std::int64_t rows = std::min(tile_.rows, rows_ - cursor.inner_coordinate(row_level_) * tile_.rows);
        const std::int64_t columns = std::min(tile_.columns, columns_ - cursor.inner_coordinate(0) * tile_.columns);
        const bool keeps_shape = index > 0 && rows == tile.rows && columns == tile.columns;
        tile.rows = rows;
        tile.columns = columns;
        if (uses_position_) tile.first = cursor.offset(access_count);
        for (int at = 0; at < access_count; ++at) {
            const Access& access = accesses_[at];
            std::byte* address = launch.operand(access.launch_index) + cursor.offset(at) * access.element_size;
            slots[access.slot] = access.copy == nullptr ? address : memory + access.staging;
            if (access.copy != nullptr && at < input_count_ && !(keeps_shape && address == addresses[at])) {
                access.copy(slots[access.slot], {columns, 1}, address, access.steps, rows, columns);
            }
            addresses[at] = address;
        }
        program_.evaluate(slots, rows * columns);
        for (int at = input_count_; at < access_count; ++at) {
            const Access& access = accesses_[at];
            if (access.copy == nullptr) continue;
            if (access.interleave != nullptr && rows == 1 && addresses[at + 1] == addresses[at] + access.element_size) {
                access.interleave(addresses[at], slots[access.slot], slots[accesses_[at + 1].slot], nullptr, nullptr,
                                  columns);
                ++at;
                continue;
            }
            access.copy(addresses[at], access.steps, slots[access.slot], {columns, 1}, rows, columns);
        }
        if (++index == tiles.size()) return;
    }
}

}  // namespace tenon::onednn
