#include "call_recorder.hpp"

#include <tenon/core/settings.hpp>

#include "bad_indices.hpp"

namespace tenon::internal {
namespace {

using Access = Storage::Access;

constexpr std::size_t most_nodes = 1 << 16;

/// Those of a call that `plan()` shows.
constexpr std::size_t most_pieces = 256;

/// Recorders are never destroyed, so other threads may look at any, and a call finds its lists with room in them.
struct Recorders {
    std::mutex mutex;
    std::vector<CallRecorder*> all;
    std::vector<CallRecorder*> idle;
    std::atomic<int> in_use = 0;
};

Recorders& recorders() {
    static auto* const instance = new Recorders;
    return *instance;
}

/// The recording whose work this thread is running, and whose lock it holds.
thread_local const CallRecorder* running = nullptr;

/// Calls `visit(storage, access)` for each operand that has a storage.
template <class Visit>
void for_each_storage(const Signature& signature, Visit&& visit) {
    for (const ArrayRef input : signature.inputs) {
        if (input && input->storage()) visit(*input->storage(), Access::read);
    }
    for (const ArrayRef destination : signature.destinations) {
        if (destination) visit(*destination->storage(), Access::write);
    }
}

/// Whether the program could change an input, or look at a destination, through a pointer.
bool is_exposed(const Signature& signature) {
    bool found = false;
    for_each_storage(signature, [&](const Storage& storage, Access access) {
        found |= storage.is_exposed_to(access == Access::read ? Access::write : Access::read);
    });
    return found;
}

}  // namespace

CallRecorder& CallRecorder::begin(GraphCache& cache) {
    Recorders& known = recorders();
    CallRecorder* recorder = nullptr;
    {
        const std::lock_guard lock(known.mutex);
        if (known.idle.empty()) {
            run_claimants = run_all_claimants;
            known.idle.push_back(known.all.emplace_back(new CallRecorder));
        }
        recorder = known.idle.back();
        known.idle.pop_back();
        ++known.in_use;
    }
    recorder->cache_ = &cache;
    recorder->observer_ = ObserverScope::current();
    recorder->first_storage_ = Storage::next_number();
    recorder->arguments_.clear();
    recorder->trains_ = false;
    set_active(recorder);
    return *recorder;
}

void CallRecorder::end() {
    set_active(nullptr);
    untimed_.reset();
    std::exception_ptr failure;
    {
        const std::lock_guard lock(mutex_);
        try {
            finish_graph(nullptr);
        } catch (...) {
            failure = std::current_exception();
        }
        cache_->note_call(pieces_);
        pieces_.clear();
    }
    Recorders& known = recorders();
    const std::lock_guard lock(known.mutex);
    known.idle.push_back(this);
    --known.in_use;
    if (failure) std::rethrow_exception(failure);
}

void CallRecorder::run_all_claimants(const Storage& storage, Access access) {
    Lock listing(recorders().mutex);
    const std::vector<CallRecorder*> all = recorders().all;
    listing.unlock();
    for (CallRecorder* recorder : all) {
        if (recorder == running || recorder == active()) continue;
        const std::lock_guard lock(recorder->mutex_);
        if (recorder->held_.is_waiting() && recorder->held_.stands_in_the_way(storage, access))
            recorder->finish_graph("work outside the recording needs one of its tensors");
    }
}

void CallRecorder::before_host_access(const Storage& storage, Access access) {
    const std::lock_guard lock(mutex_);
    if (held_.stands_in_the_way(storage, access))
        finish_graph(access == Access::read ? "a value is read" : "the host uses a tensor's memory");
}

void CallRecorder::before_waiting() {
    const std::lock_guard lock(mutex_);
    finish_graph("the host waits for the device");
}

Arrays CallRecorder::add_op(const Op& op, const Signature& signature) {
    const Dispatch how = Dispatch::on(backend_for(signature));
    if (ObserverScope::current() != observer_) before_waiting();
    if (ObserverScope::current() != observer_ || is_exposed(signature) || has_known_bad_index(op, signature))
        return run_at_once(op, signature);
    return op.is_collective ? add_collective(op, signature, how) : add_node(op, signature, how);
}

Arrays CallRecorder::run_at_once(const Op& op, const Signature& signature) {
    for_each_storage(signature, [&](const Storage& storage, Access access) { before_host_access(storage, access); });
    if (op.is_collective) before_waiting();
    const Pause pause;
    return dispatch(op, signature);
}

/// With all its outputs given, the byte that orders collectives is a destination like any other.
Arrays CallRecorder::add_collective(const Op& op, const Signature& signature, const Dispatch& how) {
    const Layouts layouts = output_layouts(op, signature, how, find_overlaps(op, signature).aliases);
    Arrays outputs = outputs_for(op, signature, layouts, how.backend->device());
    SmallVector<ArrayRef, 4> destinations;
    destinations.append(outputs);
    add_node(op, {signature.inputs, signature.attributes, destinations}, how);
    outputs.pop_back();
    return outputs;
}

void CallRecorder::wait_for_other_threads(const Signature& signature, Lock& lock) const {
    if (recorders().in_use == 1) return;
    for_each_storage(signature, [&](const Storage& storage, Access access) {
        if (!held_.is_claimed_by_others(storage, access)) return;
        lock.unlock();
        run_all_claimants(storage, access);
        storage.require_current();
        lock.lock();
    });
}

Arrays CallRecorder::add_node(const Op& op, const Signature& signature, const Dispatch& how) {
    const Device device = how.backend->device();
    Lock lock(mutex_);
    wait_for_other_threads(signature, lock);
    if (node_count_ > 0 && device.is_cpu() && !dispatch_.backend->device().is_cpu()) {
        lock.unlock();
        return run_at_once(op, signature);
    }
    if (node_count_ == 0 || how != dispatch_) finish_graph("the device, the backend or a setting changes");
    if (node_count_ == most_nodes || held_.holds_too_much()) finish_graph("too much is waiting");
    dispatch_ = how;

    Numbers numbers;
    for (const List<ArrayRef>& operands : {signature.inputs, signature.destinations}) {
        for (const ArrayRef operand : operands)
            numbers.push_back(operand && operand->storage() ? held_.hold(operand->storage()) : 0);
    }
    const bool is_followed = follow(op, signature, numbers);
    const bool may_overlap =
        !signature.destinations.empty() && !(is_followed && followed_->recorded.has_offsets(node_count_, signature));
    const Overlaps overlaps = may_overlap ? find_overlaps(op, signature) : Overlaps();
    if (!overlaps.unsafe_inputs.empty()) {
        lock.unlock();
        return apply_to_copies(op, signature, overlaps);
    }

    // An observer would give results memory of other sizes than a replay does.
    const bool will_be_replayed = is_followed ? cache_->is_due(*followed_) : cache_->compiles_at_once(how);
    if (held_.is_waiting() && !will_be_replayed && observer_ == nullptr) catch_up();

    Arrays outputs;
    if (held_.is_waiting()) {
        Layouts layouts;
        if (!is_followed) layouts = output_layouts(op, signature, how, overlaps.aliases);
        for (const Array& each :
             is_followed ? List<Array>(followed_->recorded.graph.nodes[node_count_].outputs) : List<Array>())
            layouts.push_back(each.layout_ptr());
        outputs = outputs_for(op, signature, layouts, device);
    } else if (is_followed && is_alone_ && followed_->ends_calls && !op.is_collective) {
        stand_aside();
        lock.unlock();
        return dispatch(op, signature);
    } else {
        lock.unlock();
        {
            const Pause pause;
            const UntimedScope untimed;
            outputs = dispatch(op, signature);
        }
        if (op.is_collective) outputs.push_back(*signature.destinations[outputs.size()]);
        lock.lock();
    }
    append(op, signature, numbers, outputs, is_followed);
    return outputs;
}

/// Comparing the remaining ops could only confirm a count. If they differ, that shows once the graph is due.
void CallRecorder::stand_aside() {
    cache_->note_likely_run(*followed_);
    if (pieces_.size() < most_pieces) pieces_.push_back({followed_, nullptr});
    forget_graph();
    set_active(nullptr);
    untimed_.emplace();
}

bool CallRecorder::follow(const Op& op, const Signature& signature, const Numbers& numbers) {
    if (node_count_ > 0 && !followed_) return false;
    const auto goes_on = [&](const RecordedGraph& known) {
        return known.has_node(node_count_, op, signature, numbers, held_.size());
    };
    if (node_count_ > 0 && goes_on(followed_->recorded)) return true;
    const auto fits = [&](const RecordedGraph& known) {
        return known.dispatch == dispatch_ && goes_on(known) &&
               (node_count_ == 0 || known.starts_like(followed_->recorded, node_count_));
    };
    GraphCache::Found other = cache_->find(std::cref(fits));
    if (!other.entry) return false;
    followed_ = std::move(other.entry);
    is_alone_ = other.is_alone;
    return true;
}

void CallRecorder::stop_following() {
    if (followed_) own_ = followed_->recorded.start(node_count_, words_);
    followed_ = nullptr;
    own_.dispatch = dispatch_;
}

void CallRecorder::append(const Op& op, const Signature& signature, const Numbers& numbers, const Arrays& outputs,
                          bool is_followed) {
    if (!is_followed) {
        stop_following();
        own_.graph.nodes.push_back({&op, signature.attributes});
        own_.destinations.emplace_back();
    }
    const auto add = [&](std::vector<Array> GraphNode::* list, ArrayRef operand, std::size_t number) {
        words_.push_back(word_of(operand));
        if (is_followed) return;
        (own_.graph.nodes.back().*list)
            .push_back(!operand ? Array()
                       : !operand->storage()
                           ? *operand
                           : Array(held_.stand_in(own_.graph, number), operand->layout_ptr(), operand->offset()));
    };
    const std::size_t input_count = signature.inputs.size();
    for (std::size_t at = 0; at < input_count; ++at) add(&GraphNode::inputs, signature.inputs[at], numbers[at]);
    for (std::size_t at = 0; at < outputs.size(); ++at) {
        const bool is_given = at < signature.destinations.size() && signature.destinations[at];
        const std::size_t number = is_given                ? numbers[input_count + at]
                                   : outputs[at].defined() ? held_.hold(outputs[at].storage(), true)
                                                           : 0;
        if (is_given) held_.note_write(number);
        if (!is_followed) own_.destinations.back().push_back(is_given);
        add(&GraphNode::outputs, outputs[at], number);
    }
    ++node_count_;
}

Graph CallRecorder::current_graph() const {
    Graph graph = followed_ ? followed_->recorded.start(node_count_, words_).graph : own_.graph;
    held_.set_kinds(graph);
    return graph;
}

template <class Body>
void CallRecorder::run_recorded(Body&& body) {
    const Pause pause;
    const DispatchScope as_recorded(dispatch_);
    const CallRecorder* outer = std::exchange(running, this);
    try {
        body();
    } catch (...) {
        running = outer;
        held_.mark_outputs_lost();
        forget_graph();
        throw;
    }
    running = outer;
}

void CallRecorder::run_op_by_op(const Bindings& bindings) const {
    const UntimedScope untimed;
    interpret(current_graph(), bindings);
}

void CallRecorder::catch_up() {
    const Bindings& bindings = held_.bind();
    if (node_count_ > 0) run_recorded([&] { run_op_by_op(bindings); });
    held_.stop_waiting();
}

void CallRecorder::finish_graph(const char* reason) {
    Bindings& bindings = held_.bind();
    if (node_count_ == 0) return forget_graph();
    GraphCache::EntryPtr entry = entry_for_graph();
    entry->ends_calls = reason == nullptr;
    if (held_.is_waiting()) {
        run_recorded([&] {
            const auto constants = [&] { return find_constants(entry->recorded.graph, bindings); };
            const std::shared_ptr<Executable> executable =
                cache_->prepare(*entry, words_, bindings, std::cref(constants));
            executable ? executable->run(bindings) : run_op_by_op(bindings);
        });
    } else {
        cache_->note_eager_run(*entry, words_);
    }
    if (pieces_.size() < most_pieces) pieces_.push_back({std::move(entry), reason});
    forget_graph();
}

GraphCache::EntryPtr CallRecorder::entry_for_graph() {
    const auto ends_here = [&](const RecordedGraph& known) {
        return known.graph.nodes.size() == node_count_ && held_.have_kinds_of(known.graph);
    };
    if (followed_ && ends_here(followed_->recorded)) return followed_;
    if (followed_) {
        const auto fits = [&](const RecordedGraph& known) {
            return known.dispatch == dispatch_ && ends_here(known) &&
                   known.starts_like(followed_->recorded, node_count_);
        };
        if (GraphCache::EntryPtr other = cache_->find(std::cref(fits)).entry) return followed_ = other;
    }
    stop_following();
    held_.set_kinds(own_.graph);
    return followed_ = cache_->add(std::exchange(own_, {}));
}

/// A step of training changes its weights all the time, and needs its memory for activations. Which tensors
/// rest is learnt from earlier calls, on which a deterministic result must not depend.
ConstantInputs CallRecorder::find_constants(const Graph& graph, const Bindings& bindings) const {
    ConstantInputs constants(graph.buffers.size());
    for (std::size_t number = 0; number < constants.size() && !trains_ && !deterministic(); ++number) {
        if (graph.buffers[number].kind != GraphBuffer::Kind::input) continue;
        const std::uint64_t storage = bindings[number].storage->number();
        constants[number] = storage < first_storage_ && std::ranges::find(arguments_, storage) == arguments_.end();
    }
    return constants;
}

void CallRecorder::forget_graph() {
    held_.clear();
    words_.clear();
    node_count_ = 0;
    followed_ = nullptr;
    if (!own_.graph.nodes.empty() || !own_.graph.buffers.empty()) own_ = {};
}

}  // namespace tenon::internal
