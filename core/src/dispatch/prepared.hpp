// One kernel, made ready for one request: the core's side of the ABI's `prepare`, `run` and `destroy`.
#pragma once

#include <mutex>
#include <optional>

#include "reference_call.hpp"
#include "request.hpp"

namespace tenon::internal {

/// A place in a device's memory.
struct Address {
    void* buffer = nullptr;
    std::size_t offset = 0;

    bool operator==(const Address& other) const = default;
};

class Prepared {
public:
    /// Null if the kernel declines. `outputs` are the layouts of all outputs but an opaque one.
    static std::unique_ptr<Prepared> ask(const Kernel& kernel, const Request& request, const Layouts& outputs);

    Prepared(const Kernel& kernel, Device device, void* handle) : kernel_(kernel), device_(device), handle_(handle) {}
    ~Prepared();
    Prepared(const Prepared&) = delete;
    Prepared& operator=(const Prepared&) = delete;

    const Kernel& kernel() const { return kernel_; }
    bool is_blocking() const { return (kernel_.table.flags & TENON_KERNEL_BLOCKING) != 0; }

    /// These are null if the kernel needs none.
    const LayoutPtr& workspace() const { return workspace_; }
    const LayoutPtr& opaque_output() const { return opaque_output_; }

    /// Lets the kernel finish preparing, if it has not. `launch` does so too, which is too late inside a capture.
    void load() const;
    bool is_loaded() const { return is_loaded_.load(std::memory_order_acquire); }

    /// Where a call's operands lie, as the ABI has it. It points into the call's immediates.
    struct Places {
        SmallVector<void*, 16> buffers;
        SmallVector<std::size_t, 16> offsets;
        Address workspace;
    };

    Places places_of(const Call& call) const;

    /// Without a stream, the launch goes to the device's own.
    void launch(const Call& call, const Array& workspace, void* stream = nullptr) const;
    void launch(const Places& places, void* stream = nullptr) const;

private:
    /// Calls `body` unless the process is exiting and there is a replacement. Returns whether it did.
    template <class Body>
    bool call_plugin(Body&& body) const;

    const Kernel& kernel_;
    Device device_;
    void* handle_;
    LayoutPtr workspace_;
    LayoutPtr opaque_output_;
    std::optional<ReferenceCall> replacement_;
    mutable std::mutex load_mutex_;
    mutable std::atomic<bool> is_loaded_ = false;
};

/// Loads the kernels side by side, since each may have to be compiled.
void load_all(const std::vector<const Prepared*>& kernels);

/// Whether `kernel` may see an operand: it is not opaque, or the kernel's partner wrote it.
bool is_visible_to(const Kernel& kernel, const Layout& layout);

}  // namespace tenon::internal
