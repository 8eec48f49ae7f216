// The caching allocator in front of each device.
#pragma once

#include <tenon/core/device.hpp>

#include <array>
#include <mutex>
#include <vector>

namespace tenon::internal {

/// Keeps freed buffers in lists by size class, and hands out the most recently freed, which is likeliest to be in
/// cache. Reuse needs no waiting, because all work on a device is queued on one stream. Buffers are never split, since
/// the core may do no arithmetic on handles.
class MemoryPool {
public:
    struct Block {
        void* buffer;
        std::size_t capacity;
    };

    explicit MemoryPool(DeviceState& device) : device_(device) {}

    /// Throws OutOfMemory if the device has no room even after the cache has been released.
    Block allocate(std::size_t bytes);
    void release(Block block, std::size_t bytes);

    /// Fills memory with NaN, as `allocate` does if `memory_poisoning_enabled`.
    void poison(void* buffer, std::size_t bytes) const;

    void empty_cache();
    void reset_peak();
    MemoryStats stats();

private:
    Block take_cached(std::size_t size_class);
    Block take_from_device(std::size_t capacity, std::size_t bytes);
    void release_outgrown(std::size_t capacity, std::size_t limit);
    void release_cached();

    DeviceState& device_;
    std::mutex mutex_;
    std::array<std::vector<void*>, 8 * 64> cached_;
    MemoryStats stats_;
};

}  // namespace tenon::internal
