// Devices as C++ classes. `tenon_device_kind` states the contract of each call.
#pragma once

#include <tenon/plugin/host.hpp>

#include <memory>
#include <vector>

namespace tenon::plugin {

/// A stream and its error record, as kernels will see them.
struct Stream {
    void* handle = nullptr;
    void* error_record = nullptr;
};

/// One open device. Throw std::bad_alloc when its memory is exhausted. The defaults suit one queue and no clock.
class Device {
public:
    virtual ~Device() = default;

    virtual void activate() {}
    virtual void* allocate(std::size_t bytes) = 0;
    virtual void release(void* buffer) = 0;

    virtual Stream create_stream() { return {}; }
    virtual void destroy_stream(void* /*stream*/) {}
    virtual void synchronize(void* stream) = 0;
    virtual void upload(void* stream, void* buffer, std::size_t offset, const void* source, std::size_t bytes) = 0;
    virtual void download(void* stream, void* target, void* buffer, std::size_t offset, std::size_t bytes) = 0;

    virtual void* create_event() { return nullptr; }
    virtual void destroy_event(void* /*event*/) {}
    virtual void record_event(void* /*stream*/, void* /*event*/) {}
    virtual void wait_event(void* /*stream*/, void* /*event*/) {}
    virtual double elapsed_seconds(void* /*start*/, void* /*end*/) { return 0; }
};

/// A family of devices. `Problem::raw().device` points to the Device that `open` returned.
struct DeviceKind {
    const char* name = "";
    /// One description for each device that is present.
    std::vector<std::string> devices;
    std::unique_ptr<Device> (*open)(int index) = nullptr;
    const void* (*extension)(const char* name) = nullptr;
    /// A `dtype_mask` of those among f64, i64, bf16 and f16 that the hardware lacks.
    std::uint32_t lacked_dtypes = 0;
};

namespace detail {

/// Forwards a C call to the member function with the same arguments.
template <auto Member, class... Arguments>
tenon_status forward(void* device, Arguments... arguments) {
    return guarded([&] { (static_cast<Device*>(device)->*Member)(arguments...); });
}

/// The C table for `kind`, which must live for ever.
inline tenon_device_kind device_table(DeviceKind& kind) {
    tenon_device_kind table{};
    table.struct_size = sizeof table;
    table.name = kind.name;
    table.device_count = static_cast<std::int32_t>(kind.devices.size());
    table.context = &kind;
    table.lacked_dtypes = kind.lacked_dtypes;
    table.describe = [](void* self, std::int32_t index) {
        return static_cast<DeviceKind*>(self)->devices[index].c_str();
    };
    table.open = [](void* self, std::int32_t index, void** device) {
        return guarded([&] { *device = static_cast<DeviceKind*>(self)->open(index).release(); });
    };
    table.extension = [](void* self, const char* name) -> const void* {
        const auto find = static_cast<DeviceKind*>(self)->extension;
        return find != nullptr ? find(name) : nullptr;
    };
    table.activate = forward<&Device::activate>;
    table.allocate = [](void* device, std::size_t bytes, void** buffer) {
        return guarded([&] { *buffer = static_cast<Device*>(device)->allocate(bytes); });
    };
    table.release = [](void* device, void* buffer) { forward<&Device::release>(device, buffer); };
    table.create_stream = [](void* device, void** stream, void** error_record) {
        return guarded([&] {
            const Stream created = static_cast<Device*>(device)->create_stream();
            *stream = created.handle;
            *error_record = created.error_record;
        });
    };
    table.destroy_stream = [](void* device, void* stream) { forward<&Device::destroy_stream>(device, stream); };
    table.synchronize = forward<&Device::synchronize>;
    table.upload = forward<&Device::upload>;
    table.download = forward<&Device::download>;
    table.create_event = [](void* device, void** event) {
        return guarded([&] { *event = static_cast<Device*>(device)->create_event(); });
    };
    table.destroy_event = [](void* device, void* event) { forward<&Device::destroy_event>(device, event); };
    table.record_event = forward<&Device::record_event>;
    table.wait_event = forward<&Device::wait_event>;
    table.elapsed_seconds = [](void* device, void* start, void* end, double* seconds) {
        return guarded([&] { *seconds = static_cast<Device*>(device)->elapsed_seconds(start, end); });
    };
    return table;
}

}  // namespace detail
}  // namespace tenon::plugin
