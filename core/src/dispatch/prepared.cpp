#include "prepared.hpp"

#include <tenon/core/error.hpp>
#include <tenon/core/observer.hpp>

#include <future>
#include <thread>

#include "abi_problem.hpp"
#include "backends/device_state.hpp"
#include "ops/lowering.hpp"
#include "process/exit.hpp"
#include "process/log.hpp"

namespace tenon::internal {

bool is_visible_to(const Kernel& kernel, const Layout& layout) {
    const auto* writer = static_cast<const Kernel*>(layout.writer());
    return writer == nullptr ||
           (writer->info.plugin == kernel.info.plugin && writer->info.variant == kernel.info.variant);
}

std::unique_ptr<Prepared> Prepared::ask(const Kernel& kernel, const Request& request, const Layouts& outputs) {
    const tenon_kernel& table = kernel.table;
    if ((request.dispatch.flags & TENON_REQUIRE_DETERMINISM) != 0 && !kernel.info.deterministic) return nullptr;
    const Device device = request.dispatch.backend->device();
    if (!may_be_shown(kernel.info, device, request.op, request.signature, outputs)) return nullptr;
    AbiProblem problem(kernel, request, outputs);  // NOLINT(misc-const-correctness): the kernel writes its opaque size
    if ((table.dtypes >> problem.first_dtype() & 1) == 0) return nullptr;

    const bool is_replaceable = ReferenceCall::can_replace(kernel, request.op);
    std::optional<ExitDelay> delay;
    if (is_replaceable) delay.emplace();
    if (is_replaceable && is_exiting()) return nullptr;

    device.state().activate();
    void* handle = nullptr;
    std::size_t workspace_size = 0;
    tenon_status status = TENON_OK;
    const auto prepare = [&] { status = table.prepare(table.context, problem.raw(), &handle, &workspace_size); };
    Observer* observer = ObserverScope::current();
    observer == nullptr ? prepare() : observer->prepare(kernel.info, prepare);
    if (status == TENON_OUT_OF_MEMORY) {
        empty_cache(device);
        prepare();
    }
    if (status == TENON_OK || status == TENON_UNSUPPORTED) forget_reported_error();
    if (status == TENON_UNSUPPORTED) return nullptr;
    check_status(status, kernel.info.plugin);

    auto prepared = std::make_unique<Prepared>(kernel, device, handle);
    if (is_replaceable) prepared->replacement_.emplace(request, outputs);
    if (workspace_size > 0) prepared->workspace_ = Layout::contiguous(DType::u8, workspace_size);
    if (problem.opaque_size() > 0) prepared->opaque_output_ = Layout::opaque(problem.opaque_size(), &kernel);
    return prepared;
}

template <class Body>
bool Prepared::call_plugin(Body&& body) const {
    std::optional<ExitDelay> delay;
    if (replacement_) delay.emplace();
    if (replacement_ && is_exiting()) return false;
    device_.state().activate();
    body();
    return true;
}

Prepared::~Prepared() {
    if (kernel_.table.destroy == nullptr) return;
    try {
        call_plugin([&] { kernel_.table.destroy(handle_); });
    } catch (const Error& error) {
        log(TENON_LOG_ERROR, error.what());
    }
}

void Prepared::load() const {
    const std::lock_guard lock(load_mutex_);
    if (!is_loaded_ && kernel_.table.load != nullptr) {
        call_plugin([&] { check_status(kernel_.table.load(handle_), kernel_.info.plugin); });
    }
    is_loaded_.store(true, std::memory_order_release);
}

void load_all(const std::vector<const Prepared*>& kernels) {
    constexpr std::size_t most_threads = 16;
    std::atomic<std::size_t> next = 0;
    const auto work = [&] {
        for (std::size_t at = next++; at < kernels.size(); at = next++) kernels[at]->load();
    };
    const std::size_t count =
        std::min({kernels.size(), most_threads, std::size_t{std::thread::hardware_concurrency()}});
    std::vector<std::future<void>> others;
    for (std::size_t at = 1; at < count; ++at) others.push_back(std::async(std::launch::async, work));
    work();
    for (std::future<void>& other : others) other.get();
}

Prepared::Places Prepared::places_of(const Call& call) const {
    Places places;
    auto& [buffers, offsets, workspace] = places;
    for (const List<ArrayRef>& operands : {call.inputs, call.outputs}) {
        for (const ArrayRef operand : operands) {
            const bool is_shown = operand && is_visible_to(kernel_, operand->layout());
            buffers.push_back(!is_shown            ? nullptr
                              : operand->storage() ? operand->storage()->own_buffer()
                                                   : operand->own_address());
            offsets.push_back(is_shown ? operand->offset() : 0);
        }
    }
    return places;
}

void Prepared::launch(const Call& call, const Array& workspace, void* stream) const {
    Places places = places_of(call);
    if (workspace.defined()) places.workspace = {workspace.storage()->own_buffer(), workspace.offset()};
    launch(places, stream);
}

void Prepared::launch(const Places& places, void* stream) const {
    if (!is_loaded_.load(std::memory_order_acquire)) load();
    const DeviceState& device = device_.state();
    const tenon_launch launch{.struct_size = sizeof(tenon_launch),
                              .buffers = places.buffers.data(),
                              .offsets = places.offsets.data(),
                              .workspace = places.workspace.buffer,
                              .workspace_offset = places.workspace.offset,
                              .stream = stream != nullptr ? stream : device.stream(),
                              .error_record = device.error_record()};
    if (!call_plugin([&] { check_status(kernel_.table.run(handle_, &launch), kernel_.info.plugin); }))
        replacement_->run(places.buffers, places.offsets);
}

}  // namespace tenon::internal
