#include <tenon/core/error.hpp>

#include <map>

#include "device_state.hpp"
#include "plugin_loader.hpp"

namespace tenon {
namespace internal {

DeviceState& DeviceState::open(const tenon_device_kind& kind, int index) {
    static auto* const mutex = new std::mutex;
    static auto* const devices = new std::map<std::pair<const tenon_device_kind*, int>, DeviceState*>;
    const std::lock_guard lock(*mutex);
    DeviceState*& device = (*devices)[{&kind, index}];
    if (device == nullptr) device = new DeviceState(kind, index);
    return *device;
}

DeviceState::DeviceState(const tenon_device_kind& kind, int index)
    : table_(kind), kind_name_(kind.name), index_(index), is_cpu_(&kind == &cpu_device_kind()) {
    name_ = is_cpu_ ? kind_name_ : text_of(kind_name_, ":", index);
    check_status(table_.open(table_.context, index, &handle_), name_);
    activate();
    check_status(table_.create_stream(handle_, &stream_, &error_record_), name_);
    has_addresses_ =
        is_cpu_ || (table_.extension != nullptr && table_.extension(table_.context, "addresses") != nullptr);
    capture_extension_ = read_capture_extension(table_);
}

std::string DeviceState::description() const {
    return describe_device(table_, index_);
}

void* DeviceState::capture(std::vector<std::vector<std::int32_t>> waits,
                           std::function<void(std::size_t, void*)> enqueue) const {
    std::vector<const std::int32_t*> lists;
    for (std::vector<std::int32_t>& list : waits) {
        list.push_back(-1);
        lists.push_back(list.data());
    }
    const auto call = [](void* context, std::int32_t step, void* stream) -> tenon_status {
        try {
            (*static_cast<decltype(enqueue)*>(context))(step, stream);
            return TENON_OK;
        } catch (const std::exception& error) {
            host_table().report_error(error.what());
            return TENON_FAILED;
        }
    };
    void* graph = nullptr;
    const auto count = static_cast<std::int32_t>(lists.size());
    return capture_extension()->capture(handle_, count, lists.data(), call, &enqueue, &graph) == TENON_OK ? graph
                                                                                                          : nullptr;
}

bool DeviceState::allocate(std::size_t bytes, void*& buffer) const {
    activate();
    const tenon_status status = table_.allocate(handle_, bytes, &buffer);
    if (status != TENON_OUT_OF_MEMORY) check_status(status, name_);
    if (status == TENON_OUT_OF_MEMORY) forget_reported_error();
    return status == TENON_OK;
}

void DeviceState::release(void* buffer) const noexcept {
    flush_waiting();
    // A device that can no longer be activated is shutting down with the process, and its memory goes with it.
    if (table_.activate == nullptr || table_.activate(handle_) == TENON_OK) table_.release(handle_, buffer);
}

void DeviceState::upload(void* buffer, std::size_t offset, const void* source, std::size_t bytes) const {
    activate();
    check_status(table_.upload(handle_, stream(), buffer, offset, source, bytes), name_);
}

void DeviceState::download(void* target, void* buffer, std::size_t offset, std::size_t bytes) const {
    activate();
    check_status(table_.download(handle_, stream(), target, buffer, offset, bytes), name_);
    synchronize();
}

void DeviceState::synchronize() const {
    activate();
    check_status(table_.synchronize(handle_, stream()), name_);
    if (WaitingLaunches* waiting = waiting_) waiting->rethrow_failure();
}

}  // namespace internal

Device Device::cpu() {
    static const Device device(internal::DeviceState::open(internal::cpu_device_kind(), 0));
    return device;
}

const std::string& Device::kind() const {
    return state_->kind();
}

int Device::index() const {
    return state_->index();
}

bool Device::is_cpu() const {
    return state_->is_cpu();
}

bool Device::lacks(DType dtype) const {
    return (state_->table().lacked_dtypes >> static_cast<int>(dtype) & 1) != 0;
}

std::string to_string(const Device& device) {
    return device.state().name();
}

MemoryStats memory_stats(Device device) {
    return device.state().pool().stats();
}

void reset_peak_memory(Device device) {
    device.state().pool().reset_peak();
}

void empty_cache(Device device) {
    device.state().pool().empty_cache();
}

}  // namespace tenon
