#include "memory_guard.hpp"
#include "host_array.hpp"

#include <cstring>

namespace tenon::differential {
namespace {

/// A kernel's workspace is no operand, but it is what its thread has allocated last.
thread_local std::weak_ptr<Storage> latest_allocation;

using Bytes = std::vector<std::byte>;

Bytes contents_of(const Storage& storage) {
    Bytes bytes(storage.bytes());
    storage.read(0, bytes.data(), bytes.size());
    return bytes;
}

/// A storage that a kernel can reach, as it was before the launch.
struct Snapshot {
    std::string name;
    std::shared_ptr<Storage> storage;
    Bytes bytes;
    /// Where the operand that it is named after starts.
    std::size_t origin;
};

std::vector<Snapshot> take_snapshots(const Call& call, std::size_t guard_bytes) {
    std::vector<Snapshot> snapshots;
    const auto add = [&](std::string name, const std::shared_ptr<Storage>& storage, std::size_t origin) {
        const auto is_same = [&](const Snapshot& other) { return other.storage == storage; };
        if (!storage || std::any_of(snapshots.begin(), snapshots.end(), is_same)) return;
        snapshots.push_back({std::move(name), storage, contents_of(*storage), origin});
    };
    for (const auto& [role, operands] : {std::pair("output ", call.outputs), std::pair("input ", call.inputs)}) {
        for (std::size_t at = 0; at < operands.size(); ++at) {
            const ArrayRef operand = operands[at];
            if (!operand) continue;
            add(text_of(role, at, " (", operand->layout(), ", strides ", operand->strides(), ")"), operand->storage(),
                operand->offset());
        }
    }
    add("workspace", std::exchange(latest_allocation, {}).lock(), guard_bytes);
    return snapshots;
}

/// Copies into `before` the bytes of `after` that the kernel had the right to change.
void adopt_outputs(const Call& call, Snapshot& before, const Bytes& after) {
    const auto adopt = [&](std::size_t start, std::size_t count) {
        std::memcpy(before.bytes.data() + start, after.data() + start, count);
    };
    if (before.name == "workspace") adopt(before.origin, after.size() - 2 * before.origin);
    std::vector<ArrayRef> written(call.outputs.begin(), call.outputs.end());
    const auto is_opaque = [](ArrayRef input) { return input && input->layout().writer() != nullptr; };
    std::copy_if(call.inputs.begin(), call.inputs.end(), std::back_inserter(written), is_opaque);
    for (const ArrayRef output : written) {
        // Two borrowed storages may be one buffer.
        if (!output || output->storage()->buffer() != before.storage->buffer()) continue;
        if (output->offset() + output->layout().extent_bytes() > after.size()) continue;
        if (output->layout().is_dense()) {
            adopt(output->offset(), output->layout().extent_bytes());
            continue;
        }
        const std::size_t size = size_of(output->dtype());
        for (const std::int64_t offset : element_offsets(output->shape(), output->strides())) {
            adopt(output->offset() + offset * size, size);
        }
    }
}

void check_unchanged(const Call& call, const KernelInfo& kernel, std::vector<Snapshot>& snapshots) {
    for (Snapshot& before : snapshots) {
        const Bytes after = contents_of(*before.storage);
        adopt_outputs(call, before, after);
        if (std::memcmp(after.data(), before.bytes.data(), after.size()) == 0) continue;
        const auto changed = std::mismatch(after.begin(), after.end(), before.bytes.begin()).first - after.begin();
        throw KernelFault(text_of("kernel ", describe(kernel), " wrote where it must not, at byte ",
                                  changed - static_cast<std::ptrdiff_t>(before.origin), " of its ", before.name));
    }
}

}  // namespace

std::string describe(const KernelInfo& kernel) {
    return text_of(kernel.op, " ", kernel.plugin, "/", kernel.variant);
}

Array MemoryGuard::allocate(const LayoutPtr& layout, Device device) {
    auto storage = std::make_shared<Storage>(device, layout->extent_bytes() + 2 * guard_bytes_);
    // NaN in every floating dtype. The patterns differ, so that copying one guard over another shows.
    const auto pattern = static_cast<std::uint16_t>(0xfff0 + allocations_++ % 15);
    const std::vector<std::uint16_t> poison((storage->bytes() + 1) / 2, pattern);
    storage->write(0, poison.data(), storage->bytes());
    latest_allocation = guard_bytes_ > 0 ? storage : nullptr;
    return {std::move(storage), layout, guard_bytes_};
}

void MemoryGuard::run(const Op& /*op*/, const Call& call, const KernelInfo& kernel,
                      const std::function<void()>& launch) {
    std::vector<Snapshot> snapshots = take_snapshots(call, guard_bytes_);
    try {
        launch();
        synchronize(snapshots[0].storage->device());
    } catch (const Error&) {
        check_unchanged(call, kernel, snapshots);  // even a kernel that reports a bad index must stay in bounds
        throw;
    }
    check_unchanged(call, kernel, snapshots);
}

}  // namespace tenon::differential
