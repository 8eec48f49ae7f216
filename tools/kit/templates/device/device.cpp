// The device's memory and its queue, simulated on the host. Your driver's calls go here.
#include "device.hpp"

#include <cstring>
#include <new>

namespace {

class SimulatedDevice : public tenon::plugin::Device {
public:
    /// A buffer may be any handle. Tenon pools them, so this may be slow. It throws std::bad_alloc when none is left.
    void* allocate(std::size_t bytes) override {
        void* buffer = ::operator new(bytes, alignment, std::nothrow);
        return buffer != nullptr ? buffer : throw std::bad_alloc();
    }

    /// Work that uses the buffer may still be queued.
    void release(void* buffer) override { ::operator delete(buffer, alignment); }

    /// Copies take their place in the queue, among the kernels.
    void upload(void* /*stream*/, void* buffer, std::size_t offset, const void* source, std::size_t bytes) override {
        std::memcpy(static_cast<std::byte*>(buffer) + offset, source, bytes);
    }

    void download(void* /*stream*/, void* target, void* buffer, std::size_t offset, std::size_t bytes) override {
        std::memcpy(target, static_cast<const std::byte*>(buffer) + offset, bytes);
    }

    /// Waits for the queue, and throws if a kernel has met a bad index. Here each kernel is done when it returns.
    void synchronize(void* /*stream*/) override {}

private:
    static constexpr std::align_val_t alignment{256};
};

}  // namespace

std::unique_ptr<tenon::plugin::Device> open_device(int /*index*/) {
    return std::make_unique<SimulatedDevice>();
}
