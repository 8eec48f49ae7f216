#include "recorder.hpp"

#include <tenon/core/observer.hpp>

#include "backends/device_state.hpp"

namespace tenon::internal {

constinit thread_local Recorder* Recorder::active_ = nullptr;
std::atomic<void (*)(const Storage&, Storage::Access)> Recorder::run_claimants = nullptr;

Array constant_like(const Array& model, const void* source) {
    const Recorder::Pause for_real;
    const ObserverScope unobserved(nullptr);
    Array array = Array::empty(model.layout_ptr(), model.device());
    array.upload(source);
    return array;
}

}  // namespace tenon::internal

void tenon::synchronize(Device device) {
    if (internal::Recorder* recorder = internal::Recorder::active()) recorder->before_waiting();
    device.state().synchronize();
}
