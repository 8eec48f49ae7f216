// Devices and their memory.
#pragma once

#include <tenon/plugin/dtype.hpp>

#include <cstddef>
#include <string>
#include <string_view>

namespace tenon::internal {
class DeviceState;
}  // namespace tenon::internal

#pragma GCC visibility push(default)
namespace tenon {

/// Where a tensor's elements live. Devices are opened on first use and stay open.
class Device {
public:
    /// Opens "cpu", "cuda", "cuda:1" or a plugin's own kind. If it cannot be had, the error says what was found.
    Device(std::string_view name);
    Device(const char* name) : Device(std::string_view(name)) {}
    Device(const std::string& name) : Device(std::string_view(name)) {}
    Device(std::nullptr_t) = delete;  // or `to(0)` would compile
    explicit Device(internal::DeviceState& state) : state_(&state) {}

    static Device cpu();

    /// "cpu" or "cuda".
    const std::string& kind() const;
    int index() const;
    bool is_cpu() const;

    /// Whether its hardware lacks that dtype. Such tensors still work, through other dtypes or on the host.
    bool lacks(DType dtype) const;

    bool operator==(const Device& other) const = default;

    /// For Tenon's own use.
    internal::DeviceState& state() const { return *state_; }

private:
    internal::DeviceState* state_;
};

/// "cpu" or "cuda:0".
std::string to_string(const Device& device);

/// The device on which this thread creates tensors: that of its innermost BackendScope, else the default backend's.
Device current_device();

/// Waits for all queued work, and throws if a kernel has found a fault such as an index out of range.
void synchronize(Device device = current_device());

/// A snapshot of a device's memory pool.
struct MemoryStats {
    /// Bytes that tensors and workspaces hold now, and the most they have held.
    std::size_t in_use = 0;
    std::size_t peak_in_use = 0;
    /// Bytes taken from the device: those in use, their rounding, and the cache.
    std::size_t reserved = 0;
    /// How often the pool has had to ask the device for memory.
    std::size_t device_allocations = 0;
};

MemoryStats memory_stats(Device device = current_device());

/// Lowers `peak_in_use` to what is in use now.
void reset_peak_memory(Device device = current_device());

/// Gives the cached memory back to the device.
void empty_cache(Device device = current_device());

}  // namespace tenon
#pragma GCC visibility pop
