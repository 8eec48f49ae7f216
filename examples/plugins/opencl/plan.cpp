#include "plan.hpp"

#include <array>
#include <bit>

#include "device.hpp"
#include "sources.hpp"

namespace opencl {
namespace {

/// All that a kernel is told of a problem, in the order in which kernels/entry.cl reads it.
Dims make_table(const std::vector<TensorInfo>& operands, const Loop& loop, const Dims& settings) {
    Dims table{loop.rank()};
    for (const TensorInfo& operand : operands) table.push_back(static_cast<std::int64_t>(operand.dtype));
    for (int axis = loop.rank() - 1; axis >= 0; --axis) {
        table.push_back(loop.shape[axis]);
        for (const Dims& strides : loop.strides) table.push_back(strides[axis]);
    }
    table.insert(table.end(), settings.begin(), settings.end());
    return table;
}

std::string whole_source(const std::string& op_source, std::size_t operand_room) {
    std::string source = "#define FOR_EACH_OPERAND(DO)";
    for (std::size_t at = 0; at < operand_room; ++at) source += " DO(" + std::to_string(at) + ")";
    return source + "\n" + sources::abi + sources::elements + sources::faults + op_source + sources::entry;
}

class LoopPlan : public Plan {
public:
    LoopPlan(const Problem& problem, const Loop& loop, const Dims& settings, const std::string& source)
        : operands_(problem.operands()),
          count_(loop.count()),
          table_(OpenClDevice::of(problem).buffer_of(make_table(operands_, loop, settings))),
          kernel_(OpenClDevice::of(problem).kernel(source)) {}

    // Compiling is left until here, because many plans never run.
    void load() override { kernel_.compile(); }

    void run(const Launch& launch) const override {
        const tenon_launch& raw = launch.raw();
        std::array<Argument, 2 + most_operands> arguments;
        arguments[0] = {table_.get(), count_};
        arguments[1] = {static_cast<cl_mem>(raw.error_record), std::ssize(operands_)};
        for (int at = 0; at < std::ssize(operands_); ++at) {
            // Only an immediate, a number in host memory, has an address. Its bits travel in place of an offset.
            Argument& argument = arguments[2 + at];
            if (operands_[at].is_immediate) {
                const bool is_real = is_floating(operands_[at].dtype);
                argument.number = is_real ? float_bits(*launch.input<double>(at)) : *launch.input<std::int64_t>(at);
            } else {
                argument = {static_cast<cl_mem>(raw.buffers[at]), static_cast<cl_long>(raw.offsets[at])};
            }
        }
        kernel_.launch(static_cast<cl_command_queue>(raw.stream), count_, arguments);
    }

private:
    std::vector<TensorInfo> operands_;
    std::int64_t count_;
    Owned<cl_mem> table_;
    CompiledKernel& kernel_;
};

}  // namespace

std::int64_t float_bits(double number) {
    return std::bit_cast<std::int64_t>(std::array{static_cast<float>(number), 0.0F});
}

std::unique_ptr<Plan> plan_loop(const Problem& problem, const Loop& loop, const Dims& settings,
                                const std::string& source, std::size_t operand_room) {
    return std::make_unique<LoopPlan>(problem, loop.coalesced(), settings, whole_source(source, operand_room));
}

}  // namespace opencl
