#include "backlog.hpp"

#include <tenon/core/error.hpp>

#include <algorithm>
#include <chrono>
#include <future>
#include <thread>

#include "plan.hpp"

namespace tenon::internal {
namespace {

/// Reading a kernel from the cache takes less than this, and compiling one takes more.
constexpr std::chrono::milliseconds slow_load{10};
constexpr int loads_after_a_slow_one = 128;

constexpr std::size_t most_entries = 4096;

/// Of all devices.
std::atomic<unsigned> running_loads = 0;

/// More than the cores, because plans often share a kernel, and then only wait for each other.
unsigned most_running_loads() {
    static const unsigned most = std::clamp(4 * std::thread::hardware_concurrency(), 4U, 64U);
    return most;
}

/// A thread's own objects are destroyed before any static one, such as those of a compiler that is still at work.
struct OutlivesLoads {
    ~OutlivesLoads() {
        for (unsigned running = running_loads; running != 0; running = running_loads) running_loads.wait(running);
    }
};

struct RunningLoad {
    ~RunningLoad() {
        --running_loads;
        running_loads.notify_all();
    }
};

/// The same elements or number, without a claim on the memory.
Array without_claim(ArrayRef operand) {
    if (!operand || operand->is_immediate()) return operand ? *operand : Array();
    const Storage& storage = *operand->storage();
    return {std::make_shared<Storage>(storage.device(), storage.own_buffer(), storage.bytes(), nullptr),
            operand->layout_ptr(), operand->offset()};
}

}  // namespace

struct Backlog::Entry {
    const Op* op;
    std::shared_ptr<const Plan> plan;
    /// The inputs, the outputs and the workspace. They keep no memory from the pool, which may hand it to later
    /// launches just as if this one were on the stream.
    std::vector<Array> operands;
    std::size_t input_count;
    /// Valid in the first entry of a kernel that had yet to be loaded.
    std::future<void> loading;

    bool is_ready() const;
    void launch();
};

bool Backlog::Entry::is_ready() const {
    return !loading.valid() || loading.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

void Backlog::Entry::launch() {
    static const Attributes unread;
    const std::vector<ArrayRef> references(operands.begin(), operands.end() - 1);
    const List<ArrayRef> all = references;
    named(op->name, [&] {
        if (loading.valid()) loading.get();
        plan->prepared().launch({all.part(0, input_count), unread, all.part(input_count, all.size() - input_count)},
                                operands.back());
    });
}

Backlog& Backlog::of(Device device) {
    std::atomic<WaitingLaunches*>& waiting = device.state().waiting();
    if (waiting.load(std::memory_order_acquire) == nullptr) {
        WaitingLaunches* none = nullptr;
        auto* backlog = new Backlog;
        if (!waiting.compare_exchange_strong(none, backlog)) delete backlog;
    }
    return static_cast<Backlog&>(*waiting.load(std::memory_order_acquire));
}

Backlog::Backlog() = default;
Backlog::~Backlog() = default;

void Backlog::submit(const Op& op, const Plan& plan, const Call& call, const Array& workspace) {
    const Prepared& kernel = plan.prepared();
    if (kernel.is_blocking() || op.is_collective) return kernel.launch(call, workspace);
    if (!kernel.is_loaded() && background_loads_left_ <= 0) load(plan);
    if (kernel.is_loaded() && is_empty()) return kernel.launch(call, workspace);

    const std::lock_guard lock(mutex_);
    launch_while([&] { return entries_.size() >= most_entries || running_loads >= most_running_loads(); });
    Entry entry{&op, plan.shared_from_this(), {}, call.inputs.size()};
    for (const List<ArrayRef>& operands : {call.inputs, call.outputs}) {
        for (const ArrayRef operand : operands) entry.operands.push_back(without_claim(operand));
    }
    entry.operands.push_back(without_claim(workspace));
    const auto has_same_plan = [&](const Entry& other) { return other.plan == entry.plan; };
    if (!kernel.is_loaded() && std::ranges::none_of(entries_, has_same_plan)) start_loading(entry);
    entries_.push_back(std::move(entry));
    is_empty_ = false;
    launch_while([&] { return entries_.front().is_ready(); });
}

void Backlog::load(const Plan& plan) {
    const auto start = std::chrono::steady_clock::now();
    plan.prepared().load();
    if (std::chrono::steady_clock::now() - start > slow_load) background_loads_left_ = loads_after_a_slow_one;
}

void Backlog::start_loading(Entry& entry) {
    thread_local const OutlivesLoads this_thread;
    --background_loads_left_;
    ++running_loads;
    auto running = std::make_unique<RunningLoad>();
    entry.loading = std::async(std::launch::async, [this, &plan = *entry.plan, running = std::move(running)]() mutable {
        const auto until_done = std::move(running);
        load(plan);
    });
}

void Backlog::launch_while(const std::function<bool()>& goes_on) noexcept {
    const std::lock_guard lock(mutex_);
    if (std::exchange(is_launching_, true)) return;
    for (; !entries_.empty() && goes_on(); entries_.pop_front()) {
        try {
            entries_.front().launch();
        } catch (...) {
            if (!failure_) failure_ = std::current_exception();
        }
    }
    is_launching_ = false;
    is_empty_.store(entries_.empty(), std::memory_order_release);
}

void Backlog::rethrow_failure() {
    const std::lock_guard lock(mutex_);
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

}  // namespace tenon::internal
