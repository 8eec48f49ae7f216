// Changing the learning rate as training goes on. A schedule sets the first rate when it is made, and the next one with
// each `step()`, which is called after the optimizer's. The optimizer must stay where it is while a schedule is used.
//
// As in PyTorch, LambdaLR, CosineAnnealingWarmRestarts and OneCycleLR set the rate outright. The others change the rate
// that they find, so they compose with each other and with `set_learning_rate`.
#pragma once

#include <tenon/optim/optimizer.hpp>

#pragma GCC visibility push(default)
namespace tenon::optim {

/// A schedule that goes by the number of its steps.
class Schedule {
public:
    virtual ~Schedule();
    Schedule(const Schedule&) = default;
    Schedule& operator=(const Schedule&) = default;
    Schedule(Schedule&&) = default;
    Schedule& operator=(Schedule&&) = default;

    void step();
    std::int64_t step_count() const { return step_count_; }

    /// The count, and the optimizer's first and present rates. Loading sets the latter.
    StateDict state_dict() const;
    void load_state_dict(const StateDict& state);

protected:
    /// A group's rate after some steps, from the rate that it had at first; and likewise the momentum.
    using Rate = std::function<double(std::int64_t steps, double initial)>;
    using Momentum = std::function<double(std::int64_t steps)>;

    /// Sets the rates outright. `initial` replaces the optimizer's first ones, unless it is empty.
    Schedule(Optimizer& optimizer, Rate rate, Momentum momentum = {}, std::vector<double> initial = {});

    /// Composes: each step scales a rate's distance from `floor(steps)` as it would scale that of the curve.
    using Floor = std::function<double(std::int64_t steps)>;
    Schedule(Floor floor, Optimizer& optimizer, Rate rate);

    /// Follows each of `stages` in turn, as SequentialLR says.
    Schedule(std::vector<Schedule> stages, std::vector<std::int64_t> milestones, Optimizer& optimizer);

private:
    /// The stage that is in force after `steps`, or else this schedule, with the steps since that began.
    std::pair<const Schedule*, std::int64_t> stage_at(std::int64_t steps) const;

    /// The first rates, and those of the stages, to and from a state.
    void list_initial(const std::string& prefix, StateDict& state) const;
    void read_initial(const std::string& prefix, const StateDict& state);

    std::vector<double> rates_on_curve(std::int64_t steps, const std::vector<double>& initial) const;
    std::vector<double> next_rates(std::int64_t steps) const;
    void go_to(std::int64_t steps, const std::vector<double>& rates);

