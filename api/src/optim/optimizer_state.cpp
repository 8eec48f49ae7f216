// An optimizer's state as named tensors: "AdamW.lr" has a rate for each group, "AdamW.eps" is an option that they
// share, and "AdamW.3.exp_avg" is a moment of parameter 3.
#include "optimizer_state.hpp"

#include <tenon/ops/create.hpp>

#include "require_range.hpp"

namespace tenon::optim {

void Optimizer::State::list(std::size_t index, const Slot& slot, StateDict& state) const {
    const std::string prefix = text_of(algorithm.name, ".", index, ".");
    for (std::size_t at = 0; at < slot.moments.size(); ++at) state[prefix + algorithm.moments[at]] = slot.moments[at];
    if (slot.step.defined()) state[prefix + "step"] = slot.step;
}

StateDict Optimizer::State::settings() const {
    std::vector<double> rates, weight_decays;
    std::vector<std::int64_t> sizes;
    for (const Group& group : groups) {
        rates.push_back(group.lr.value());
        weight_decays.push_back(group.weight_decay.value());
        sizes.push_back(group.size);
    }
    const std::string prefix = text_of(algorithm.name, ".");
    const TensorOptions on_host{.device = Device::cpu()};
    StateDict state{{prefix + "lr", tensor(rates, on_host)},
                    {prefix + "weight_decay", tensor(weight_decays, on_host)},
                    {prefix + "group_sizes", tensor(sizes, on_host)}};
    std::map<std::string, double> shared = algorithm.options;
    if (algorithm.momentum) shared["momentum"] = momentum.value();
    for (const auto& [name, value] : shared) state[prefix + name] = from_host(&value, DType::f64, {}, on_host);
    return state;
}

StateDict Optimizer::State::read_settings(const StateDict& stored) {
    const std::string prefix = text_of(algorithm.name, ".");
    StateDict given = stored;
    std::erase_if(given, [&](const auto& entry) { return entry.first.rfind('.') + 1 != prefix.size(); });
    if (algorithm.configure != nullptr)
        algorithm.momentum = given.contains(prefix + "momentum") ? std::optional(0.0) : std::nullopt;

    // They are read into tensors of their own. Release 1.0 stored no options but the rates and the momentum.
    StateDict read = settings();
    if (!given.contains(prefix + "weight_decay")) {
        given[prefix + "weight_decay"] = read.at(prefix + "weight_decay");
        for (const auto& [name, value] : algorithm.options) given.emplace(prefix + name, read.at(prefix + name));
    }
    const Shape sizes = read.at(prefix + "group_sizes").to_vector<std::int64_t>();
    copy_state(given, read);
    const Shape stored_sizes = read.at(prefix + "group_sizes").to_vector<std::int64_t>();
    if (stored_sizes != sizes) fail("the state is for groups of ", stored_sizes, " parameters, not of ", sizes);

    for (auto& [name, value] : algorithm.options) value = read.at(prefix + name).item();
    if (algorithm.configure != nullptr) algorithm.configure(algorithm);
    for (const double rate : read.at(prefix + "lr").to_vector<double>()) require_learning_rate(rate);
    for (const double decay : read.at(prefix + "weight_decay").to_vector<double>())
        internal::require_range(algorithm.name, "weight_decay", decay);
    if (algorithm.momentum) require_momentum(read.at(prefix + "momentum").item());
    return read;
}

StateDict Optimizer::state_dict() const {
    StateDict state = state_->settings();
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

        // All is checked on a copy, which shares the tensors that are then loaded in place.
        State loaded = *state_;
        const StateDict settings = loaded.read_settings(state);
        const std::vector<double> rates = settings.at(name + ".lr").to_vector<double>();
        const std::vector<double> weight_decays = settings.at(name + ".weight_decay").to_vector<double>();
        loaded.decays = std::ranges::any_of(weight_decays, [](double each) { return each != 0; });
        const Algorithm &before = state_->algorithm, &after = loaded.algorithm;
        const bool has_other_rule =
            loaded.decays != state_->decays || after.options != before.options || after.moments != before.moments;
        if (has_other_rule) loaded.programs = {};

        StateDict stored = state, targets, unstepped;
        std::erase_if(stored, [&](const auto& entry) { return settings.contains(entry.first); });
        for (std::size_t index = 0; index < loaded.slots.size(); ++index) {
            State::Slot& slot = loaded.slots[index];
            if (has_other_rule) slot = {slot.group};
            const bool is_stored = has_any(text_of(name, ".", index, "."));
            if (is_stored) loaded.prepare(index, slot);
            loaded.list(index, slot, is_stored ? targets : unstepped);
        }
        copy_state(stored, targets);

        *state_ = std::move(loaded);
        for (const auto& [key, stale] : unstepped) stale.zero_();  // not dropped, since a compiled step may use it
        for (std::size_t group = 0; group < rates.size(); ++group) {
            // Without the tensor that held its rate, a compiled step is recorded again.
            if (has_other_rule) state_->groups[group].lr = internal::DeviceNumber();
            state_->groups[group].lr.set(rates[group]);
            state_->groups[group].weight_decay.set(weight_decays[group]);
        }
        if (momentum()) set_momentum(settings.at(name + ".momentum").item());
    });
}

}  // namespace tenon::optim
