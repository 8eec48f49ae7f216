// LBFGS sees all parameters as one vector. Its memory is saved under "LBFGS.memory.".
#include <tenon/autograd.hpp>
#include <tenon/ops.hpp>
#include <tenon/optim/lbfgs.hpp>

#include "line_search.hpp"
#include "require_range.hpp"
#include "tensor/image_order.hpp"
#include "tensor/promotion.hpp"

namespace tenon::optim {
namespace {

using internal::Probe;
using internal::regrouped;

constexpr std::string_view memory_prefix = "LBFGS.memory.";

/// The elements of all, in at least f32, and in new memory.
Tensor joined(Tensors tensors) {
    for (Tensor& each : tensors) each = regrouped(internal::widened(each.detach()), each.numel());
    return cat(tensors);
}

/// A missing gradient counts as zeros.
Tensor joined_gradients(Tensors parameters) {
    for (Tensor& each : parameters) {
        if (each.grad().defined() && each.grad().shape() != each.shape())
            fail("LBFGS: a parameter is ", each.shape(), ", but its gradient is ", each.grad().shape());
        each = each.grad().defined() ? Tensor(each.grad()) : zeros_like(each);
    }
    return joined(std::move(parameters));
}

void assign(const Tensors& parameters, const Tensor& vector) {
    std::int64_t start = 0;
    for (const Tensor& parameter : parameters) {
        parameter.copy_(regrouped(vector.narrow(0, start, parameter.numel()), parameter.shape()));
        start += parameter.numel();
    }
}

/// Not `dot`, which Autocast would round to 16 bits.
Tensor inner(const Tensor& a, const Tensor& b) {
    return sum(a * b);
}

double largest(const Tensor& vector) {
    return vector.numel() > 0 ? amax(abs(vector)).item() : 0;
}

}  // namespace

LBFGS::LBFGS(const ParameterGroups& parameters, const LBFGSOptions& options)
    : Optimizer(parameters,
                {.name = "LBFGS",
                 .lr = options.lr,
                 .weight_decay = 0,
                 .options = {{"max_iter", static_cast<double>(options.max_iter)},
                             {"max_eval", options.max_eval ? static_cast<double>(*options.max_eval)
                                                           : std::floor(1.25 * static_cast<double>(options.max_iter))},
                             {"tolerance_grad", options.tolerance_grad},
                             {"tolerance_change", options.tolerance_change},
                             {"history_size", static_cast<double>(options.history_size)},
                             {"strong_wolfe", options.line_search_fn == LineSearch::strong_wolfe}},
                 .configure = configure}) {
    if (group_count() != 1 || parameters.groups[0].weight_decay.value_or(0) != 0)
        fail("LBFGS: it takes one group of parameters, with no weight decay");
}

void LBFGS::configure(Algorithm& algorithm) {
    for (const auto& [name, value] : algorithm.options) internal::require_range("LBFGS", name.c_str(), value);
    if (algorithm.options.at("history_size") < 1) fail("LBFGS: history_size must be positive");
}

Values LBFGS::update(const Element& /*element*/) const {
    fail("its step needs a closure");
}

Tensor LBFGS::next_direction(const Tensor& gradient) {
    if (move_.defined()) {
        // The parameters may have been moved or converted since.
        const auto follow = [&](Tensor& kept) { kept = kept.to(gradient.device(), gradient.dtype()); };
        for (Tensor* kept : {&move_, &gradient_}) follow(*kept);
        for (Secant& secant : history_) {
            for (Tensor* kept : {&secant.move, &secant.change, &secant.curvature}) follow(*kept);
        }
        const Tensor change = gradient - gradient_, curvature = inner(change, move_);
        if (curvature.item() > 1e-10) history_.push_back({move_, change, curvature});
        while (static_cast<double>(history_.size()) > option("history_size")) history_.erase(history_.begin());
    }

    // The two-loop recursion, with its numbers left on the device.
    Tensor direction = -gradient;
    Tensors shares(history_.size());
    for (std::size_t at = history_.size(); at-- > 0;) {
        shares[at] = inner(history_[at].move, direction) / history_[at].curvature;
        direction -= shares[at] * history_[at].change;
    }
    if (!history_.empty())
        direction *= history_.back().curvature / inner(history_.back().change, history_.back().change);
    for (std::size_t at = 0; at < history_.size(); ++at) {
        const Secant& secant = history_[at];
        direction += (shares[at] - inner(secant.change, direction) / secant.curvature) * secant.move;
    }
    return direction;
}

Tensor LBFGS::step(const std::function<Tensor()>& closure) {
    if (!closure) fail("LBFGS: the closure is empty");
    const NoGrad no_grad;
    double calls = 0;
    Tensor first_loss;
    const auto evaluate = [&] {
        const Tensor loss = [&] {
            const GradMode recording(true);
            return closure();
        }();
        if (calls++ == 0) first_loss = loss;
        return Probe{.loss = named("LBFGS", [&] { return loss.item(); }), .gradient = joined_gradients(parameters())};
    };
    const double tolerance = option("tolerance_change");

    Probe here = evaluate();
    for (std::int64_t moves = 1; static_cast<double>(moves) <= option("max_iter"); ++moves) {
        if (largest(here.gradient) <= option("tolerance_grad")) break;
        const bool is_first = !move_.defined(), is_last = static_cast<double>(moves) == option("max_iter");
        const Tensor direction = next_direction(here.gradient);
        double distance = learning_rate() * (is_first ? std::min(1.0, 1 / sum(abs(direction)).item()) : 1);
        const Probe start{0, here.loss, inner(here.gradient, direction).item(), here.gradient};
        gradient_ = start.gradient;
        move_ = direction * distance;
        if (start.slope > -tolerance) break;

        const Tensor origin = joined(parameters());
        if (option("strong_wolfe") != 0) {
            const auto probe = [&](double along) {
                assign(parameters(), origin + direction * along);
                const Probe found = evaluate();
                return Probe{along, found.loss, inner(found.gradient, direction).item(), found.gradient};
            };
            const auto probes = static_cast<std::int64_t>(std::min(option("max_eval") - calls, 1e18));
            here = internal::strong_wolfe_search(probe, start, distance, {probes, tolerance / largest(direction)});
            move_ = direction * here.distance;
        }
        assign(parameters(), origin + move_);
        if (is_last) break;
        if (option("strong_wolfe") == 0) here = evaluate();
        if (calls >= option("max_eval") || largest(move_) <= tolerance || std::abs(here.loss - start.loss) < tolerance)
            break;
    }
    return first_loss;
}

StateDict LBFGS::state_dict() const {
    StateDict state = Optimizer::state_dict();
    if (!move_.defined()) return state;
    state[text_of(memory_prefix, "move")] = move_;
    state[text_of(memory_prefix, "gradient")] = gradient_;
    for (std::size_t at = 0; at < history_.size(); ++at) {
        state[text_of(memory_prefix, at, ".move")] = history_[at].move;
        state[text_of(memory_prefix, at, ".change")] = history_[at].change;
        state[text_of(memory_prefix, at, ".curvature")] = history_[at].curvature;
    }
    return state;
}

void LBFGS::load_state_dict(const StateDict& state) {
    StateDict options, memory, targets;
    for (const auto& entry : state) (entry.first.starts_with(memory_prefix) ? memory : options).insert(entry);
    const Tensor model = joined(parameters());
    const auto target = [&](const std::string& name, const Shape& shape) {
        return targets[text_of(memory_prefix, name)] = empty(shape, {.dtype = model.dtype(), .device = model.device()});
    };
    const Tensor move = memory.empty() ? Tensor() : target("move", model.shape());
    const Tensor gradient = memory.empty() ? Tensor() : target("gradient", model.shape());
    std::vector<Secant> history;
    for (std::size_t at = 0; memory.contains(text_of(memory_prefix, at, ".move")); ++at) {
        history.push_back({target(text_of(at, ".move"), model.shape()), target(text_of(at, ".change"), model.shape()),
                           target(text_of(at, ".curvature"), {})});
    }
    named("LBFGS", [&] { copy_state(memory, targets, {.convert_dtypes = true}); });
    Optimizer::load_state_dict(options);
    history_ = std::move(history);
    move_ = move;
    gradient_ = gradient;
}

}  // namespace tenon::optim
