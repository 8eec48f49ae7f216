#include <tenon/ops/create.hpp>
#include <tenon/optim/schedules.hpp>

#include <numbers>

#include "require_range.hpp"

namespace tenon::optim {
namespace {

using internal::require_range;

template <class Number>
Tensor on_host(Number number) {
    return from_host(&number, dtype_of<Number>(), {}, {.device = Device::cpu()});
}

void require_positive(const char* schedule, const char* option, double value) {
    if (!(value > 0) || std::isinf(value)) fail(schedule, ": ", option, " must be positive, but is ", value);
}

double ratio(std::int64_t part, std::int64_t whole) {
    return static_cast<double>(part) / static_cast<double>(whole);
}

double anneal(Anneal strategy, double start, double end, double progress) {
    if (strategy == Anneal::linear) return std::lerp(start, end, progress);
    return end + (start - end) / 2 * (std::cos(std::numbers::pi * progress) + 1);
}

double zero_floor(std::int64_t /*steps*/) {
    return 0;
}

auto step_rate(const char* name, std::int64_t step_size, double gamma) {
    require_positive(name, "step_size", static_cast<double>(step_size));
    require_range(name, "gamma", gamma);
    return [=](std::int64_t steps, double initial) {
        const std::int64_t drops = steps / step_size;
        return initial * std::pow(gamma, drops);
    };
}

auto milestone_rate(const std::vector<std::int64_t>& milestones, double gamma) {
    for (const std::int64_t each : milestones) require_range("MultiStepLR", "a milestone", static_cast<double>(each));
    require_range("MultiStepLR", "gamma", gamma);
    return [=](std::int64_t steps, double initial) {
        return initial * std::pow(gamma, std::ranges::count_if(milestones, [&](auto each) { return each <= steps; }));
    };
}

auto linear_rate(const LinearLROptions& options) {
    require_range("LinearLR", "start_factor", options.start_factor);
    require_range("LinearLR", "end_factor", options.end_factor);
    require_positive("LinearLR", "total_iters", static_cast<double>(options.total_iters));
    return [=](std::int64_t steps, double initial) {
        const double progress = std::min(ratio(steps, options.total_iters), 1.0);
        return initial * anneal(Anneal::linear, options.start_factor, options.end_factor, progress);
    };
}

auto cosine_rate(std::int64_t t_max, const CosineAnnealingLROptions& options) {
    require_positive("CosineAnnealingLR", "t_max", static_cast<double>(t_max));
    require_range("CosineAnnealingLR", "eta_min", options.eta_min);
    require_range("CosineAnnealingLR", "warmup_steps", static_cast<double>(options.warmup_steps));
    return [=](std::int64_t steps, double initial) {
        if (steps < options.warmup_steps) return initial * ratio(steps + 1, options.warmup_steps + 1);
        return anneal(Anneal::cos, initial, options.eta_min, ratio(steps - options.warmup_steps, t_max));
    };
}

auto restarting_rate(std::int64_t t_0, const WarmRestartsOptions& options) {
    const char* name = "CosineAnnealingWarmRestarts";
    require_positive(name, "t_0", static_cast<double>(t_0));
    require_positive(name, "t_mult", static_cast<double>(options.t_mult));
    require_range(name, "eta_min", options.eta_min);
    return [=](std::int64_t steps, double initial) {
        auto period = static_cast<double>(t_0), passed = static_cast<double>(options.t_mult == 1 ? steps % t_0 : steps);
        while (passed >= period) passed -= std::exchange(period, period * static_cast<double>(options.t_mult));
        return anneal(Anneal::cos, initial, options.eta_min, passed / period);
    };
}

/// The value after `steps` of a cycle that goes from `first` to `peak` and on to `last`.
double one_cycle(std::int64_t steps, std::int64_t total_steps, const OneCycleLROptions& options, double first,
                 double peak, double last) {
    if (steps > total_steps) fail("OneCycleLR: step ", steps, " is past total_steps=", total_steps);
    const auto now = static_cast<double>(steps);
    const auto phase = [&](double start, double end, double from, double to) {
        return anneal(options.anneal_strategy, from, to,
                      end > start ? std::min((now - start) / (end - start), 1.0) : 1);
    };
    const double top = options.pct_start * static_cast<double>(total_steps) - 1;
    const auto end = static_cast<double>(total_steps - 1);
    if (now <= top) return phase(0, top, first, peak);
    if (!options.three_phase) return phase(top, end, peak, last);
    return now <= 2 * top ? phase(top, 2 * top, peak, first) : phase(2 * top, end, first, last);
}

auto one_cycle_rate(std::int64_t total_steps, const OneCycleLROptions& options) {
    require_positive("OneCycleLR", "total_steps", static_cast<double>(total_steps));
    require_positive("OneCycleLR", "div_factor", options.div_factor);
    require_positive("OneCycleLR", "final_div_factor", options.final_div_factor);
    if (!(options.pct_start >= 0 && options.pct_start <= 1)) {
        fail("OneCycleLR: pct_start must be in [0, 1], but is ", options.pct_start);
    }
    return [=](std::int64_t steps, double peak) {
        const double first = peak / options.div_factor;
        return one_cycle(steps, total_steps, options, first, peak, first / options.final_div_factor);
    };
}

std::function<double(std::int64_t)> one_cycle_momentum(const Optimizer& optimizer, std::int64_t total_steps,
                                                       const OneCycleLROptions& options) {
    if (!options.cycle_momentum) return {};
    if (!optimizer.momentum()) fail("OneCycleLR: give the optimizer a momentum, or set cycle_momentum to false");
    require_range("OneCycleLR", "base_momentum", options.base_momentum, 1);
    require_range("OneCycleLR", "max_momentum", options.max_momentum, 1);
    return [=](std::int64_t steps) {
        return one_cycle(steps, total_steps, options, options.max_momentum, options.base_momentum,
                         options.max_momentum);
    };
}

const std::vector<double>& checked_peaks(const Optimizer& optimizer, const std::vector<double>& max_lr) {
    if (max_lr.size() != optimizer.group_count()) {
        fail("OneCycleLR: max_lr has ", max_lr.size(), " values for ", optimizer.group_count(), " groups");
    }
    for (const double peak : max_lr) require_range("OneCycleLR", "max_lr", peak);
    return max_lr;
}

}  // namespace

Schedule::Schedule(Optimizer& optimizer, Rate rate, Momentum momentum, std::vector<double> initial)
    : optimizer_(&optimizer),
      rate_(std::move(rate)),
      momentum_(std::move(momentum)),
      initial_(optimizer.initial_rates()) {
    if (!initial.empty()) {
        initial_ = std::move(initial);
        optimizer.initial_rates(rates_on_curve(0, initial_));
    }
    go_to(0, next_rates(0));
}

Schedule::Schedule(Floor floor, Optimizer& optimizer, Rate rate)
    : optimizer_(&optimizer), rate_(std::move(rate)), floor_(std::move(floor)), initial_(optimizer.initial_rates()) {
    go_to(0, next_rates(0));
}

Schedule::Schedule(std::vector<Schedule> stages, std::vector<std::int64_t> milestones, Optimizer& optimizer)
    : optimizer_(&optimizer),
      initial_(optimizer.initial_rates()),
      stages_(std::move(stages)),
      milestones_(std::move(milestones)) {
    if (stages_.size() != milestones_.size() + 1)
        fail("SequentialLR: ", stages_.size(), " schedules need one milestone fewer, but there are ",
             milestones_.size());
    if (!std::ranges::is_sorted(milestones_) || (!milestones_.empty() && milestones_[0] < 0))
        fail("SequentialLR: the milestones ", Shape(milestones_), " must ascend from 0 or more");
    for (const Schedule& stage : stages_) {
        if (stage.optimizer_ != optimizer_) fail("SequentialLR: one of its schedules is for another optimizer");
    }
    // Making each stage has set or scaled the rates.
    for (std::size_t group = 0; group < initial_.size(); ++group) optimizer.set_learning_rate(initial_[group], group);
    go_to(0, next_rates(0));
}

Schedule::~Schedule() = default;

void Schedule::step() {
    go_to(step_count_ + 1, next_rates(step_count_ + 1));
}

std::pair<const Schedule*, std::int64_t> Schedule::stage_at(std::int64_t steps) const {
    if (stages_.empty()) return {this, steps};
    const auto passed = std::ranges::upper_bound(milestones_, steps) - milestones_.begin();
    return stages_[passed].stage_at(passed > 0 ? steps - milestones_[passed - 1] : steps);
}

std::vector<double> Schedule::rates_on_curve(std::int64_t steps, const std::vector<double>& initial) const {
    std::vector<double> rates;
    for (const double first : initial) rates.push_back(rate_(steps, first));
    return rates;
}

std::vector<double> Schedule::next_rates(std::int64_t steps) const {
    if (const auto [stage, own_steps] = stage_at(steps); stage != this)
        return own_steps == 0 && steps > 0 ? stage->rates_on_curve(0, stage->initial_) : stage->next_rates(own_steps);
    std::vector<double> rates = rates_on_curve(steps, initial_);
    if (!floor_) return rates;
    const double floor = floor_(steps);
    // Measured on a curve that starts 1 above the floor, since a group's own may be flat.
    const double height = rate_(steps, floor + 1) - floor;
    const double last_height = steps > 0 ? rate_(steps - 1, floor + 1) - floor : 1;
    for (std::size_t group = 0; group < rates.size(); ++group) {
        const double present = optimizer_->learning_rate(group);
        const double last = steps > 0 ? rate_(steps - 1, initial_[group]) : initial_[group];
        if (present == last) continue;  // nothing else has a say, so no rounding has to build up
        if (last_height != 0) {
            rates[group] = floor + (present - floor) * height / last_height;
        } else if (height != 0) {
            rates[group] += present - last;  // the curve leaves its floor
        } else {
            rates[group] = present;
        }
    }
    return rates;
}

void Schedule::go_to(std::int64_t steps, const std::vector<double>& rates) {
    if (steps < 0 || steps == INT64_MAX) fail("a schedule cannot be at step ", steps);
    for (const double rate : rates) require_range("schedule", "the learning rate", rate);
    if (const auto [stage, own_steps] = stage_at(steps); stage->momentum_)
        optimizer_->set_momentum(stage->momentum_(own_steps));
    for (std::size_t group = 0; group < rates.size(); ++group) optimizer_->set_learning_rate(rates[group], group);
    step_count_ = steps;
}

void Schedule::list_initial(const std::string& prefix, StateDict& state) const {
    state[prefix + "initial_lr"] = tensor(initial_, {.device = Device::cpu()});
    for (std::size_t at = 0; at < stages_.size(); ++at) stages_[at].list_initial(text_of(prefix, at, "."), state);
}

void Schedule::read_initial(const std::string& prefix, const StateDict& state) {
    initial_ = state.at(prefix + "initial_lr").to_vector<double>();
    for (std::size_t at = 0; at < stages_.size(); ++at) stages_[at].read_initial(text_of(prefix, at, "."), state);
}

StateDict Schedule::state_dict() const {
    std::vector<double> rates;
    while (rates.size() < initial_.size()) rates.push_back(optimizer_->learning_rate(rates.size()));
    StateDict state{{"step_count", on_host(step_count_)}, {"lr", tensor(rates, {.device = Device::cpu()})}};
    list_initial("", state);
    return state;
}

void Schedule::load_state_dict(const StateDict& state) {
    named("schedule", [&] {
        StateDict loaded = state_dict();
        const bool has_rates = state.contains("lr") || !stages_.empty();  // in release 1.0 they followed from the count
        if (!has_rates) loaded.erase("lr");
        copy_state(state, loaded);
        const auto steps = loaded.at("step_count").item<std::int64_t>();
        const std::vector<double> initial = loaded.at("initial_lr").to_vector<double>();
        go_to(steps, has_rates ? loaded.at("lr").to_vector<double>() : rates_on_curve(steps, initial));
        read_initial("", loaded);
    });
}

LambdaLR::LambdaLR(Optimizer& optimizer, const std::function<double(std::int64_t)>& factor)
    : Schedule(optimizer, [factor](std::int64_t steps, double initial) {
          if (!factor) fail("LambdaLR: the function is empty");
          return initial * factor(steps);
      }) {}

StepLR::StepLR(Optimizer& optimizer, std::int64_t step_size, double gamma)
    : Schedule(zero_floor, optimizer, step_rate("StepLR", step_size, gamma)) {}

MultiStepLR::MultiStepLR(Optimizer& optimizer, const std::vector<std::int64_t>& milestones, double gamma)
    : Schedule(zero_floor, optimizer, milestone_rate(milestones, gamma)) {}

ExponentialLR::ExponentialLR(Optimizer& optimizer, double gamma)
    : Schedule(zero_floor, optimizer, step_rate("ExponentialLR", 1, gamma)) {}

LinearLR::LinearLR(Optimizer& optimizer, const LinearLROptions& options)
    : Schedule(zero_floor, optimizer, linear_rate(options)) {}

CosineAnnealingLR::CosineAnnealingLR(Optimizer& optimizer, std::int64_t t_max, const CosineAnnealingLROptions& options)
    : Schedule([options](std::int64_t steps) { return steps > options.warmup_steps ? options.eta_min : 0; }, optimizer,
               cosine_rate(t_max, options)) {}

CosineAnnealingWarmRestarts::CosineAnnealingWarmRestarts(Optimizer& optimizer, std::int64_t t_0,
                                                         const WarmRestartsOptions& options)
    : Schedule(optimizer, restarting_rate(t_0, options)) {}

OneCycleLR::OneCycleLR(Optimizer& optimizer, double max_lr, std::int64_t total_steps, const OneCycleLROptions& options)
    : OneCycleLR(optimizer, std::vector(optimizer.group_count(), max_lr), total_steps, options) {}

OneCycleLR::OneCycleLR(Optimizer& optimizer, const std::vector<double>& max_lr, std::int64_t total_steps,
                       const OneCycleLROptions& options)
    : Schedule(optimizer, one_cycle_rate(total_steps, options), one_cycle_momentum(optimizer, total_steps, options),
               checked_peaks(optimizer, max_lr)) {}

SequentialLR::SequentialLR(Optimizer& optimizer, std::vector<Schedule> schedulers, std::vector<std::int64_t> milestones)
    : Schedule(std::move(schedulers), std::move(milestones), optimizer) {}

ReduceLROnPlateau::ReduceLROnPlateau(Optimizer& optimizer, const ReduceLROnPlateauOptions& options)
    : optimizer_(&optimizer), options_(options), best_(options.mode == PlateauMode::min ? INFINITY : -INFINITY) {
    const char* name = "ReduceLROnPlateau";
    require_range(name, "factor", options.factor, 1);
    require_range(name, "patience", static_cast<double>(options.patience));
    require_range(name, "threshold", options.threshold, options.threshold_mode == ThresholdMode::rel ? 1 : INFINITY);
    require_range(name, "cooldown", static_cast<double>(options.cooldown));
    require_range(name, "min_lr", options.min_lr);
    require_range(name, "eps", options.eps);
}

void ReduceLROnPlateau::step(double metric) {
    const bool is_min = options_.mode == PlateauMode::min;
    const double margin = is_min ? -options_.threshold : options_.threshold;
    const double bar = options_.threshold_mode == ThresholdMode::rel ? best_ * (1 + margin) : best_ + margin;
    const bool is_better = is_min ? metric < bar : metric > bar;
    if (is_better) best_ = metric;
    bad_steps_ = is_better || cooldown_left_ > 0 ? 0 : bad_steps_ + 1;
    if (cooldown_left_ > 0) --cooldown_left_;
    if (bad_steps_ <= options_.patience) return;

    for (std::size_t group = 0; group < optimizer_->group_count(); ++group) {
        const double rate = optimizer_->learning_rate(group);
        const double lower = std::max(rate * options_.factor, options_.min_lr);
        if (rate - lower > options_.eps) optimizer_->set_learning_rate(lower, group);
    }
    cooldown_left_ = options_.cooldown;
    bad_steps_ = 0;
}

StateDict ReduceLROnPlateau::state_dict() const {
    return {{"best", on_host(best_)}, {"bad_steps", on_host(bad_steps_)}, {"cooldown_left", on_host(cooldown_left_)}};
}

void ReduceLROnPlateau::load_state_dict(const StateDict& state) {
    const StateDict loaded = state_dict();
    named("ReduceLROnPlateau", [&] { copy_state(state, loaded); });
    best_ = loaded.at("best").item();
    bad_steps_ = std::min(loaded.at("bad_steps").item<std::int64_t>(), options_.patience);
    cooldown_left_ = loaded.at("cooldown_left").item<std::int64_t>();
}

}  // namespace tenon::optim
