#include <tenon/ops.hpp>
#include <tenon/optim/loss_scaler.hpp>
#include <tenon/pointwise.hpp>

#include <cmath>
#include <set>

#include "autograd/graph.hpp"
#include "gradients.hpp"

namespace tenon::optim {
namespace {

void unscale(const Tensors& parameters, const Tensor& factor) {
    Tensors others;
    for (const Tensor& parameter : parameters) {
        Tensor& grad = parameter.grad();
        if (grad.defined() && grad.dtype() == DType::f16) {
            grad = grad.to(DType::f32) / factor.to(grad.device());
        } else {
            others.push_back(parameter);
        }
    }
    internal::update_gradients(internal::gradients_of(others), factor.array(),
                               [](Value grad, Value scale) { return grad / scale; });
}

}  // namespace

struct LossScaler::Round {
    /// The scaler as the round found it. Each step works out the next scale from these, and all unscale alike.
    Tensor factor;
    Tensor good_steps;
    Tensor has_overflowed;

    /// The optimizers that have stepped, by their lists of parameters.
    std::set<const Tensors*> stepped = {};

    /// The leaves of scaled losses whose gradients no step has unscaled.
    std::set<std::weak_ptr<internal::TensorData>, std::owner_less<>> scaled = {};
};

LossScaler::LossScaler(const LossScalerOptions& options) : options_(options) {
    if (!(options.init_scale > 0 && options.growth_factor > 1 && options.backoff_factor > 0 &&
          options.backoff_factor < 1) ||
        options.growth_interval < 1) {
        fail("LossScaler: it needs init_scale > 0, growth_factor > 1, 0 < backoff_factor < 1 and growth_interval > 0");
    }
    factor_ = full({}, options.init_scale);
    good_steps_ = zeros({}, {.dtype = DType::i64});
    round_ = std::make_shared<Round>(Round{factor_.clone(), good_steps_.clone(), zeros({}, {.dtype = DType::boolean})});
}

void LossScaler::start_round() const {
    Round& round = *round_;
    // A gradient that is still waiting for its optimizer may be added to, so it has to follow the scale.
    Tensors waiting;
    std::erase_if(round.scaled, [](const auto& leaf) { return leaf.expired(); });
    for (const auto& leaf : round.scaled) {
        const Tensor& grad = static_cast<internal::TensorImpl&>(*leaf.lock()).grad;
        if (!round.stepped.empty() && grad.defined()) waiting.push_back(grad);
    }
    if (!waiting.empty()) {
        internal::update_gradients(waiting, (factor_ / round.factor).array(),
                                   [](Value grad, Value change) { return grad * change; });
    }
    round.factor.copy_(factor_);
    round.good_steps.copy_(good_steps_);
    round.has_overflowed.zero_();
    round.stepped.clear();
}

Tensor LossScaler::scale(const Tensor& loss) const {
    start_round();
    for (auto& leaf : internal::leaves_of(loss)) round_->scaled.insert(std::move(leaf));
    // A copy, so that a graph which is kept does not see the scale change.
    return loss * factor_.clone();
}

void LossScaler::step(Optimizer& optimizer, const std::function<void()>& before_step) {
    const NoGrad no_grad;
    Round& round = *round_;
    const Tensors& parameters = optimizer.parameters();
    if (internal::gradients_of(parameters).empty())
        fail("LossScaler: no parameter has a gradient; call backward() on the scaled loss first");
    if (round.stepped.contains(&parameters)) start_round();
    round.stepped.insert(&parameters);
    for (const Tensor& parameter : parameters) round.scaled.erase(parameter.internal_state());

    unscale(parameters, round.factor);
    const Tensor is_good =
        isfinite(internal::joint_norm(internal::gradients_of(parameters), INFINITY)).to(factor_.device());
    if (before_step) before_step();
    optimizer.step_if(is_good);

    const Tensor& has_overflowed = round.has_overflowed.copy_(round.has_overflowed | ~is_good);
    const Tensor streak = where(has_overflowed, 0, round.good_steps + 1);
    const Tensor grown = round.factor * options_.growth_factor;
    const Tensor is_due = streak >= options_.growth_interval;
    factor_.copy_(where(has_overflowed, round.factor * options_.backoff_factor,
                        where(is_due & isfinite(grown), grown, round.factor)));
    good_steps_.copy_(where(is_due, 0, streak));
}

StateDict LossScaler::state_dict() const {
    return {{"scale", factor_}, {"good_steps", good_steps_}};
}

void LossScaler::load_state_dict(const StateDict& state) {
    named("LossScaler", [&] { copy_state(state, state_dict()); });
    start_round();
}

}  // namespace tenon::optim
