#include "instance.hpp"

#include <tenon/core/base_ops.hpp>
#include <tenon/core/error.hpp>
#include <tenon/core/observer.hpp>

#include "backends/device_state.hpp"
#include "dispatch/execute.hpp"
#include "dispatch/profile.hpp"
#include "process/log.hpp"

namespace tenon::internal {
namespace {

/// Batches from the pool take turns among a few addresses. Arguments at still others are copied.
constexpr std::size_t most_captures = 8;

bool can_be_captured(const Plan& plan) {
    return plan.action() == Plan::Action::kernel && !plan.prepared().is_blocking();
}

/// It keeps the memory's owner from being held between calls.
std::shared_ptr<Storage> borrow(Device device, void* buffer, std::size_t bytes) {
    return std::make_shared<Storage>(device, buffer, bytes, nullptr);
}

}  // namespace

Call Instance::Step::call() const {
    const List<ArrayRef> all = references;
    return {all.part(0, node.inputs.size()), node.attributes, all.part(node.inputs.size(), node.outputs.size())};
}

void Instance::Step::find_places() {
    if (plan.action() == Plan::Action::kernel) places = plan.prepared().places_of(call());
}

void Instance::Step::run(bool is_watched) const {
    if (!is_watched && plan.action() == Plan::Action::kernel)
        return named(node.op->name, [&] { plan.prepared().launch(places, workspace); });
    // An observer guards a workspace only if it has allocated it.
    const bool is_observed = workspace.defined() && ObserverScope::current() != nullptr;
    named(node.op->name, [&] {
        execute(*node.op, plan, call(), is_observed ? Array::empty(plan.workspace(), plan.device()) : workspace);
    });
}

Instance::Instance(const Executable& executable, const Executable::Externals& externals, bool is_first)
    : executable_(executable),
      graph_(executable.graph_),
      homes_(graph_.buffers.size()),
      staging_(graph_.arguments.size()) {
    const Device device = graph_.buffers.empty() ? Device::cpu() : graph_.buffers[0].stand_in->device();
    device_ = &device.state();
    extension_ = device_->capture_extension();
    arena_ = is_first ? executable.arena_ : std::make_shared<Storage>(device, executable.memory_.bytes);
    for (std::size_t at = 0; at < externals.size(); ++at)
        homes_[executable.external_numbers_[at]].first =
            borrow(device, externals[at]->buffer(), externals[at]->bytes());
    results_.reserve(graph_.results.size());
    for (const Array& result : graph_.results) {
        if (result.storage() && graph_.buffer_of(result).is_handed_out)
            handed_out_.emplace_back(results_.size(), graph_.number_of(result));
        bind(results_, result);
        result_layouts_.push_back(Layout::ordered_like(result.dtype(), result.shape(), result.layout()));
    }

    steps_.reserve(graph_.nodes.size());
    for (std::size_t at = 0; at < graph_.nodes.size(); ++at) {
        const GraphNode& node = graph_.nodes[at];
        has_collective_ |= node.op->is_collective;
        Step& step = steps_.emplace_back(Step{node, *executable.plans_[at]});
        step.operands.reserve(node.inputs.size() + node.outputs.size());
        for (const std::vector<Array>* arrays : {&node.inputs, &node.outputs}) {
            for (const Array& array : *arrays) step.references.emplace_back(bind(step.operands, array, &step));
        }
        step.find_places();
        if (step.plan.workspace())
            step.workspace =
                Array(arena_, step.plan.workspace(), executable.memory_.offsets[graph_.buffers.size() + at]);

        const bool continues = at > 0 && can_be_captured(step.plan) && can_be_captured(steps_[at - 1].plan);
        if (!continues) segments_.push_back({at, at});
        ++segments_.back().stop;
    }
}

Instance::~Instance() {
    for (const Capture& capture : captures_) {
        for (void* graph : capture.graphs) {
            if (graph != nullptr) extension_->destroy(device_->handle(), graph);
        }
    }
}

Array Instance::bound(const Array& array) const {
    if (!array.storage()) return array;
    const std::size_t number = graph_.number_of(array);
    const GraphBuffer& buffer = graph_.buffers[number];
    if (is_in_arena(buffer) && (!buffer.is_kept_in_arena || arena_ == executable_.arena_))
        return {arena_, array.layout_ptr(), executable_.memory_.offsets[number] + array.offset()};
    return {homes_[number].first, array.layout_ptr(), homes_[number].second + array.offset()};
}

const Array& Instance::bind(std::vector<Array>& arrays, const Array& array, Step* user) {
    const GraphBuffer* buffer = array.storage() ? &graph_.buffer_of(array) : nullptr;
    if (buffer == nullptr || (buffer->kind != GraphBuffer::Kind::argument && !buffer->is_handed_out))
        return arrays.emplace_back(bound(array));
    Uses& uses = buffer->is_handed_out ? result_uses_ : argument_uses_;
    uses.operands.emplace_back(&arrays.emplace_back(array), &array);
    if (user != nullptr && (uses.steps.empty() || uses.steps.back() != user)) uses.steps.push_back(user);
    return arrays.back();
}

void Instance::bind_again(const Uses& uses) const {
    for (const auto& [operand, recorded] : uses.operands) *operand = bound(*recorded);
    for (Step* step : uses.steps) step->find_places();
}

Instance::Addresses Instance::addresses_of(List<Array> arguments) const {
    Addresses addresses;
    addresses.resize(arguments.size());
    if (has_collective_) return addresses;
    for (std::size_t at = 0; at < arguments.size(); ++at) {
        const Array& given = arguments[at];
        const Array& recorded = graph_.arguments[at];
        // One that the function has kept is an external, and needs the copy.
        if (graph_.buffers[executable_.argument_numbers_[at]].kind == GraphBuffer::Kind::argument &&
            alignment_of(given) == 16 && given.layout().addresses_like(recorded.layout())) {
            given.storage()->require_memory();
            addresses[at] = {given.storage()->buffer(), given.offset()};
        }
    }
    return addresses;
}

Instance::Capture& Instance::capture_for(Addresses addresses) {
    if (extension_ == nullptr && !captures_.empty()) captures_.front().addresses = addresses;
    const auto find = [&] { return std::ranges::find(captures_, addresses, &Capture::addresses); };
    if (find() == captures_.end() && captures_.size() >= most_captures)
        std::ranges::fill(addresses, Addresses::value_type());
    const auto found = find();
    return found != captures_.end() ? *found : captures_.emplace_back(Capture{std::move(addresses)});
}

void Instance::bind_arguments(const Addresses& addresses) {
    if (addresses == bound_addresses_) return;
    bound_addresses_ = {};
    for (std::size_t at = 0; at < addresses.size(); ++at) {
        const Array& recorded = graph_.arguments[at];
        if (graph_.buffer_of(recorded).kind != GraphBuffer::Kind::argument) continue;
        const auto [buffer, offset] = addresses[at];
        const std::size_t bytes = recorded.storage()->bytes();
        if (buffer == nullptr && !staging_[at]) staging_[at] = std::make_shared<Storage>(recorded.device(), bytes);
        homes_[graph_.number_of(recorded)] = {
            buffer != nullptr ? borrow(recorded.device(), buffer, offset + bytes) : staging_[at], offset};
    }
    bind_again(argument_uses_);
    bound_addresses_ = addresses;
}

Arrays Instance::allocate_results() {
    Arrays results;
    results.resize(results_.size());
    // All first, so that a failure leaves every binding as it was.
    for (const auto& [at, number] : handed_out_) results[at] = Array::empty(result_layouts_[at], Device::cpu());
    bool has_moved = false;
    for (const auto& [at, number] : handed_out_) {
        const Storage& storage = *results[at].storage();
        auto& [home, offset] = homes_[number];
        if (home && home->buffer() == storage.buffer() && offset == results[at].offset()) continue;
        home = borrow(Device::cpu(), storage.buffer(), storage.bytes());
        offset = results[at].offset();
        has_moved = true;
    }
    if (has_moved) bind_again(result_uses_);
    return results;
}

void* Instance::capture(const Segment& segment) const {
    if (segment.stop - segment.first < 2) return nullptr;
    void* graph = device_->capture(
        find_waits(graph_, executable_.memory_, executable_.workspace_bytes_, segment.first, segment.stop),
        [&](std::size_t at, void* stream) {
            const Step& step = steps_[segment.first + at];
            step.plan.prepared().launch(step.places, step.workspace, stream);
        });
    if (graph != nullptr) return graph;
    log(TENON_LOG_WARNING, text_of("a compiled function launches its kernels one by one, because capturing them on ",
                                   device_->name(), " failed: ", take_reported_error()));
    return nullptr;
}

void Instance::replay(Capture& capture, bool is_watched) {
    const bool uses_graphs = extension_ != nullptr && ObserverScope::current() == nullptr && !is_profiling();
    // The first replay is launched directly, so that libraries finish their lazy set-up outside a capture, and
    // addresses that never come again cost no graph.
    if (uses_graphs && capture.replay_count < 2 && ++capture.replay_count == 2) {
        for (const Segment& segment : segments_) capture.graphs.push_back(this->capture(segment));
    }
    for (std::size_t at = 0; at < segments_.size(); ++at) {
        if (uses_graphs && at < capture.graphs.size() && capture.graphs[at] != nullptr) {
            check_status(extension_->launch(device_->handle(), capture.graphs[at], device_->stream()), device_->name());
            continue;
        }
        for (const Step& step : List<Step>(steps_).part(segments_[at].first, segments_[at].stop - segments_[at].first))
            step.run(is_watched);
    }
}

void Instance::run_steps(const std::vector<bool>& is_chosen) const {
    for (std::size_t at = 0; at < steps_.size(); ++at) {
        if (is_chosen[at]) steps_[at].run(true);
    }
}

Arrays Instance::run(List<Array> arguments) {
    Capture& capture = capture_for(addresses_of(arguments));
    bind_arguments(capture.addresses);
    if (arena_) arena_->poison();
    Arrays results = allocate_results();
    const auto is_copied = [&](std::size_t at) { return capture.addresses[at].first == nullptr; };
    const auto is_written = [&](std::size_t at) { return executable_.is_written_[executable_.argument_numbers_[at]]; };

    for (std::size_t at = 0; at < arguments.size(); ++at) {
        if (is_copied(at)) base::copy(arguments[at], bound(graph_.arguments[at]));
        if (is_written(at)) arguments[at].storage()->mark_written();
    }
    const bool is_watched = ObserverScope::current() != nullptr || is_profiling() || logs(TENON_LOG_DEBUG);
    replay(capture, is_watched);
    for (std::size_t at = 0; at < arguments.size(); ++at) {
        if (is_copied(at) && is_written(at)) base::copy(bound(graph_.arguments[at]), arguments[at]);
    }
    for (std::size_t at = 0; at < results_.size(); ++at) {
        if (!results[at].defined()) results[at] = base::copy_as(results_[at], result_layouts_[at]);
    }
    return results;
}

}  // namespace tenon::internal
