// A device that takes no op, and crashes whenever it is waited for.
#include <tenon/plugin/plugin.hpp>

#include <cstdlib>
#include <cstring>

using namespace tenon::plugin;

namespace {

struct LostDevice : Device {
    void* allocate(std::size_t bytes) override { return operator new(bytes, alignment); }
    void release(void* buffer) override { operator delete(buffer, alignment); }
    void synchronize(void*) override { std::abort(); }
    void upload(void*, void* buffer, std::size_t offset, const void* source, std::size_t bytes) override {
        std::memcpy(static_cast<char*>(buffer) + offset, source, bytes);
    }
    void download(void*, void* target, void* buffer, std::size_t offset, std::size_t bytes) override {
        std::memcpy(target, static_cast<char*>(buffer) + offset, bytes);
    }

    static constexpr std::align_val_t alignment{256};
};

}  // namespace

TENON_PLUGIN("lost_device", "1.0", plugin) {
    const auto open = [](int) -> std::unique_ptr<Device> { return std::make_unique<LostDevice>(); };
    const auto decline = [](const Problem&) -> std::unique_ptr<Plan> { return nullptr; };
    plugin.add(DeviceKind{.name = "lost", .devices = {"host"}, .open = open});
    for (const char* op : {"map", "reduce", "matmul", "gather", "scatter_add"})
        plugin.add(Kernel{.op = op, .device_kind = "lost", .prepare = decline});
}
