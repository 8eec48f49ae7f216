// An open device: its plugin's function table, its stream and its memory pool.
#pragma once

#include <tenon/plugin/abi.h>

#include <atomic>
#include <functional>
#include <optional>

#include "host.hpp"
#include "memory_pool.hpp"

namespace tenon::internal {

/// The table of the one device that the core provides itself.
const tenon_device_kind& cpu_device_kind();

/// Launches that wait on the host, and have to reach a device's stream before anything else does.
class WaitingLaunches {
public:
    virtual ~WaitingLaunches() = default;

    virtual bool is_empty() const = 0;

    /// Launches all that waits. Like a fault on the device, a failure is kept for the next synchronisation.
    virtual void flush() noexcept = 0;

    /// Throws the first failure since the last call, if there was one.
    virtual void rethrow_failure() = 0;
};

class DeviceState {
public:
    /// Opens the device on first use. The result lives for ever.
    static DeviceState& open(const tenon_device_kind& kind, int index);

    const std::string& kind() const { return kind_name_; }
    const std::string& name() const { return name_; }
    std::string description() const;
    int index() const { return index_; }
    bool is_cpu() const { return is_cpu_; }
    /// Whether buffer handles are addresses.
    bool has_addresses() const { return has_addresses_; }
    void* handle() const { return handle_; }
    /// With every earlier launch on it.
    void* stream() const {
        flush_waiting();
        return stream_;
    }
    void* error_record() const { return error_record_; }
    MemoryPool& pool() { return pool_; }

    /// Null until something has set it, which can be done once.
    std::atomic<WaitingLaunches*>& waiting() { return waiting_; }

    bool has_waiting_launches() const {
        const WaitingLaunches* waiting = waiting_.load(std::memory_order_acquire);
        return waiting != nullptr && !waiting->is_empty();
    }

    /// Null if the device cannot capture kernels into a graph.
    const tenon_capture_extension* capture_extension() const {
        return capture_extension_ ? &*capture_extension_ : nullptr;
    }

    /// The extension's graph of what `enqueue` launches for each step, which waits for the steps that `waits` lists.
    /// Null, with a reported error, if capturing fails.
    void* capture(std::vector<std::vector<std::int32_t>> waits,
                  std::function<void(std::size_t step, void* stream)> enqueue) const;

    /// The plugin's table, for its events.
    const tenon_device_kind& table() const { return table_; }

    void activate() const {
        if (table_.activate != nullptr) check_status(table_.activate(handle_), name_);
    }

    /// Returns false if the device's memory is exhausted.
    bool allocate(std::size_t bytes, void*& buffer) const;
    void release(void* buffer) const noexcept;

    void upload(void* buffer, std::size_t offset, const void* source, std::size_t bytes) const;
    void download(void* target, void* buffer, std::size_t offset, std::size_t bytes) const;
    void synchronize() const;

private:
    DeviceState(const tenon_device_kind& kind, int index);

    void flush_waiting() const noexcept {
        if (WaitingLaunches* waiting = waiting_.load(std::memory_order_acquire)) waiting->flush();
    }

    const tenon_device_kind& table_;
    std::string kind_name_;
    std::string name_;
    int index_;
    bool is_cpu_;
    bool has_addresses_ = false;
    void* handle_ = nullptr;
    void* stream_ = nullptr;
    void* error_record_ = nullptr;
    std::optional<tenon_capture_extension> capture_extension_;
    MemoryPool pool_{*this};
    std::atomic<WaitingLaunches*> waiting_ = nullptr;
};

}  // namespace tenon::internal
