// Each update rule is one elementwise program, with the options that no schedule changes as its constants.
#include <tenon/optim/algorithms.hpp>

#include "require_range.hpp"

namespace tenon::optim {
namespace {

using internal::require_range;

std::optional<double> unless_zero(double momentum) {
    return momentum != 0 ? std::optional(momentum) : std::nullopt;
}

/// The names whose condition holds.
std::vector<std::string> names_of(std::initializer_list<std::pair<const char*, bool>> moments) {
    std::vector<std::string> names;
    for (const auto& [name, is_kept] : moments) {
        if (is_kept) names.emplace_back(name);
    }
    return names;
}

Value descent(Value grad, bool maximize) {
    return maximize ? -grad : grad;
}

Value with_decay(Value grad, std::optional<Value> weight_decay, Value parameter) {
    return weight_decay ? grad + *weight_decay * parameter : grad;
}

}  // namespace

SGD::SGD(const ParameterGroups& parameters, const SGDOptions& options)
    : Optimizer(parameters, {.name = "SGD",
                             .lr = options.lr,
                             .weight_decay = options.weight_decay,
                             .momentum = unless_zero(options.momentum),
                             .options = {{"dampening", options.dampening},
                                         {"nesterov", options.nesterov},
                                         {"maximize", options.maximize}},
                             .configure = configure}) {}

void SGD::configure(Algorithm& algorithm) {
    const bool has_momentum = algorithm.momentum.has_value();
    const double dampening = algorithm.options.at("dampening");
    require_range("SGD", "dampening", dampening);
    if (algorithm.options.at("nesterov") != 0 && (!has_momentum || dampening != 0)) {
        fail("SGD: nesterov needs a momentum, and no dampening");
    }
    algorithm.moments = names_of({{"momentum_buffer", has_momentum}});
    algorithm.counts_steps = has_momentum && dampening != 0;
}

Values SGD::update(const Element& element) const {
    const Value grad =
        with_decay(descent(element.grad, option("maximize") != 0), element.weight_decay, element.parameter);
    if (element.moments.empty()) return {element.parameter - element.lr * grad};
    const double dampening = option("dampening");
    const Value push = dampening != 0 ? where(element.step > 1, (1 - dampening) * grad, grad) : grad;
    const Value velocity = element.momentum * element.moments[0] + push;
    const Value direction = option("nesterov") != 0 ? grad + element.momentum * velocity : velocity;
    return {element.parameter - element.lr * direction, velocity};
}

Adam::Adam(const ParameterGroups& parameters, const AdamOptions& options) : Adam(parameters, options, false) {}

Adam::Adam(const ParameterGroups& parameters, const AdamOptions& options, bool decouples_decay)
    : Optimizer(parameters, {.name = decouples_decay ? "AdamW" : "Adam",
                             .lr = options.lr,
                             .weight_decay = options.weight_decay,
                             .momentum = options.betas[0],
                             .counts_steps = true,
                             .momentum_limit = 1,
                             .options = {{"beta2", options.betas[1]},
                                         {"eps", options.eps},
                                         {"amsgrad", options.amsgrad},
                                         {"maximize", options.maximize}},
                             .configure = configure}),
      decouples_decay_(decouples_decay) {}

void Adam::configure(Algorithm& algorithm) {
    if (!algorithm.momentum) fail(algorithm.name, ": the first of betas is missing");
    require_range(algorithm.name, "each of betas", algorithm.options.at("beta2"), 1);
    require_range(algorithm.name, "eps", algorithm.options.at("eps"));
    algorithm.moments =
        names_of({{"exp_avg", true}, {"exp_avg_sq", true}, {"max_exp_avg_sq", algorithm.options.at("amsgrad") != 0}});
}

Values Adam::update(const Element& element) const {
    Value parameter = element.parameter;
    Value grad = descent(element.grad, option("maximize") != 0);
    if (!decouples_decay_) grad = with_decay(grad, element.weight_decay, parameter);
    if (decouples_decay_ && element.weight_decay) parameter = parameter * (1 - element.lr * *element.weight_decay);

    const double beta2 = option("beta2");
    const Value average = element.momentum * element.moments[0] + element.one_minus_momentum * grad;
    const Value square = beta2 * element.moments[1] + (1 - beta2) * grad * grad;
    const Value largest = option("amsgrad") != 0 ? maximum(element.moments[2], square) : square;
    // 1 - beta^step, which as written would lose most of its digits in f32.
    const auto correction = [&](Value log_beta) { return -expm1(element.step * log_beta); };
    const Value spread = sqrt(largest) * rsqrt(correction(std::log(beta2))) + option("eps");
    const Value rate = element.lr / correction(log1p(-element.one_minus_momentum));

    Values results{parameter - rate * average / spread, average, square};
    if (option("amsgrad") != 0) results.push_back(largest);
    return results;
}

AdamW::AdamW(const ParameterGroups& parameters, const AdamWOptions& options)
    : Adam(parameters,
           {options.lr, options.betas, options.eps, options.weight_decay, options.amsgrad, options.maximize}, true) {}

RMSprop::RMSprop(const ParameterGroups& parameters, const RMSpropOptions& options)
    : Optimizer(parameters, {.name = "RMSprop",
                             .lr = options.lr,
                             .weight_decay = options.weight_decay,
                             .momentum = unless_zero(options.momentum),
                             .options = {{"alpha", options.alpha},
                                         {"eps", options.eps},
                                         {"centered", options.centered},
                                         {"maximize", options.maximize}},
                             .configure = configure}) {}

void RMSprop::configure(Algorithm& algorithm) {
    const double alpha = algorithm.options.at("alpha");
    if (!(alpha >= 0 && alpha <= 1)) fail("RMSprop: alpha must be in [0, 1], but is ", alpha);
    require_range("RMSprop", "eps", algorithm.options.at("eps"));
    algorithm.moments = names_of({{"square_avg", true},
                                  {"grad_avg", algorithm.options.at("centered") != 0},
                                  {"momentum_buffer", algorithm.momentum.has_value()}});
}

Values RMSprop::update(const Element& element) const {
    const double alpha = option("alpha");
    const Value grad =
        with_decay(descent(element.grad, option("maximize") != 0), element.weight_decay, element.parameter);
    Value variance = alpha * element.moments[0] + (1 - alpha) * grad * grad;
    Values moments{variance};
    if (option("centered") != 0) {
        const Value average = alpha * element.moments[1] + (1 - alpha) * grad;
        moments.push_back(average);
        variance = variance - average * average;
    }
    Value direction = grad / (sqrt(variance) + option("eps"));
    if (momentum()) {
        direction = element.momentum * element.moments[moments.size()] + direction;
        moments.push_back(direction);
    }
    moments.insert(0, element.parameter - element.lr * direction);
    return moments;
}

Adagrad::Adagrad(const ParameterGroups& parameters, const AdagradOptions& options)
    : Optimizer(parameters, {.name = "Adagrad",
                             .lr = options.lr,
                             .weight_decay = options.weight_decay,
                             .moments = {"sum"},
                             .counts_steps = true,
                             .options = {{"lr_decay", options.lr_decay},
                                         {"initial_accumulator_value", options.initial_accumulator_value},
                                         {"eps", options.eps},
                                         {"maximize", options.maximize}},
                             .configure = configure}) {}

void Adagrad::configure(Algorithm& algorithm) {
    for (const char* name : {"lr_decay", "initial_accumulator_value", "eps"})
        require_range("Adagrad", name, algorithm.options.at(name));
}

Values Adagrad::update(const Element& element) const {
    const Value grad =
        with_decay(descent(element.grad, option("maximize") != 0), element.weight_decay, element.parameter);
    const Value total = where(element.step > 1, element.moments[0], option("initial_accumulator_value")) + grad * grad;
    const Value rate = element.lr / (1 + (element.step - 1) * option("lr_decay"));
    return {element.parameter - rate * grad / (sqrt(total) + option("eps")), total};
}

}  // namespace tenon::optim
