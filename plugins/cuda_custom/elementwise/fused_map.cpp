#include "fused_map.hpp"

namespace tenon::cuda_custom {
namespace {

/// The offset of `operand` in iteration `position` of `loop`, as a sum of terms. The outermost size does not appear.
std::string offset_terms(const Loop& loop, int operand, const std::string& position) {
    std::string terms;
    i64 inner = 1;
    for (int axis = loop.rank() - 1; axis >= 0; inner *= loop.shape[axis--]) {
        const i64 stride = loop.strides[operand][axis];
        if (stride == 0) continue;
        terms.append(" + ").append(position);
        if (inner > 1) terms.append(" / Index(").append(std::to_string(inner)).append(")");
        if (axis > 0) terms.append(" % Index(").append(std::to_string(loop.shape[axis])).append(")");
        terms.append(" * Index(").append(std::to_string(stride)).append(")");
    }
    return terms;
}

/// As above, after merging the axes that this operand alone allows, which saves divisions.
std::string own_offset_terms(const Loop& loop, int operand, const std::string& position) {
    return offset_terms(Loop{loop.shape, {loop.strides[operand]}}.coalesced(), 0, position);
}

}  // namespace

i64 FusedMap::add(const Instruction& instruction) {
    program_.instructions.push_back(instruction);
    return std::ssize(program_.instructions) - 1;
}

i64 FusedMap::read(const TensorInfo& tensor, Binding binding, DType type) {
    const auto is_same = [&](const Operand& known) {
        return binding.kind != Binding::Kind::null && known.binding.kind == binding.kind &&
               known.binding.value == binding.value && known.tensor.shape == tensor.shape &&
               known.tensor.strides == tensor.strides;
    };
    const i64 number = std::ranges::find_if(inputs_, is_same) - inputs_.begin();
    if (number == input_count()) inputs_.push_back({tensor, binding});
    return add({.opcode = TENON_OP_INPUT, .dtype = type, .a = number});
}

i64 FusedMap::receive(DType dtype) {
    return read({.dtype = dtype}, {}, compute_type(dtype));
}

int FusedMap::write(i64 instruction, const TensorInfo& tensor, Binding binding) {
    program_.results.push_back(instruction);
    outputs_.push_back({tensor, binding});
    return static_cast<int>(outputs_.size()) - 1;
}

int FusedMap::hand_over(i64 instruction, DType dtype) {
    return write(instruction, {.dtype = dtype}, {});
}

void FusedMap::define(const Region& region, i64 value, i64 instruction, const TensorInfo& tensor) {
    const bool is_rounded =
        program_.instructions[instruction].type() == compute_type(tensor.dtype) && is_exact(instruction, tensor.dtype);
    values_[value] = is_rounded ? instruction : add({.opcode = TENON_OP_CAST, .dtype = tensor.dtype, .a = instruction});
    if (region.is_output(value)) write(instruction, tensor, operand(value));
}

bool FusedMap::append(const Region& region, const Region::Step& step) {
    const Problem problem = step.problem();
    const auto is_known = [&](i64 value) { return region.is_input(value) || find(value); };
    if (problem.output(0).shape != shape_ || !std::all_of(step.inputs.begin(), step.inputs.end(), is_known))
        return false;

    const Program program(problem);
    Dims positions;
    for (Instruction instruction : program.instructions) {
        if (instruction.opcode == TENON_OP_INPUT) {
            const i64 value = step.inputs.at(instruction.a);
            const TensorInfo tensor = problem.input(static_cast<int>(instruction.a));
            const std::optional<i64> earlier = find(value);
            positions.push_back(earlier ? add({.opcode = TENON_OP_CAST, .dtype = instruction.type(), .a = *earlier})
                                        : read(tensor, map_binding(value, tensor), instruction.dtype));
            continue;
        }
        std::int64_t* arguments[] = {&instruction.a, &instruction.b, &instruction.c};
        for (std::int64_t* argument : std::span(arguments, instruction.arity())) *argument = positions[*argument];
        positions.push_back(add(instruction));
    }
    for (int at = 0; at < problem.output_count(); ++at)
        define(region, step.outputs[at], positions[program.results[at]], problem.output(at));
    return true;
}

i64 FusedMap::instruction_count() const {
    const auto is_function = [](const Instruction& step) {
        return step.opcode == TENON_OP_EXP || step.opcode == TENON_OP_ERF || step.opcode == TENON_OP_TANH;
    };
    return std::ssize(program_.instructions) + 16 * std::ranges::count_if(program_.instructions, is_function);
}

std::optional<i64> FusedMap::find(i64 value) const {
    const auto found = values_.find(value);
    return found != values_.end() ? std::optional(found->second) : std::nullopt;
}

bool FusedMap::is_exact(i64 instruction, DType dtype, int depth) const {
    const Instruction& step = program_.instructions[instruction];
    const auto passes = [&](i64 earlier) { return depth > 0 && is_exact(earlier, dtype, depth - 1); };
    switch (step.opcode) {
        case TENON_OP_INPUT: return inputs_[step.a].tensor.dtype == dtype;
        case TENON_OP_CONSTANT: return step.a == 0;
        case TENON_OP_CAST: return step.dtype == dtype || (step.dtype == compute_type(dtype) && passes(step.a));
        case TENON_OP_MIN:
        case TENON_OP_MAX: return passes(step.a) && passes(step.b);
        case TENON_OP_SELECT: return passes(step.b) && passes(step.c);
        default: return false;
    }
}

std::vector<FusedMap::Operand> FusedMap::operands() const {
    std::vector<Operand> all = inputs_;
    all.insert(all.end(), outputs_.begin(), outputs_.end());
    return all;
}

std::vector<TensorInfo> FusedMap::tensors() const {
    std::vector<TensorInfo> all;
    for (const Operand& each : operands()) all.push_back(each.tensor);
    return all;
}

Loop FusedMap::loop() const {
    Loop loop = broadcast_loop(shape_, tensors());
    loop.strides.push_back(program_.uses_position() ? row_major_strides(shape_) : Dims(shape_.size(), 0));
    return loop;
}

std::vector<Binding> FusedMap::bindings(std::vector<Binding> before) const {
    before.push_back(error_record);
    for (const Operand& each : operands()) before.push_back(each.binding);
    return before;
}

void FusedMap::define_plane(Source& source, const Loop& rows, const Loop& columns, int width) const {
    const auto define_offset = [&](int number, const std::string& name) {
        source.macro("OFFSET_" + name, "(Index(0)" + own_offset_terms(rows, number, "row") +
                                           own_offset_terms(columns, number, "column") + ")");
        source.macro("STRIDE_" + name, std::to_string(width > 1 ? columns.strides[number].back() : 0));
    };
    const auto access = [&](int number, const Operand& each) -> std::string_view {
        if (each.binding.kind == Binding::Kind::null) return "carried";
        if (each.tensor.is_immediate) return "immediate";
        const bool packs = is_packed(columns, number, each.tensor, width) &&
                           keeps_alignment(rows, rows.rank(), number, each.tensor, width);
        if (width == 1 || packs) return "packed";
        return columns.strides[number].back() == 0 ? "repeated" : "strided";
    };

    std::vector<ItemOperand> items;
    for (const Operand& each : operands()) {
        const auto number = static_cast<int>(items.size());
        define_offset(number, std::to_string(number));
        items.push_back({each.tensor.dtype, access(number, each)});
    }
    define_offset(static_cast<int>(items.size()), "POSITION");
    define_item(source, program_, items, width);
}

}  // namespace tenon::cuda_custom
