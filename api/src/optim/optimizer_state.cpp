// An optimizer's state as named tensors: "AdamW.lr" has a rate for each group, and "AdamW.3.exp_avg" is a moment of
// parameter 3.
#include "optimizer_state.hpp"

#include <tenon/ops/create.hpp>

#include "compile/recorder.hpp"

namespace tenon::optim {

void Optimizer::State::list(std::size_t index, const Slot& slot, StateDict& state) const {
    const std::string prefix = text_of(algorithm.name, ".", index, ".");
    for (std::size_t at = 0; at < slot.moments.size(); ++at) state[prefix + algorithm.moments[at]] = slot.moments[at];
    if (slot.step.defined()) state[prefix + "step"] = slot.step;
}

StateDict Optimizer::state_dict() const {
    internal::forbid_while_recording("saving or loading an optimizer's state", "do that between calls");
    const std::string name = state_->algorithm.name;
    std::vector<double> rates;
    std::vector<std::int64_t> sizes;
    for (const State::Group& group : state_->groups) {
        rates.push_back(group.lr.value());
        sizes.push_back(group.size);
    }
    const TensorOptions on_host{.device = Device::cpu()};
    StateDict state{{name + ".lr", tensor(rates, on_host)}, {name + ".group_sizes", tensor(sizes, on_host)}};
    if (const auto value = momentum()) state[name + ".momentum"] = from_host(&*value, DType::f64, {}, on_host);
    for (std::size_t index = 0; index < state_->slots.size(); ++index) {
        // A parameter that has been converted since its last step is saved as the next one would find it.
        State::Slot slot = state_->slots[index];
        if (!slot.moments.empty() || slot.step.defined()) state_->prepare(index, slot);
        state_->list(index, slot, state);
    }
    return state;
}

void Optimizer::load_state_dict(const StateDict& state) {
    const std::string name = state_->algorithm.name;
    named(name, [&] {
        const auto has_any = [&](const std::string& prefix) {
            const auto first = state.lower_bound(prefix);
            return first != state.end() && first->first.starts_with(prefix);
        };
        if (!state.empty() && !has_any(name + ".")) {
            const std::string& other = state.begin()->first;
            fail("the state is that of ", other.substr(0, other.find('.')), ", not of ", name);
        }

        // The settings are read into tensors of their own and checked, before the rest is loaded in place.
        StateDict targets = state_dict();
        std::erase_if(targets, [&](const auto& entry) { return entry.first.rfind('.') != name.size(); });
        const Shape sizes = targets.at(name + ".group_sizes").to_vector<std::int64_t>();
        StateDict settings = state;
        std::erase_if(settings, [&](const auto& entry) { return entry.first.rfind('.') != name.size(); });
        copy_state(settings, targets);
        const Shape stored_sizes = targets.at(name + ".group_sizes").to_vector<std::int64_t>();
        if (stored_sizes != sizes) fail("the state is for groups of ", stored_sizes, " parameters, not of ", sizes);
        const std::vector<double> rates = targets.at(name + ".lr").to_vector<double>();
        for (const double rate : rates) state_->require_learning_rate(rate);
        if (momentum()) state_->require_momentum(targets.at(name + ".momentum").item());

        std::vector<State::Slot> slots = state_->slots;
        StateDict unstepped;
        for (std::size_t index = 0; index < slots.size(); ++index) {
            const bool is_stored = has_any(text_of(name, ".", index, "."));
            if (is_stored) state_->prepare(index, slots[index]);
            state_->list(index, slots[index], is_stored ? targets : unstepped);
        }
        copy_state(state, targets);

        state_->slots = std::move(slots);
        for (const auto& [key, stale] : unstepped) stale.zero_();  // not dropped, since a compiled step may use it
        for (std::size_t group = 0; group < rates.size(); ++group) set_learning_rate(rates[group], group);
        if (momentum()) set_momentum(targets.at(name + ".momentum").item());
    });
}

}  // namespace tenon::optim
