// A device with opaque handles, 8 MiB of memory and the five base ops alone, which it borrows from the reference.
// Its graphs run their steps in the least usual order that is allowed, and its clock counts kernels.
#include <tenon/plugin/plugin.hpp>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <map>
#include <thread>
#include <utility>

#include "kernels.hpp"

namespace {

using namespace tenon::reference;

/// Its handles are mere numbers unless this is set.
bool has_addresses() {
    static const bool is_set = std::getenv("TOY_HAS_ADDRESSES") != nullptr;
    return is_set;
}

class ToyDevice : public Device {
public:
    std::byte* address(void* handle) {
        return has_addresses() ? static_cast<std::byte*>(handle) : buffers_.at(handle).data();
    }

    void* allocate(std::size_t bytes) override {
        if (bytes > free_) throw std::bad_alloc();
        free_ -= bytes;
        std::vector<std::byte> buffer(bytes);
        void* handle = has_addresses() ? buffer.data() : reinterpret_cast<void*>(++serial_);
        buffers_[handle] = std::move(buffer);
        return handle;
    }

    void release(void* handle) override { free_ += buffers_.extract(handle).mapped().size(); }
    void synchronize(void*) override {}

    void upload(void*, void* handle, std::size_t offset, const void* source, std::size_t bytes) override {
        std::memcpy(address(handle) + offset, source, bytes);
    }

    void download(void*, void* target, void* handle, std::size_t offset, std::size_t bytes) override {
        std::memcpy(target, address(handle) + offset, bytes);
    }

    void* create_event() override { return new double(); }
    void destroy_event(void* event) override { delete static_cast<double*>(event); }
    void record_event(void*, void* event) override { *static_cast<double*>(event) = clock_; }
    double elapsed_seconds(void* start, void* end) override {
        return *static_cast<double*>(end) - *static_cast<double*>(start);
    }
    void tick() { clock_ += 1e-3; }

private:
    double clock_ = 0;
    std::map<void*, std::vector<std::byte>> buffers_;
    std::uintptr_t serial_ = 0;
    std::size_t free_ = 8 << 20;
};

/// What a stream that captures notes, and the graph that it gives.
using Work = std::vector<std::function<void()>>;

tenon_status capture(void*, std::int32_t count, const std::int32_t* const* waits,
                     tenon_status (*enqueue)(void*, std::int32_t, void*), void* context, void** graph) {
    std::vector<Work> steps(count);
    for (std::int32_t step = 0; step < count; ++step) {
        if (enqueue(context, step, &steps[step]) != TENON_OK) return TENON_FAILED;
    }
    auto* order = new Work;
    const std::function<void(std::int32_t)> schedule = [&](std::int32_t step) {
        const Work own = std::exchange(steps[step], {});
        for (const std::int32_t* wait = waits[step]; !own.empty() && *wait >= 0; ++wait) schedule(*wait);
        order->insert(order->end(), own.begin(), own.end());
    };
    for (std::int32_t step = count; step-- > 0;) schedule(step);
    *graph = order;
    return TENON_OK;
}

constexpr tenon_capture_extension capture_extension{
    .struct_size = sizeof(tenon_capture_extension),
    .capture = capture,
    .launch =
        [](void*, void* graph, void*) {
            log(TENON_LOG_INFO, "the toy launches a graph");
            return guarded([&] { std::ranges::for_each(*static_cast<Work*>(graph), [](auto& kernel) { kernel(); }); });
        },
    .destroy = [](void*, void* graph) { delete static_cast<Work*>(graph); },
};

/// Turns handles into addresses for a reference kernel.
template <Prepare Inner>
class Translated : public Plan {
public:
    explicit Translated(const Problem& problem)
        : device_(*static_cast<ToyDevice*>(static_cast<Device*>(problem.raw().device))),
          inner_(Inner(problem)),
          operands_(problem.operands()),
          input_count_(problem.input_count()) {}

    std::size_t workspace_size() const override { return inner_->workspace_size(); }

    void run(const Launch& launch) const override {
        tenon_launch raw = launch.raw();
        std::vector<void*> addresses;
        for (std::size_t at = 0; at < operands_.size(); ++at) {
            addresses.push_back(operands_[at].is_immediate ? raw.buffers[at] : device_.address(raw.buffers[at]));
        }
        if (raw.workspace != nullptr) raw.workspace = device_.address(raw.workspace);
        const auto kernel = [this, raw, addresses, offsets = std::vector(raw.offsets, raw.offsets + addresses.size())] {
            tenon_launch translated = raw;
            translated.buffers = addresses.data();
            translated.offsets = offsets.data();
            inner_->run(Launch(translated, input_count_));
            device_.tick();
        };
        if (raw.stream == nullptr) return kernel();
        static_cast<Work*>(raw.stream)->emplace_back(kernel);  // immediates stay in place as long as a graph does
    }

private:
    ToyDevice& device_;
    std::unique_ptr<Plan> inner_;
    std::vector<TensorInfo> operands_;
    int input_count_;
};

/// A second matmul, for inner sizes from 101 to 104, which takes as long to load as one that must be compiled. The
/// loads for 102 and 103 end only when both have begun, and that for 104 fails.
class SlowToLoad : public Translated<prepare_matmul> {
public:
    explicit SlowToLoad(const Problem& problem) : Translated(problem), inner_size_(problem.input(0).shape.back()) {}

    static std::unique_ptr<Plan> prepare(const Problem& problem) {
        const std::int64_t size = problem.input(0).shape.back();
        return size > 100 && size <= 104 ? std::make_unique<SlowToLoad>(problem) : nullptr;
    }

    void load() override {
        std::this_thread::sleep_for(std::chrono::milliseconds(30));
        if (inner_size_ == 104) throw std::runtime_error("the toy cannot compile this");
        if (inner_size_ == 101) return;
        static std::mutex mutex;
        static std::condition_variable begun;
        static int count = 0;
        std::unique_lock lock(mutex);
        ++count;
        begun.notify_all();
        if (!begun.wait_for(lock, std::chrono::minutes(1), [] { return count >= 2; }))
            throw std::runtime_error("the toy's kernels were loaded one by one");
    }

private:
    std::int64_t inner_size_;
};

template <Prepare Inner>
Kernel borrowed(const char* op) {
    return {.op = op, .device_kind = "toy", .prepare = prepare_as<Translated<Inner>>};
}

}  // namespace

TENON_PLUGIN("toy_device", "1", plugin) {
    plugin.add(DeviceKind{.name = "toy",
                          .devices = {"the first toy", "the second toy"},
                          .open = [](int) -> std::unique_ptr<Device> { return std::make_unique<ToyDevice>(); },
                          .extension = [](const char* name) -> const void* {
                              if (name == std::string_view("addresses")) return has_addresses() ? name : nullptr;
                              return name == std::string_view("capture") ? &capture_extension : nullptr;
                          }});
    plugin.add(borrowed<prepare_map>("map"));
    plugin.add(borrowed<prepare_reduce>("reduce"));
    plugin.add(borrowed<prepare_matmul>("matmul"));
    plugin.add(Kernel{.op = "matmul",
                      .variant = "slow_to_load",
                      .device_kind = "toy",
                      .priority = 2000,
                      .prepare = SlowToLoad::prepare});
    plugin.add(borrowed<prepare_gather>("gather"));
    plugin.add(borrowed<prepare_scatter>("scatter_add"));
}
