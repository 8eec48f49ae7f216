#include <tenon/autograd.hpp>
#include <tenon/ops/create.hpp>

#include <unordered_map>

#include "compile/tracer.hpp"
#include "optimizer_state.hpp"
#include "require_range.hpp"
#include "tensor/map_batch.hpp"

namespace tenon::internal {

void DeviceNumber::set(double value) {
    if (std::exchange(value_, value) == value) return;
    for (const Tensor& copy : copies_) copy.fill_(value);
}

Tensor DeviceNumber::on(Device device) {
    for (const Tensor& copy : copies_) {
        if (copy.device() == device) return copy;
    }
    const Recorder::Pause for_real;
    return copies_.emplace_back(full({}, value_, {.dtype = DType::f64, .device = device}));
}

}  // namespace tenon::internal

namespace tenon::optim {
namespace {

/// The places of an update's arguments. The parameter and its moments come last, in the order of the results.
namespace argument {
enum : std::size_t {
    lr,
    weight_decay,
    momentum,
    one_minus_momentum,
    step,
    condition,
    grad,
    direction,
    parameter,
    moments
};
}

void require_gradient_fits(std::size_t index, const Tensor& parameter, const Tensor& grad) {
    if (grad.shape() == parameter.shape() && grad.device() == parameter.device()) return;
    fail("parameter ", index, " is ", parameter.shape(), " on ", parameter.device(), ", but its gradient is ",
         grad.shape(), " on ", grad.device());
}

/// The copy of `tensor` on `device`, which is added to `copies` if it is new.
ArrayRef copy_on(Device device, const Tensor& tensor, Tensors& copies) {
    if (!tensor.defined() || tensor.device() == device) return tensor;
    for (const Tensor& copy : copies) {
        if (copy.device() == device) return copy;
    }
    return copies.emplace_back(tensor.to(device));
}

}  // namespace

ParameterGroups decay_weights_only(const nn::Module& model) {
    return {ParameterGroup{.parameters = model.weights()}, {.parameters = model.biases(), .weight_decay = 0}};
}

Optimizer::Optimizer(const ParameterGroups& parameters, Algorithm algorithm) : state_(std::make_unique<State>()) {
    State& state = *state_;
    state.algorithm = std::move(algorithm);
    if (state.algorithm.configure != nullptr) state.algorithm.configure(state.algorithm);
    const char* name = state.algorithm.name;
    std::unordered_map<const void*, std::size_t> group_of;
    std::size_t position = 0;
    for (const ParameterGroup& given : parameters.groups) {
        const std::size_t number = state.groups.size();
        State::Group& group = state.groups.emplace_back();
        set_learning_rate(given.lr.value_or(state.algorithm.lr), number);
        group.weight_decay.set(given.weight_decay.value_or(state.algorithm.weight_decay));
        internal::require_range(name, "weight_decay", group.weight_decay.value());
        state.decays |= group.weight_decay.value() != 0;
        for (const Tensor& parameter : given.parameters) {
            if (!parameter.defined() || !parameter.is_leaf() || !is_floating(parameter.dtype())) {
                fail(name, ": parameter ", position, " is not a floating leaf tensor");
            }
            const auto [known, is_new] = group_of.emplace(parameter.internal_state().get(), number);
            if (known->second != number) {
                fail(name, ": a parameter of shape ", parameter.shape(), " is in groups ", known->second, " and ",
                     number);
            }
            ++position;
            if (!is_new) continue;
            state.parameters.push_back(parameter);
            state.slots.push_back({number});
            ++group.size;
        }
    }
    if (position == 0) fail(name, ": there are no parameters; does the model list them in TENON_MEMBERS?");
    if (state.algorithm.momentum) set_momentum(*state.algorithm.momentum);
}

Optimizer::Optimizer(Optimizer&&) noexcept = default;
Optimizer& Optimizer::operator=(Optimizer&&) noexcept = default;
Optimizer::~Optimizer() = default;

const Tensors& Optimizer::parameters() const {
    return state_->parameters;
}

std::size_t Optimizer::group_count() const {
    return state_->groups.size();
}

double Optimizer::learning_rate(std::size_t group) const {
    if (group >= group_count()) fail(state_->algorithm.name, ": there is no group ", group, " among ", group_count());
    return state_->groups[group].lr.value();
}

void Optimizer::set_learning_rate(double learning_rate, std::optional<std::size_t> group) {
    internal::forbid_while_tracing("setting a learning rate");
    state_->require_learning_rate(learning_rate);
    if (group) this->learning_rate(*group);  // which checks it
    for (std::size_t at = 0; at < group_count(); ++at) {
        if (at == group.value_or(at)) state_->groups[at].lr.set(learning_rate);
    }
}

std::optional<double> Optimizer::momentum() const {
    return state_->algorithm.momentum ? std::optional(state_->momentum.value()) : std::nullopt;
}

void Optimizer::set_momentum(double momentum) {
    internal::forbid_while_tracing("setting a momentum");
    state_->require_momentum(momentum);
    state_->momentum.set(momentum);
    state_->one_minus_momentum.set(1 - momentum);
}

Tensor Optimizer::direction(const Tensor& /*grad*/, const Tensors& /*moments*/, const Tensor& /*momentum*/) const {
    return {};
}

double Optimizer::option(const std::string& name) const {
    const auto found = state_->algorithm.options.find(name);
    if (found == state_->algorithm.options.end()) fail(state_->algorithm.name, ": it has no option ", name);
    return found->second;
}

std::vector<double> Optimizer::initial_rates(const std::vector<double>& replacements) {
    std::vector<double> rates;
    for (State::Group& group : state_->groups) {
        if (!replacements.empty()) group.initial_lr = replacements[rates.size()];
        if (!group.initial_lr) group.initial_lr = group.lr.value();
        rates.push_back(*group.initial_lr);
    }
    return rates;
}

void Optimizer::zero_grad() const {
    for (const Tensor& parameter : parameters()) parameter.grad() = Tensor();
}

void Optimizer::step_if(const Tensor& condition) {
    State& state = *state_;
    const NoGrad no_grad;
    named(state.algorithm.name, [&] {
        if (condition.defined() && (condition.dtype() != DType::boolean || condition.dim() != 0)) {
            fail("the condition must be a 0-d bool, but is ", condition.array().layout());
        }
        Tensors conditions;
        Tensors directions;
        internal::MapBatch counts;
        internal::MapBatch updates;
        for (std::size_t index = 0; index < state.parameters.size(); ++index) {
            const Tensor& parameter = state.parameters[index];
            const Tensor& grad = parameter.grad();
            if (!grad.defined() || parameter.numel() == 0) continue;
            require_gradient_fits(index, parameter, grad);
            State::Slot& slot = state.slots[index];
            state.prepare(index, slot);
            State::Group& group = state.groups[slot.group];
            const Device device = parameter.device();
            const ArrayRef is_wanted = copy_on(device, condition, conditions);

            if (slot.step.defined() && is_wanted) {
                counts.add(DType::i64, {slot.step, is_wanted}, [](Value n, Value go) { return n + go; }, {slot.step});
            } else if (slot.step.defined()) {
                counts.add(DType::i64, {slot.step}, [](Value n) { return n + 1; }, {slot.step});
            }
            const Tensor& way = directions.emplace_back(direction(grad, slot.moments, state.momentum.on(device)));
            SmallVector<ArrayRef, 12> arguments{group.lr.on(device), group.weight_decay.on(device),
                                                state.momentum.on(device), state.one_minus_momentum.on(device)};
            arguments.append(std::initializer_list<ArrayRef>{slot.step, is_wanted, grad, way, parameter});
            arguments.append(slot.moments);
            updates.add(state.program(*this, parameter.dtype(), condition.defined()), arguments,
                        List<ArrayRef>(arguments).part(argument::parameter, 1 + slot.moments.size()));
        }
        counts.run();
        updates.run();
    });
}

const expression::Program& Optimizer::State::program(const Optimizer& optimizer, DType dtype, bool is_conditional) {
    std::optional<expression::Program>& known = programs[2 * static_cast<int>(dtype) + (is_conditional ? 1 : 0)];
    if (known) return *known;
    const std::size_t moment_count = algorithm.moments.size();
    const auto rule = [&](List<Value> given) {
        Values results = optimizer.update({
            .parameter = given[argument::parameter],
            .grad = given[argument::grad],
            .moments = given.part(argument::moments, moment_count),
            .lr = given[argument::lr],
            .weight_decay = decays ? std::optional(given[argument::weight_decay]) : std::nullopt,
            .momentum = given[argument::momentum],
            .one_minus_momentum = given[argument::one_minus_momentum],
            .step = given[argument::step],
            .direction = given[argument::direction],
        });
        if (results.size() != 1 + moment_count) {
            fail("its update gives ", results.size(), " values for a parameter and ", moment_count, " moments");
        }
        for (std::size_t at = 0; is_conditional && at < results.size(); ++at) {
            results[at] = where(given[argument::condition], results[at], given[argument::parameter + at]);
        }
        return results;
    };
    return known.emplace(expression::trace(rule, argument::moments + moment_count, dtype));
}

void Optimizer::State::prepare(std::size_t index, Slot& slot) const {
    const internal::Recorder::Pause for_real;  // so that the first step has the same graph as later ones
    const Tensor& parameter = parameters[index];
    // The moments of 16-bit parameters are kept in f32, where a squared gradient does not underflow.
    const DType dtype = compute_type(parameter.dtype());
    while (slot.moments.size() < algorithm.moments.size()) {
        slot.moments.push_back(zeros_like(parameter, {.dtype = dtype}));
    }
    for (Tensor& moment : slot.moments) {
        if (moment.shape() != parameter.shape()) {
            fail("parameter ", index, " has changed its shape from ", moment.shape(), " to ", parameter.shape());
        }
        moment = moment.to(parameter.device()).to(dtype);
    }
    if (algorithm.counts_steps) {
        slot.step = slot.step.defined() ? slot.step.to(parameter.device())
                                        : zeros({}, {.dtype = DType::i64, .device = parameter.device()});
    }
}

void Optimizer::State::require_learning_rate(double learning_rate) const {
    internal::require_range(algorithm.name, "the learning rate", learning_rate);
}

void Optimizer::State::require_momentum(double value) const {
    if (!algorithm.momentum) fail(algorithm.name, ": it was made without a momentum, so none can be set");
    const bool is_beta = algorithm.momentum_limit == 1;
    internal::require_range(algorithm.name, is_beta ? "each of betas" : "momentum", value, algorithm.momentum_limit);
}

}  // namespace tenon::optim
