#include "host_state.hpp"

#include <tenon/ops/math.hpp>

namespace tenon::internal {
namespace {

TensorImpl& impl_behind(const std::shared_ptr<TensorData>& data) {
    return static_cast<TensorImpl&>(*data);
}

}  // namespace

thread_local HostWatcher* HostWatcher::active_ = nullptr;

HostState::Match HostState::matches() const {
    for (const Flag& guard : flags_) {
        const auto flag = guard.flag.lock();
        if (!flag) return Match::never_again;
        if (*flag != guard.value) return Match::no;
    }
    for (const Leaf& guard : leaves_) {
        const auto tensor = guard.tensor.lock();
        if (!tensor) return Match::never_again;
        if ((impl_behind(tensor).edge.node != nullptr) != guard.requires_grad) return Match::no;
    }
    for (const Gradient& guard : gradients_) {
        const auto tensor = guard.tensor.lock();
        if (!tensor) return Match::never_again;
        const Tensor& grad = impl_behind(tensor).grad;
        if (grad.defined() != guard.exists) return Match::no;
        if (!guard.layout) continue;
        const Array& array = grad.array();
        if (array.storage() != guard.storage.lock() || array.offset() != guard.offset ||
            array.layout() != *guard.layout)
            return Match::no;
    }
    const auto is_gone = [](const Draws& draws) { return !draws.is_local && draws.generator.expired(); };
    return std::any_of(draws_.begin(), draws_.end(), is_gone) ? Match::never_again : Match::yes;
}

void HostState::run_preludes() const {
    for (const std::function<void()>& prelude : preludes_) prelude();
}

void HostState::take_draws(std::vector<Array>& arguments) const {
    for (const Draws& draws : draws_) {
        const auto generator = draws.generator.lock();
        const Generator::State start =
            generator ? Generator::State{generator->seed, generator->counter.fetch_add(draws.count)} : draws.start;
        arguments.push_back(Array::immediate(static_cast<std::int64_t>(start.seed)));
        arguments.push_back(Array::immediate(static_cast<std::int64_t>(start.counter)));
    }
}

void HostState::apply_effects() const {
    for (const NewGradient& effect : new_gradients_) {
        if (const auto tensor = effect.tensor.lock()) impl_behind(tensor).grad = effect.grad;
    }
}

HostWatcher::HostWatcher(Recorder& recorder) : recorder_(recorder), first_sequence_(Node("").sequence) {
    active_ = this;
}

HostWatcher::~HostWatcher() {
    active_ = nullptr;
    for (const auto& [address, seen] : seen_) {
        const auto tensor = seen.tensor.lock();
        if (!tensor) continue;
        // Only what has changed is written, since other threads may be reading the same parameters.
        TensorImpl& impl = impl_behind(tensor);
        if (seen.edge && impl.edge.node != seen.edge->node) impl.edge = *seen.edge;
        if (seen.gradient && !impl.grad.is_same(*seen.gradient)) impl.grad = *seen.gradient;
    }
}

void HostWatcher::note_flag(const std::shared_ptr<bool>& flag) {
    // The first reading counts, since the function itself may change a flag for a while.
    const auto is_this_one = [&](const HostState::Flag& guard) { return guard.flag.lock() == flag; };
    if (std::ranges::none_of(state_.flags_, is_this_one)) state_.flags_.push_back({flag, *flag});
}

HostWatcher::Seen& HostWatcher::entry_for(const std::shared_ptr<TensorData>& tensor) {
    // The weak pointer keeps the address from being used again.
    return seen_.try_emplace(tensor.get(), Seen{tensor}).first->second;
}

void HostWatcher::note_requires_grad(const Tensor& tensor) {
    const std::shared_ptr<Storage>& storage = tensor.array().storage();
    if (!storage || storage->is_placeholder()) return;
    Seen& seen = entry_for(tensor.internal_state());
    if (seen.edge) return;
    // A view that the function takes of a parameter is its own, and must not be kept alive through its node.
    const Edge& edge = impl_of(tensor).edge;
    if (!edge.node || !owns(*edge.node)) seen.edge = edge;
}

void HostWatcher::note_gradient(const std::shared_ptr<TensorData>& tensor, bool is_read) {
    Seen& seen = entry_for(tensor);
    if (seen.gradient) return;
    seen.gradient = impl_behind(tensor).grad;
    seen.gradient_was_read = is_read;
}

Generator::State HostWatcher::note_draw(const std::shared_ptr<GeneratorState>& generator) {
    std::vector<HostState::Draws>& all = state_.draws_;
    const auto is_this_one = [&](const HostState::Draws& draws) { return draws.generator.lock() == generator; };
    const std::size_t slot = std::find_if(all.begin(), all.end(), is_this_one) - all.begin();
    if (slot == all.size()) all.push_back({generator, {generator->seed, generator->counter}});
    return {slot, all[slot].count++};
}

std::pair<Tensor, Tensor> HostWatcher::key_of(Generator::State draw, Device device) {
    const auto argument = [&] { return Tensor(recorder_.add_argument(Layout::contiguous(DType::i64, {}), device)); };
    while (keys_.size() < state_.draws_.size()) {
        const Tensor seed = argument();
        keys_.emplace_back(seed, argument());
    }
    return {keys_[draw.seed].first, keys_[draw.seed].second + draw.counter};
}

void HostWatcher::finish_gradient(const Seen& seen, const TensorImpl& impl) {
    const Tensor& before = *seen.gradient;
    if (seen.gradient_was_read) {
        HostState::Gradient& guard = state_.gradients_.emplace_back(HostState::Gradient{seen.tensor, before.defined()});
        if (before.defined() && recorder_.uses(*before.array().storage())) {
            guard = {seen.tensor, true, before.array().storage(), before.array().layout_ptr(), before.array().offset()};
        }
    }
    if (!seen.gradient_was_read || !impl.grad.is_same(before)) {
        state_.new_gradients_.push_back({seen.tensor, impl.grad.defined() ? impl.grad.detach() : Tensor()});
    }
}

HostState HostWatcher::finish() {
    keys_.clear();
    for (const auto& [address, seen] : seen_) {
        const auto tensor = seen.tensor.lock();
        if (!tensor) continue;
        const TensorImpl& impl = impl_behind(tensor);
        if (seen.edge && (impl.edge.node != nullptr) != (seen.edge->node != nullptr)) {
            fail("a compiled function cannot change whether a captured ", impl.array.layout(),
                 " requires a gradient; write to it under NoGrad, or detach() what is written");
        }
        if (seen.edge) state_.leaves_.push_back({tensor, seen.edge->node != nullptr});
        if (seen.gradient) finish_gradient(seen, impl);
    }
    std::erase_if(state_.flags_, [](const HostState::Flag& guard) { return guard.flag.expired(); });
    for (HostState::Draws& draws : state_.draws_) draws.is_local = draws.generator.expired();
    return std::move(state_);
}

void drop_gradient(const Tensor& tensor) {
    if (HostWatcher* watcher = HostWatcher::active()) watcher->note_gradient(tensor.internal_state(), false);
    impl_of(tensor).grad = Tensor();
}

}  // namespace tenon::internal
