// The device `narrow`, which computes in f32 and i32 alone, and `single`, which has i64 too. Their kernels are the
// reference's five, and fail if they are shown anything else.
#include <tenon/plugin/plugin.hpp>
#include <tenon/plugin/program.hpp>

#include "kernels.hpp"

namespace {

using namespace tenon::reference;
using enum tenon::DType;

class HostMemory : public Device {
public:
    void* allocate(std::size_t bytes) override { return operator new(bytes, alignment); }
    void release(void* buffer) override { operator delete(buffer, alignment); }
    void synchronize(void*) override {}

    void upload(void*, void* buffer, std::size_t offset, const void* source, std::size_t bytes) override {
        std::memcpy(static_cast<std::byte*>(buffer) + offset, source, bytes);
    }

    void download(void*, void* target, void* buffer, std::size_t offset, std::size_t bytes) override {
        std::memcpy(target, static_cast<std::byte*>(buffer) + offset, bytes);
    }

private:
    static constexpr std::align_val_t alignment{256};
};

/// It knows 1.1 for the bitwise opcodes, and declines that version's dtypes.
template <Prepare Inner, std::uint32_t lacked>
std::unique_ptr<Plan> prepare(const Problem& problem) {
    const std::vector<TensorInfo> operands = problem.operands();
    std::uint32_t shown = 0;
    for (const TensorInfo& operand : operands) shown |= operand.is_immediate ? 0 : dtype_mask({operand.dtype});
    for (const Instruction& step : problem.op() == "map" ? Program(problem).instructions : Program().instructions) {
        shown |= dtype_mask({step.dtype});
        if (step.opcode != TENON_OP_INPUT || !operands[step.a].is_immediate) continue;
        const tenon::DType given = operands[step.a].dtype;
        if (step.dtype != (given == f64 ? f32 : i32)) shown |= dtype_mask({given});
    }
    if ((shown & lacked) != 0) throw std::logic_error("it was shown a dtype that it lacks");
    return shown >> TENON_I8 == 0 ? Inner(problem) : nullptr;
}

template <std::uint32_t lacked>
void add_device(Plugin& plugin, const char* name) {
    plugin.add(DeviceKind{.name = name,
                          .devices = {"host memory"},
                          .open = [](int) -> std::unique_ptr<Device> { return std::make_unique<HostMemory>(); },
                          .lacked_dtypes = lacked});
    const std::pair<const char*, Prepare> kernels[] = {{"map", prepare<prepare_map, lacked>},
                                                       {"reduce", prepare<prepare_reduce, lacked>},
                                                       {"matmul", prepare<prepare_matmul, lacked>},
                                                       {"gather", prepare<prepare_gather, lacked>},
                                                       {"scatter_add", prepare<prepare_scatter, lacked>}};
    for (const auto& [op, kernel] : kernels)
        plugin.add(Kernel{.op = op, .device_kind = name, .prepare = kernel, .knows_minor = 1});
}

}  // namespace

TENON_PLUGIN("narrow_device", "1", plugin) {
    add_device<dtype_mask({f64, i64, bf16, f16})>(plugin, "narrow");
    add_device<dtype_mask({f64, bf16, f16})>(plugin, "single");
}