    Optimizer* optimizer_;
    Rate rate_;
    Momentum momentum_;
    Floor floor_;
    std::vector<double> initial_;
    std::int64_t step_count_ = 0;
    std::vector<Schedule> stages_;
    std::vector<std::int64_t> milestones_;
};

/// Multiplies each group's first rate by `factor(steps)`.
class LambdaLR : public Schedule {
public:
    LambdaLR(Optimizer& optimizer, const std::function<double(std::int64_t)>& factor);
};

/// Multiplies the rate by `gamma` every `step_size` steps.
class StepLR : public Schedule {
public:
    StepLR(Optimizer& optimizer, std::int64_t step_size, double gamma = 0.1);
};

/// Multiplies the rate by `gamma` when the number of steps reaches each milestone.
class MultiStepLR : public Schedule {
public:
    MultiStepLR(Optimizer& optimizer, const std::vector<std::int64_t>& milestones, double gamma = 0.1);
};

/// Multiplies the rate by `gamma` in every step.
class ExponentialLR : public Schedule {
public:
    ExponentialLR(Optimizer& optimizer, double gamma);
};

/// Options of LinearLR.
struct LinearLROptions {
    double start_factor = 1.0 / 3;
    double end_factor = 1;
    std::int64_t total_iters = 5;
};

/// A warm-up: the rate's factor goes in a straight line from one value to another, and stays there.
class LinearLR : public Schedule {
public:
    explicit LinearLR(Optimizer& optimizer, const LinearLROptions& options = {});
};

/// Options of CosineAnnealingLR.
struct CosineAnnealingLROptions {
    double eta_min = 0;
    /// Steps before the `t_max` others, in which the rate rises evenly from `1 / (warmup_steps + 1)` of its value.
    std::int64_t warmup_steps = 0;
};

/// Lowers the rate to `eta_min` along half a cosine, in `t_max` steps. After them it rises again.
class CosineAnnealingLR : public Schedule {
public:
    CosineAnnealingLR(Optimizer& optimizer, std::int64_t t_max, const CosineAnnealingLROptions& options = {});
};

/// Options of CosineAnnealingWarmRestarts.
struct WarmRestartsOptions {
    /// Each period is this many times as long as the one before.
    std::int64_t t_mult = 1;
    double eta_min = 0;
};

/// Lowers the rate towards `eta_min` along half a cosine of `t_0` steps, and then starts again.
class CosineAnnealingWarmRestarts : public Schedule {
public:
    CosineAnnealingWarmRestarts(Optimizer& optimizer, std::int64_t t_0, const WarmRestartsOptions& options = {});
};

/// The curve between two rates.
enum class Anneal { cos, linear };

/// Options of OneCycleLR.
struct OneCycleLROptions {
    /// The share of the steps in which the rate rises.
    double pct_start = 0.3;
    Anneal anneal_strategy = Anneal::cos;
    /// Moves the momentum against the rate. The optimizer must have been made with one.
    bool cycle_momentum = true;
    double base_momentum = 0.85;
    double max_momentum = 0.95;
    /// The first rate is `max_lr / div_factor`, and the last is that divided by `final_div_factor`.
    double div_factor = 25;
    double final_div_factor = 1e4;
    /// Falls to the first rate as fast as it rose, and only then to the last.
    bool three_phase = false;
};

/// Raises the rate to `max_lr`, which is one number or one for each group, and lowers it almost to zero. A step after
/// `total_steps` is an error.
class OneCycleLR : public Schedule {
public:
    OneCycleLR(Optimizer& optimizer, double max_lr, std::int64_t total_steps, const OneCycleLROptions& options = {});
    OneCycleLR(Optimizer& optimizer, const std::vector<double>& max_lr, std::int64_t total_steps,
               const OneCycleLROptions& options = {});
};

/// Follows one schedule after another. At each of the ascending `milestones`, of which there is one fewer, the next
/// starts from its own first rate: `SequentialLR(optimizer, {LinearLR(optimizer), StepLR(optimizer, 30)}, {5})`.
class SequentialLR : public Schedule {
public:
    SequentialLR(Optimizer& optimizer, std::vector<Schedule> schedulers, std::vector<std::int64_t> milestones);
};

/// Whether a lower or a higher metric is better.
enum class PlateauMode { min, max };

/// Whether the threshold is a share of the best metric, or a difference.
enum class ThresholdMode { rel, abs };

/// Options of ReduceLROnPlateau.
struct ReduceLROnPlateauOptions {
    PlateauMode mode = PlateauMode::min;
    double factor = 0.1;
    /// How many steps in a row may bring no improvement.
    std::int64_t patience = 10;
    /// The least change that is an improvement.
    double threshold = 1e-4;
    ThresholdMode threshold_mode = ThresholdMode::rel;
    /// Steps after a reduction that do not count.
    std::int64_t cooldown = 0;
    double min_lr = 0;
    /// A smaller reduction is not made.
    double eps = 1e-8;
};

/// Multiplies the rate by `factor` when a metric has stopped improving.
class ReduceLROnPlateau {
public:
    explicit ReduceLROnPlateau(Optimizer& optimizer, const ReduceLROnPlateauOptions& options = {});

    /// NaN is no improvement.
    void step(double metric);

    /// The best metric and the counts. The rates are part of the optimizer's state.
    StateDict state_dict() const;
    void load_state_dict(const StateDict& state);

private:
    Optimizer* optimizer_;
    ReduceLROnPlateauOptions options_;
    double best_;
    std::int64_t bad_steps_ = 0;
    std::int64_t cooldown_left_ = 0;
};

}  // namespace tenon::optim
#pragma GCC visibility pop
