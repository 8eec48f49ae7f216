#include "collectives.hpp"

#include <tenon/core/error.hpp>
#include <tenon/core/observer.hpp>

#include <map>
#include <mutex>

#include "array/recorder.hpp"
#include "backends/device_state.hpp"
#include "execute.hpp"
#include "overlap.hpp"
#include "process/log.hpp"
#include "profile.hpp"

namespace tenon::internal {
namespace {

template <class T>
struct PerDevice {
    std::mutex mutex;
    std::map<const DeviceState*, T> by_device;
};

template <class T>
PerDevice<T>& all() {
    static auto* const instance = new PerDevice<T>;
    return *instance;
}

/// One `T(device)` for each device, made on first use and never destroyed.
template <class T>
T& one_for(Device device) {
    const std::lock_guard lock(all<T>().mutex);
    return all<T>().by_device.try_emplace(&device.state(), device).first->second;
}

struct Token {
    explicit Token(Device device) : array(std::make_shared<Storage>(device, 1), Layout::contiguous(DType::u8, {})) {}

    Array array;
};

class SecondStream {
public:
    static bool is_possible_on(Device device) {
        const tenon_device_kind& table = device.state().table();
        return device.state().stream() != nullptr && table.create_event && table.record_event && table.wait_event;
    }

    explicit SecondStream(Device device) : device_(device.state()) {
        void* unused_error_record = nullptr;
        device_.activate();
        check_status(device_.table().create_stream(device_.handle(), &stream_, &unused_error_record), device_.name());
        check_status(device_.table().create_event(device_.handle(), &event_), device_.name());
    }

    void* stream() const { return stream_; }
    void fork() { order(device_.stream(), stream_); }
    void join() { order(stream_, device_.stream()); }

private:
    void order(void* earlier, void* later) {
        const std::lock_guard lock(mutex_);
        device_.activate();
        check_status(device_.table().record_event(device_.handle(), earlier, event_), device_.name());
        check_status(device_.table().wait_event(device_.handle(), later, event_), device_.name());
    }

    const DeviceState& device_;
    void* stream_ = nullptr;
    void* event_ = nullptr;
    std::mutex mutex_;
};

/// Null unless a kernel can be queued on the second stream. Observers and the profiler watch the first alone.
std::shared_ptr<const Plan> plan_for_second_stream(const Op& op, const Signature& signature, Device device) {
    if (Recorder::active() || ObserverScope::current() || is_profiling() || !SecondStream::is_possible_on(device))
        return nullptr;
    const Overlaps overlaps = find_overlaps(op, signature);
    if (!overlaps.unsafe_inputs.empty()) return nullptr;
    auto plan = find_plan({op, Dispatch::on(Backend::on(device)), signature, overlaps.aliases});
    return plan->action() == Plan::Action::kernel && !plan->prepared().is_blocking() ? plan : nullptr;
}

}  // namespace

const Array& order_token(Device device) {
    return one_for<Token>(device).array;
}

void start_recorded_collectives() {
    std::vector<const Storage*> tokens;
    {
        const std::lock_guard lock(all<Token>().mutex);
        for (const auto& [device, token] : all<Token>().by_device) tokens.push_back(token.array.storage().get());
    }
    for (const Storage* token : tokens) {
        if (Recorder* recorder = Recorder::active()) recorder->before_host_access(*token, Storage::Access::write);
    }
}

void* fork_second_stream(Device device) {
    if (!SecondStream::is_possible_on(device)) return nullptr;
    auto& second = one_for<SecondStream>(device);
    second.fork();
    return second.stream();
}

void join_second_stream(Device device) {
    one_for<SecondStream>(device).join();
}

SideWork::~SideWork() {
    try {
        join();
    } catch (const Error& error) {
        log(TENON_LOG_ERROR, error.what());
    }
}

void SideWork::start(const Op& op, const Array& array, const Attributes& attributes) {
    named(op.name, [&] {
        const Device device = array.device();
        if (Recorder::active() == nullptr) array.storage()->make_ready(Storage::Access::write);
        const ArrayRef operands[] = {array, order_token(device)};
        const List<ArrayRef> in_place(operands, 1);
        const auto plan = plan_for_second_stream(op, {in_place, attributes, in_place}, device);
        if (!plan) {
            join();
            apply(op, in_place, attributes, in_place);
            return;
        }
        const Call call{in_place, attributes, {operands, 2}};
        if (logs(TENON_LOG_DEBUG)) log(TENON_LOG_DEBUG, describe_call(op, *plan, call) + ", on the second stream");
        const Array workspace = plan->workspace() ? Array::empty(plan->workspace(), device) : Array();
        in_use_.push_back(array);
        if (workspace.defined()) in_use_.push_back(workspace);
        array.storage()->mark_written();
        plan->prepared().launch(call, workspace, fork_second_stream(device));
    });
}

void SideWork::join() {
    for (std::size_t at = 0; at < in_use_.size(); ++at) {
        const Device device = in_use_[at].device();
        if (at == 0 || device != in_use_[at - 1].device()) join_second_stream(device);
    }
    in_use_.clear();
}

}  // namespace tenon::internal
