#include "region_parts.hpp"

namespace tenon::onednn {
namespace {

using namespace plugin;

Dims values_of(const Region::Step& step) {
    Dims values = step.inputs;
    values.insert(values.end(), step.outputs.begin(), step.outputs.end());
    return values;
}

/// Over the operands, and then the position, which stands still if nothing reads it.
Loop loop_of(const Problem& map) {
    Loop loop = broadcast_loop(map.output(0).shape, map.operands());
    loop.strides.push_back(Program(map).uses_position() ? row_major_strides(loop.shape) : Dims(loop.rank(), 0));
    return loop;
}

BlockMap block_map_of(const Region::Step& step, const RegionMemory& memory) {
    const Problem map = step.problem();
    std::vector<TileOperand> inputs, outputs;
    for (int index = 0; index < map.input_count(); ++index) {
        // A uniform value is read at the start, when an earlier step's is not there yet.
        const bool is_uniform = map.input(index).extent() == 1 && memory.is_input(step.inputs[index]);
        inputs.push_back({.dtype = map.input(index).dtype, .is_uniform = is_uniform});
    }
    for (int index = 0; index < map.output_count(); ++index) {
        const auto is_overwritten = [&](std::int64_t input) {
            return memory.is_same_place(input, step.outputs[index]);
        };
        const bool may_alias = map.output(index).alias >= 0 || std::ranges::any_of(step.inputs, is_overwritten);
        outputs.push_back({.dtype = map.output(index).dtype, .may_alias = may_alias});
    }
    return {Program(map), inputs, outputs, map.output(0).numel()};
}

}  // namespace

bool has_images_of(const Dims& shape, const Region::Step& map) {
    return std::ranges::all_of(map.problem().operands(), [&](const TensorInfo& each) {
        return each.shape == shape && each.is_channels_last() &&
               (each.dtype == DType::f32 || each.dtype == DType::boolean);
    });
}

RegionMemory::RegionMemory(const Problem& region) : input_count_(region.input_count()) {
    for (int operand = 0; operand < region.input_count() + region.output_count(); ++operand) {
        places_.push_back({.operand = operand});
    }
}

RegionMemory::Place& RegionMemory::place_of(std::int64_t value) {
    places_.resize(std::max<std::size_t>(places_.size(), value + 1));
    return places_[value];
}

void RegionMemory::share(std::int64_t value, std::int64_t owner) {
    const Place place = place_of(owner);
    if (place_of(value) == Place{}) place_of(value) = place;
}

void RegionMemory::share_with_output(std::int64_t value, const TensorInfo& layout, const Region::Step& step) {
    for (int index = 0; index < std::ssize(step.outputs); ++index) {
        const TensorInfo output = step.problem().output(index);
        if (output.alias < 0 && output.dtype == layout.dtype &&
            broadcast_strides(output, output.shape) == broadcast_strides(layout, output.shape)) {
            share(value, step.outputs[index]);
        }
    }
}

void RegionMemory::place_outputs(const Region::Step& step) {
    for (int index = 0; index < std::ssize(step.outputs); ++index) {
        if (step.outputs[index] < 0 || place_of(step.outputs[index]) != Place{}) continue;
        const TensorInfo output = step.problem().output(index);
        const std::size_t offset = reserve(output.extent() * size_of(output.dtype));
        place_of(step.outputs[index]).offset = static_cast<std::int64_t>(offset);
    }
}

std::size_t RegionMemory::reserve(std::size_t bytes) {
    const std::size_t offset = workspace_size_;
    workspace_size_ += round_up(static_cast<std::int64_t>(bytes), 64);
    return offset;
}

StepOperands::StepOperands(const Region::Step& step, const Plan& plan, RegionMemory& memory)
    : values(values_of(step)),
      input_count(static_cast<int>(step.inputs.size())),
      workspace_offset(memory.reserve(plan.workspace_size())) {}

StepLaunch::StepLaunch(const StepOperands& step, const RegionMemory& memory, const Launch& launch)
    : raw_(launch.raw()), launch_(raw_, step.input_count) {
    for (std::size_t index = 0; index < step.values.size(); ++index) {
        if (step.values[index] >= 0) buffers_[index] = memory.address(launch, step.values[index]);
    }
    raw_.buffers = buffers_;
    raw_.offsets = offsets_;
    raw_.workspace_offset += step.workspace_offset;
}

bool StepMap::suits(const Region& region, const Region::Step& step, std::int64_t source, const Dims& shape,
                    int column_axis) {
    const Problem map = step.problem();
    const auto is_at_hand = [&](std::int64_t value) { return region.is_input(value) || value == source; };
    if (map.output(0).shape != shape || !std::ranges::all_of(step.inputs, is_at_hand) ||
        map.input_count() + map.output_count() > BlockMap::most_operands) {
        return false;
    }
    // A map alone does better with a transposed operand, with draws that are not consecutive, and with tiny blocks.
    const Loop loop = loop_of(map);
    for (const Dims& strides : std::span(loop.strides).first(loop.strides.size() - (Program(map).draws() ? 0 : 1))) {
        if (shape[column_axis] > 1 && strides[column_axis] > 1) return false;
    }
    const Loop rows = loop.without({column_axis}).coalesced();
    return rows.rank() == 1 || rows.shape.back() * shape[column_axis] >= 128;
}

StepMap::StepMap(const Region::Step& step, int column_axis, int threads, RegionMemory& memory)
    : memory_(memory),
      values_(values_of(step)),
      map_(block_map_of(step, memory)),
      workspace_offset_(memory.reserve(threads * map_.memory_size())) {
    const Loop loop = loop_of(step.problem());
    rows_ = loop.without({column_axis}).coalesced();
    columns_ = loop.shape[column_axis];
    for (const Dims& strides : loop.strides) column_steps_.push_back(strides[column_axis]);
    for (const TensorInfo& operand : step.problem().operands()) dtypes_.push_back(operand.dtype);
}

std::byte* StepMap::thread_memory(const Launch& launch, int part) const {
    return launch.workspace() + workspace_offset_ + part * map_.memory_size();
}

void StepMap::start(const Launch& launch, int part) const {
    Strided operands[BlockMap::most_operands];
    for (std::size_t at = 0; at < values_.size(); ++at) operands[at].data = memory_.address(launch, values_[at]);
    map_.start(thread_memory(launch, part), operands);
}

std::span<const MatrixView> StepMap::matrices_beside(std::int64_t source, const Launch& launch,
                                                     MatrixView* room) const {
    MatrixView* end = room;
    for (std::size_t at = 0; rows_.rank() == 1 && at < values_.size(); ++at) {
        const MatrixView matrix{
            memory_.address(launch, values_[at]), {rows_.strides[at][0], column_steps_[at]}, dtypes_[at]};
        const bool is_new = !memory_.is_same_place(values_[at], source) &&
                            std::ranges::find(room, end, matrix.data, &MatrixView::data) == end;
        if (is_new && matrix.steps.row != 0 && matrix.steps.column == 1) *end++ = matrix;
    }
    return {room, end};
}

void StepMap::run(const Launch& launch, int part, Range rows, Range columns) const {
    const int count = static_cast<int>(values_.size());
    Strided operands[BlockMap::most_operands];
    for (std::int64_t row = rows.begin; row < rows.end;) {
        const bool is_flat = rows_.rank() == 1;  // which spares the divisions
        const std::int64_t end = is_flat ? rows.end : std::min(rows.end, round_up(row + 1, rows_.shape.back()));
        const auto offset = [&](int at) {
            return (is_flat ? row * rows_.strides[at][0] : rows_.offset(at, row)) + columns.begin * column_steps_[at];
        };
        for (int at = 0; at < count; ++at) {
            operands[at] = {memory_.address(launch, values_[at]) + offset(at) * size_of(dtypes_[at]),
                            {rows_.strides[at].back(), column_steps_[at]}};
        }
        map_.run(thread_memory(launch, part), operands,
                 {end - row, columns.size(), offset(count), rows_.strides[count].back(), column_steps_[count]});
        row = end;
    }
}

}  // namespace tenon::onednn
