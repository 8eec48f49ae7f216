// Each op is a loop of independent work items, and the settings that the struct in its .cl file names.
#include "ops.hpp"

#include <tenon/plugin/program.hpp>

#include "sources.hpp"

namespace opencl {

// A work item for each element.
std::unique_ptr<Plan> prepare_map(const Problem& problem) {
    constexpr std::size_t most_instructions = 2048;  // each has a value in the work item's private memory
    const std::vector<TensorInfo> operands = problem.operands();
    const Program program(problem);
    // Null declines the problem, and Tenon then runs it on the host.
    if (operands.size() > most_operands || program.instructions.size() > most_instructions) return nullptr;

    Loop loop = broadcast_loop(operands.back().shape, operands);
    if (!program.uses_position()) loop = loop.ordered_by(problem.input_count());

    Dims settings{problem.input_count(), problem.output_count(), std::ssize(program.instructions)};
    for (const Instruction& step : program.instructions) {
        const bool is_real = step.opcode == TENON_OP_CONSTANT && is_floating(step.dtype);
        const std::int64_t a = is_real ? float_bits(step.real()) : step.a;
        settings.insert(settings.end(), {step.opcode, static_cast<int>(step.dtype), a, step.b, step.c});
    }
    settings.insert(settings.end(), program.results.begin(), program.results.end());

    // compile() fuses maps up to these sizes, so they all share one kernel. A larger formula gets its own.
    const std::size_t operand_room = std::max<std::size_t>(operands.size(), 16);
    const std::size_t value_room = std::max<std::size_t>(program.instructions.size(), 160);
    const std::string source = "#define VALUE_ROOM " + std::to_string(value_room) + "\n";
    return plan_loop(problem, loop, settings, source + sources::philox + sources::map, operand_room);
}

// A work item for each output, which walks the reduced axes.
std::unique_ptr<Plan> prepare_reduce(const Problem& problem) {
    const Loop loop = broadcast_loop(problem.input(0).shape, problem.operands());
    const Loop reduced = loop.over(problem.integers("axes")).coalesced();
    const std::string_view kind = problem.text("kind");
    const int opcode = kind == "sum"           ? TENON_OP_ADD
                       : kind == "prod"        ? TENON_OP_MUL
                       : kind.ends_with("max") ? TENON_OP_MAX
                                               : TENON_OP_MIN;

    Dims settings{opcode, kind.starts_with("arg"), reduced.count(), reduced.rank()};
    for (int axis = reduced.rank() - 1; axis >= 0; --axis) {
        settings.insert(settings.end(), {reduced.shape[axis], reduced.strides[0][axis]});
    }
    return plan_loop(problem, loop.without(problem.integers("axes")), settings, sources::reduce, 2);
}

// A work item for each output. The left factor does not move with the column, nor the right one with the row.
std::unique_ptr<Plan> prepare_matmul(const Problem& problem) {
    const TensorInfo left = problem.input(0);
    const TensorInfo right = problem.input(1);
    const TensorInfo output = problem.output(0);
    const int rows = output.rank() - 2;
    const int columns = output.rank() - 1;

    Loop loop{output.shape, {left.strides, right.strides, output.strides}};
    loop.strides[0][columns] = 0;
    loop.strides[1][rows] = 0;
    const Dims settings{left.shape[columns], left.strides[columns], right.strides[rows]};
    return plan_loop(problem, loop, settings, sources::matmul, 3);
}

// A work item for each output. Along the axis, its index moves the source and the loop does not.
std::unique_ptr<Plan> prepare_gather(const Problem& problem) {
    const TensorInfo source = problem.input(0);
    const TensorInfo index = problem.input(1);
    const std::int64_t axis = problem.integer("axis");

    Loop loop{index.shape, {source.strides, index.strides, problem.output(0).strides}};
    loop.strides[0][axis] = 0;
    const Dims settings{problem.integer("wrap"), source.shape[axis], source.strides[axis]};
    return plan_loop(problem, loop, settings, sources::gather, 3);
}

// A work item for each line along the axis. No two share an output, so sums need no atomics and repeat exactly.
std::unique_ptr<Plan> prepare_scatter_add(const Problem& problem) {
    const std::int64_t axis = problem.integer("axis");
    Loop loop{problem.input(0).shape, {}};
    Dims settings{problem.integer("wrap"), loop.shape[axis], problem.input(1).shape[axis]};
    for (const TensorInfo& operand : problem.operands()) {
        loop.strides.push_back(operand.strides);
        settings.push_back(operand.strides[axis]);
    }
    return plan_loop(problem, loop.without({axis}), settings, sources::scatter_add, 4);
}

}  // namespace opencl
