#include "executable.hpp"

#include <tenon/core/error.hpp>

#include "dispatch/execute.hpp"
#include "instance.hpp"

namespace tenon::internal {
namespace {

bool may_share_memory(const Storage& a, const Storage& b) {
    if (&a == &b) return true;
    if (!a.is_borrowed() && !b.is_borrowed()) return false;
    const auto start = [](const Storage& storage) { return reinterpret_cast<std::uintptr_t>(storage.buffer()); };
    return start(a) < start(b) + b.bytes() && start(b) < start(a) + a.bytes();
}

}  // namespace

Executable::Executable(Graph graph) : graph_(std::move(graph)) {
    remove_dead_work(graph_);
    const std::size_t eager_bytes = peak_bytes(graph_);
    remove_repeated_work(graph_);
    remove_copies(graph_);
    fuse_maps(graph_);
    fuse_groups(graph_);
    narrow_saved(graph_);
    gather_maps(graph_);
    postpone_large_results(graph_);
    recompute_beyond(graph_, eager_bytes);
    reuse_inputs(graph_);
    hand_out_results(graph_);
    plan_nodes();
    memory_ = plan_memory(graph_, workspace_bytes_, eager_bytes);
    allocate_arena();
    for (std::size_t number = 0; number < graph_.buffers.size(); ++number) {
        if (graph_.buffers[number].kind == GraphBuffer::Kind::external) external_numbers_.push_back(number);
        writes_outside_ |= is_written_[number] && graph_.buffers[number].kind != GraphBuffer::Kind::temporary;
    }
    for (const Array& argument : graph_.arguments) argument_numbers_.push_back(graph_.number_of(argument));
}

Executable::~Executable() = default;

void Executable::plan_nodes() {
    is_written_.resize(graph_.buffers.size());
    std::vector<const Prepared*> kernels;
    for (const GraphNode& node : graph_.nodes) {
        const std::shared_ptr<const Plan>& plan = plans_.emplace_back(plan_for(node));
        if (!plan) fail(node.op->name, ": compiling made its operands overlap");
        if (plan->action() == Plan::Action::kernel) kernels.push_back(&plan->prepared());
        workspace_bytes_.push_back(plan->workspace() ? plan->workspace()->extent_bytes() : 0);
        for (const Array& output : node.outputs) {
            if (output.defined()) is_written_[graph_.number_of(output)] = true;
        }
    }
    load_all(kernels);
}

void Executable::allocate_arena() {
    if (graph_.buffers.empty()) return;
    arena_ = std::make_shared<Storage>(graph_.buffers[0].stand_in->device(), memory_.bytes);
    for (std::size_t number = 0; number < graph_.buffers.size(); ++number) {
        if (!graph_.buffers[number].is_kept_in_arena) continue;
        graph_.buffers[number].original.lock()->materialise_in(arena_, memory_.offsets[number]);
        is_written_[number] = true;
    }
}

bool Executable::find_externals(Externals& externals) const {
    externals.resize(0);
    for (const std::size_t number : external_numbers_) {
        const GraphBuffer& buffer = graph_.buffers[number];
        externals.push_back(buffer.original.lock());
        if (!externals.back() || externals.back()->epoch() != buffer.epoch) return false;
    }
    return true;
}

bool Executable::is_confused_by(List<Array> arguments, const Externals& externals) const {
    for (std::size_t at = 0; writes_outside_ && at < arguments.size(); ++at) {
        const Storage* storage = arguments[at].storage().get();
        if (storage == nullptr) continue;
        const bool is_written = is_written_[argument_numbers_[at]];
        for (std::size_t other = 0; is_written && other < arguments.size(); ++other) {
            if (other != at && arguments[other].storage() && may_share_memory(*storage, *arguments[other].storage()))
                return true;
        }
        for (std::size_t other = 0; other < externals.size(); ++other) {
            if ((is_written || is_written_[external_numbers_[other]]) && may_share_memory(*storage, *externals[other]))
                return true;
        }
        if (is_written && arguments[at].layout().may_overlap()) return true;
    }
    return false;
}

Arrays Executable::run(List<Array> arguments, const Externals& externals) {
    std::unique_ptr<Instance> instance;
    bool is_first = false;
    {
        const std::lock_guard lock(mutex_);
        if (!idle_.empty()) {
            instance = std::move(idle_.back());
            idle_.pop_back();
        }
        is_first = !std::exchange(is_arena_taken_, true);
    }
    if (!instance) instance = std::make_unique<Instance>(*this, externals, is_first);

    for (std::size_t at = 0; at < externals.size(); ++at) {
        if (is_written_[external_numbers_[at]]) externals[at]->mark_written();
    }
    // Its work may still be queued, but the next caller's comes after it on the same stream. It is kept after a failure
    // too, since a new one would need a second arena.
    const auto release = [&] {
        const std::lock_guard lock(mutex_);
        idle_.push_back(std::move(instance));
    };
    try {
        Arrays results = instance->run(arguments);
        release();
        return results;
    } catch (...) {
        if (instance) release();
        throw;
    }
}

std::string Executable::describe() const {
    std::string text;
    for (std::size_t at = 0; at < graph_.nodes.size(); ++at) {
        const GraphNode& node = graph_.nodes[at];
        const std::vector<ArrayRef> inputs(node.inputs.begin(), node.inputs.end());
        const std::vector<ArrayRef> outputs(node.outputs.begin(), node.outputs.end());
        text += text_of("  ", describe_call(*node.op, *plans_[at], {inputs, node.attributes, outputs}), "\n");
    }
    return text;
}

}  // namespace tenon::internal
