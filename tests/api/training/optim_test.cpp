#include <tenon/optim/clip.hpp>
#include <tenon/optim/schedules.hpp>

#include "optim_expected.hpp"
#include "testing.hpp"

namespace tenon::test {
namespace {

using namespace optim;

TENON_SUITE_ON_EACH_BACKEND(Optimizers);

using MakeOptimizer = std::function<std::unique_ptr<Optimizer>(const ParameterGroups&)>;
using MakeSchedule = std::function<Schedule(Optimizer&)>;

template <class Algorithm, class Options>
MakeOptimizer with(Options options) {
    options.lr = 0.1;
    return [=](const ParameterGroups& parameters) { return std::make_unique<Algorithm>(parameters, options); };
}

/// A case of scripts/samples/make_optimizer_fixtures.py. Those with a schedule have two groups.
struct Descent {
    std::string name;
    MakeOptimizer optimizer;
    MakeSchedule schedule = {};
    std::function<void(const Tensors&)> clip = {};
};

std::vector<Descent> descents() {
    const auto heavy_ball = with<SGD>(SGDOptions{.momentum = 0.9, .weight_decay = 0.1});
    const auto one_cycle = [](Optimizer& o) { return OneCycleLR(o, 0.2, 10); };
    std::vector<Descent> all = {
        {"sgd", with<SGD>(SGDOptions{})},
        {"sgd_momentum", heavy_ball},
        {"sgd_nesterov", with<SGD>(SGDOptions{.momentum = 0.9, .weight_decay = 0.1, .nesterov = true})},
        {"sgd_dampened_climb",
         with<SGD>(SGDOptions{.momentum = 0.9, .dampening = 0.3, .weight_decay = 0.1, .maximize = true})},
        {"adam", with<Adam>(AdamOptions{})},
        {"adam_all", with<Adam>(AdamOptions{0, {0.8, 0.5}, 0.01, 0.1, true, true})},
        {"adam_no_memory", with<Adam>(AdamOptions{.betas = {0, 0}, .eps = 0.01})},
        {"adamw", with<AdamW>(AdamWOptions{})},
        {"adamw_all", with<AdamW>(AdamWOptions{0, {0.8, 0.5}, 0.01, 0.1, true, true})},
        {"adagrad", with<Adagrad>(AdagradOptions{})},
        {"adagrad_all", with<Adagrad>(AdagradOptions{0, 0.2, 0.1, 0.5, 0.01, true})},
        {"rmsprop", with<RMSprop>(RMSpropOptions{})},
        {"rmsprop_momentum", with<RMSprop>(RMSpropOptions{.momentum = 0.5})},
        {"rmsprop_all", with<RMSprop>(RMSpropOptions{0, 0.9, 0.01, 0.1, 0.5, true, true})},
        {"step", heavy_ball, [](Optimizer& o) { return StepLR(o, 3, 0.5); }},
        {"milestones", heavy_ball, [](Optimizer& o) { return MultiStepLR(o, {7, 2, 7}, 0.5); }},
        {"exponential", heavy_ball, [](Optimizer& o) { return ExponentialLR(o, 0.8); }},
        {"restarts", heavy_ball, [](Optimizer& o) { return CosineAnnealingWarmRestarts(o, 3); }},
        {"longer_restarts", heavy_ball, [](Optimizer& o) { return CosineAnnealingWarmRestarts(o, 2, {2, 0.01}); }},
        {"linear", heavy_ball, [](Optimizer& o) { return LinearLR(o, {0.1, 0.9, 4}); }},
        {"lambda", heavy_ball, [](Optimizer& o) { return LambdaLR(o, [](double steps) { return 1 / (1 + steps); }); }},
        {"cosine", heavy_ball, [](Optimizer& o) { return CosineAnnealingLR(o, 7, {.eta_min = 0.01}); }},
        {"warm_cosine", heavy_ball, [](Optimizer& o) { return CosineAnnealingLR(o, 7, {0.01, 3}); }},
        {"one_cycle", heavy_ball, one_cycle},
        {"in_turn", heavy_ball,
         [](Optimizer& o) {
             return SequentialLR(o, {LinearLR(o, {0.2, 1, 4}), StepLR(o, 2, 0.5), OneCycleLR(o, 0.2, 10)}, {2, 7});
         }},
        {"one_cycle_three_lines", heavy_ball,
         [](Optimizer& o) {
             return OneCycleLR(o, {0.2, 0.1}, 10,
                               {.pct_start = 0.35, .anneal_strategy = Anneal::linear, .three_phase = true});
         }},
        {"adamw_one_cycle", with<AdamW>(AdamWOptions{}), one_cycle},
        {"clip_value", with<SGD>(SGDOptions{}), {}, [](const Tensors& all) { clip_grad_value_(all, 0.8); }},
    };
    for (const double power : {1.0, 2.0, 3.0, HUGE_VAL}) {
        all.push_back({text_of("clip_norm_", power), with<SGD>(SGDOptions{}), {}, [=](const Tensors& tensors) {
                           clip_grad_norm_(tensors, 2.5, power);
                       }});
    }
    return all;
}

enum class Mode { eager, compiled, resumed };

/// Ten steps on the sum of x sin(x). A resumed run goes on with a new optimizer and schedule after four.
Tensor descend(const Descent& descent, Mode mode) {
    const Tensors x = {leaf({{1, -2}, {0.5, 3}}, DType::f64), leaf({-0.7, 0.2}, DType::f64), leaf(1.5, DType::f64)};
    const ParameterGroups groups = {{.parameters = {x[0]}},
                                    {.parameters = {x[1], x[2]}, .lr = 0.03, .weight_decay = 0}};
    std::unique_ptr<Optimizer> optimizer;
    std::optional<Schedule> schedule;
    const auto start = [&] {
        optimizer = descent.optimizer(descent.schedule ? groups : x);
        if (descent.schedule) schedule = descent.schedule(*optimizer);
    };
    const auto step = [&] {
        optimizer->zero_grad();
        for (const Tensor& each : x) sum(each * sin(each)).backward();
        if (descent.clip) descent.clip(x);
        optimizer->step();
    };
    const auto compiled = compile(step);
    start();
    for (int count = 0; count < 10; ++count) {
        if (mode == Mode::resumed && count == 4) {
            const StateDict moments = optimizer->state_dict();
            const StateDict position = schedule ? schedule->state_dict() : StateDict();
            start();
            // Other options than its own must make no difference.
            if (moments.contains("SGD.lr") && !schedule)
                optimizer = std::make_unique<SGD>(x, SGDOptions{.momentum = 0.2});
            if (moments.contains("Adam.lr")) optimizer = std::make_unique<Adam>(x, AdamOptions{.eps = 1});
            if (moments.contains("AdamW.lr") && !schedule)
                optimizer = std::make_unique<AdamW>(x, AdamWOptions{.weight_decay = 0});
            if (moments.contains("RMSprop.lr")) optimizer = std::make_unique<RMSprop>(x, RMSpropOptions{.alpha = 0.1});
            optimizer->load_state_dict(moments);
            if (schedule) schedule->load_state_dict(position);
        }
        mode == Mode::compiled ? compiled() : step();
        if (schedule) schedule->step();
    }
    EXPECT_EQ(compiled.stats().recordings, mode == Mode::compiled ? 1 : 0);
    return cat({x[0].flatten(), x[1], x[2].reshape(1)});
}

TEST_P(Optimizers, FollowPyTorchEagerCompiledAndResumed) {
    for (const Descent& descent : descents()) {
        SCOPED_TRACE(descent.name);
        const Tensor expected = tensor(pytorch_results.at(descent.name));
        const Tensor eager = descend(descent, Mode::eager);
        EXPECT_CLOSE(eager, expected, {.relative = 0, .absolute = 1e-11});
        EXPECT_CLOSE(descend(descent, Mode::compiled), expected, {.relative = 0, .absolute = 1e-11});
        EXPECT_CLOSE(descend(descent, Mode::resumed), eager, {0, 0});
    }
}

TEST(Schedules, ComposeAsPyTorchsDo) {
    const auto make = [](SGD& optimizer) {
        std::vector<Schedule> all;
        all.push_back(LinearLR(optimizer, {.start_factor = 0.1, .total_iters = 3}));
        all.push_back(CosineAnnealingLR(optimizer, 6, {.eta_min = 0.01}));
        all.push_back(StepLR(optimizer, 4, 0.5));
        return all;
    };
    SGD optimizer({leaf(0)}, {.lr = 1});
    std::vector<Schedule> schedules = make(optimizer);
    std::vector<double> rates;
    for (int step = 0; step < 10; ++step) {
        if (step == 4) optimizer.set_learning_rate(0.7);
        std::vector<StateDict> states;
        for (const Schedule& schedule : schedules) states.push_back(schedule.state_dict());
        optimizer = SGD({leaf(0)}, {.lr = 5});
        schedules = make(optimizer);
        for (std::size_t at = 0; at < states.size(); ++at) schedules[at].load_state_dict(states[at]);
        for (Schedule& schedule : schedules) schedule.step();
        rates.push_back(optimizer.learning_rate());
    }
    EXPECT_CLOSE(tensor(rates), tensor(pytorch_results.at("chained_rates")), {.relative = 1e-11, .absolute = 0});
}

TEST(Schedules, StartFromTheFirstRateOfAnEarlierCycle) {
    optim::SGD optimizer({ones(1, {.requires_grad = true})}, {.lr = 0.1, .momentum = 0.9});
    const optim::OneCycleLR cycle(optimizer, 0.5, 40);
    const optim::LambdaLR halved(optimizer, [](std::int64_t) { return 0.5; });
    EXPECT_NEAR(optimizer.learning_rate(), 0.01, 1e-15);
}

TEST_P(Optimizers, ShareALossScaler) {
    const Tensor a = leaf({1}), b = leaf({1});
    SGD first({a}, {.lr = 0.125}), second({b}, {.lr = 0.125});
    LossScaler scaler({.init_scale = 4, .growth_interval = 1});
    const auto step = [&](double to_a) {
        first.zero_grad();
        second.zero_grad();
        scaler.scale(sum(a * to_a + b)).backward();
        scaler.step(first);
        scaler.step(second);
    };
    step(1);
    EXPECT_CLOSE(cat({a, b, scaler.factor().view(1)}), {0.875, 0.875, 8});
    step(INFINITY);
    EXPECT_CLOSE(cat({a, b, scaler.factor().view(1)}), {0.875, 0.75, 4});

    // The scale changes between two passes that both add to one gradient.
    first.zero_grad();
    second.zero_grad();
    scaler.scale(sum(a + b)).backward();
    scaler.step(first);
    scaler.scale(sum(b)).backward();
    scaler.step(second);
    EXPECT_CLOSE(cat({a, b}), {0.75, 0.5});
}

TEST_P(Optimizers, UnscaleTheGradientsOfF16ParametersWithoutLosingThem) {
    const Tensor weight = leaf({1}, DType::f16);
    Adam optimizer({weight}, {.lr = 0.1});
    LossScaler scaler;
    scaler.scale(sum(weight.to(DType::f32)) * 1e-8).backward();
    scaler.step(optimizer);
    EXPECT_CLOSE(weight, {0.95}, {.relative = 1e-3});
}

TEST(Schedules, ReduceOnAPlateauAsPyTorchDoes) {
    const auto rates = [](double sign, const ReduceLROnPlateauOptions& options) {
        SGD optimizer({leaf(0)}, {.lr = 1});
        ReduceLROnPlateau schedule(optimizer, options);
        std::vector<double> seen;
        for (const double metric :
             floats({5, 4, 4.1, 3.9, NAN, 4.2, 4.3, 2, 2.5, 2.5, 2.5, 2.5, 2.5, 2.5, 1}).to_vector<double>()) {
            const StateDict state = schedule.state_dict();
            schedule = ReduceLROnPlateau(optimizer, options);
            schedule.load_state_dict(state);
            schedule.step(sign * metric);
            seen.push_back(optimizer.learning_rate());
        }
        return tensor(seen);
    };
    EXPECT_CLOSE(rates(1, {.factor = 0.5, .patience = 1, .threshold = 0.05, .cooldown = 1, .min_lr = 0.1}),
                 tensor(pytorch_results.at("plateau_min")));
    EXPECT_CLOSE(
        rates(-1, {.mode = PlateauMode::max, .patience = 2, .threshold = 0.05, .threshold_mode = ThresholdMode::abs}),
        tensor(pytorch_results.at("plateau_max")));
}

TEST_P(Optimizers, AdamPutsEpsOutsideTheCorrectedRootAndResumesFromAFile) {
    const TemporaryFolder folder;
    const auto run = [&](const MakeOptimizer& make, bool resumes) {
        const Tensor p = leaf({1, 1});
        auto optimizer = make({p});
        for (const double second : {1, -2, 3}) {
            if (resumes && second == 3) {
                save(optimizer->state_dict(), folder.path() + "/adam");
                optimizer = make({p});
                optimizer->load_state_dict(load_tensors(folder.path() + "/adam").tensors);
            }
            p.grad() = floats({1e-8, second});
            optimizer->step();
        }
        return p;
    };
    const auto adam = with<Adam>(AdamOptions{});
    const auto adamw = with<AdamW>(AdamWOptions{.weight_decay = 0.1});
    EXPECT_CLOSE(run(adam, false), {0.85, 0.9022862});
    EXPECT_CLOSE(run(adamw, false), {0.821794, 0.8742091});
    for (const auto& make : {adam, adamw}) EXPECT_CLOSE(run(make, true), run(make, false), {0, 0});
}

struct TwoTiedAndOneUnused : nn::Module {
    nn::Linear first{1, 1, {.bias = false}};
    nn::Linear second{1, 1, {.bias = false}};
    nn::Parameter unused{full({}, 5.0)};
    TENON_MEMBERS(first, second, unused)
};

TEST_P(Optimizers, UpdateASharedWeightOnceAndAnUnusedOneNever) {
    TwoTiedAndOneUnused model;
    model.second.weight = model.first.weight = nn::Parameter(floats({{2}}));
    Tensors listed_twice = model.parameters();
    listed_twice.push_back(model.second.weight);
    SGD optimizer(listed_twice, {.lr = 0.1, .weight_decay = 0.5});
    model.second(model.first(floats({{3}}))).backward();
    optimizer.step();
    EXPECT_CLOSE(model.first.weight.grad(), {{12}});
    EXPECT_CLOSE(model.first.weight, {{0.7}});
    EXPECT_CLOSE(model.unused, 5);
}

TEST_P(Optimizers, DecayWeightsOnly) {
    nn::Linear layer(1, 1);
    layer.load_state_dict({{"weight", floats({{2}})}, {"bias", floats({2})}});
    AdamW optimizer(decay_weights_only(layer), {.lr = 0.5, .weight_decay = 0.5});
    for (const Tensor& parameter : layer.parameters()) parameter.grad() = zeros_like(parameter);
    optimizer.step();
    EXPECT_CLOSE(layer.weight, {{1.5}});
    EXPECT_CLOSE(layer.bias, {2});
}

TEST_P(Optimizers, NeedNoMoreKernelsForMoreTensors) {
    if (GetParam() == std::string("cpu_reference")) GTEST_SKIP() << "the reference takes no map_each";
    const auto kernels = [](int count) {
        std::vector<ParameterGroup> groups;
        for (int at = 1; at <= count; ++at) {
            const Tensor parameter = ones({at, 2}, {.requires_grad = true});
            parameter.grad() = ones({at, 2});
            groups.push_back({{parameter}, 0.1 * at, 0.01 * at});
        }
        AdamW optimizer(groups);
        LossScaler scaler;
        const auto step = compile([&] { scaler.step(optimizer, [&] { clip_grad_norm_(optimizer.parameters(), 1); }); });
        step();
        return step.stats().recorded_kernels;
    };
    EXPECT_EQ(kernels(30), kernels(2));
}

TEST_P(Optimizers, ClipUnscaledGradientsOfMixedDtypesAndLayouts) {
    const Tensors x = {leaf({{0, 0}, {0, 0}}), leaf({0}, DType::f16), leaf(7)};
    x[0].grad() = floats({{1000, 2000}, {-2000, 0}}).t();
    x[1].grad() = floats({4000}).to(DType::f16);
    SGD optimizer(x, {.lr = 1});
    LossScaler scaler({.init_scale = 2});
    Tensor norm;
    scaler.step(optimizer, [&] { norm = clip_grad_norm_(x, 5); });
    EXPECT_CLOSE(norm, 2500);
    EXPECT_CLOSE(x[0], {{-1, 2}, {-2, 0}});
    EXPECT_CLOSE(x[1], {-4});

    x[0].grad() = floats({{NAN, 9}, {-9, 1}});
    clip_grad_value_(x, 2);
    EXPECT_CLOSE(x[0].grad(), {{NAN, 2}, {-2, 1}});
    EXPECT_CLOSE(clip_grad_norm_(x, 1, INFINITY), NAN);
    EXPECT_CLOSE(clip_grad_norm_({x[2]}, 1), 0);
}

TEST_P(Optimizers, ClipLargeTensorsInSeveralReductions) {
    if (GetParam() == std::string("cpu_reference")) GTEST_SKIP() << "it is too slow for this size";
    const Tensors x = {leaf({0}), empty({3000, 3000}, {.requires_grad = true}), leaf({0})};
    x[0].grad() = floats({2000});
    x[1].grad() = ones_like(x[1]);
    x[2].grad() = floats({-6000});
    EXPECT_CLOSE(clip_grad_norm_(x, INFINITY, INFINITY), 6000);
    EXPECT_CLOSE(clip_grad_norm_(x, 7), 7000);
    EXPECT_CLOSE(x[2].grad(), {-6});
}

TEST_P(Optimizers, LoadIntoACompiledStepOrChangeNothing) {
    const Tensor p = leaf({0});
    p.grad() = floats({1});
    SGD optimizer({p}, {.lr = 1, .momentum = 0.5});
    const StateDict fresh = optimizer.state_dict();
    const auto step = compile([&] { optimizer.step(); });
    step();

    StateDict wrong = SGD({p}, {.lr = 9, .momentum = 0.1}).state_dict();
    wrong["SGD.0.momentum_buffer"] = zeros(2);
    EXPECT_ERROR(optimizer.load_state_dict(wrong), "SGD.0.momentum_buffer is [2] but must be [1]");
    EXPECT_ERROR(optimizer.load_state_dict(Adam({p}).state_dict()), "that of Adam, not of SGD");
    wrong = fresh;
    wrong["SGD.dampening"] = tensor(-1, {.dtype = DType::f64});
    EXPECT_ERROR(optimizer.load_state_dict(wrong), "dampening", "-1");
    wrong.erase("SGD.dampening");
    EXPECT_ERROR(optimizer.load_state_dict(wrong), "missing: SGD.dampening");
    EXPECT_ERROR(optimizer.load_state_dict(SGD({p, leaf(1)}, {.momentum = 1}).state_dict()), "[2]", "[1]");
    step();
    EXPECT_CLOSE(p, {-1 - 1.5});

    optimizer.load_state_dict(fresh);
    step();
    EXPECT_CLOSE(p, {-1 - 1.5 - 1});
    EXPECT_EQ(step.stats().recordings, 1);

    optimizer.load_state_dict(SGD({p}, {.lr = 2, .maximize = true}).state_dict());
    step();
    EXPECT_CLOSE(p, {-1 - 1.5 - 1 + 2});
}

TEST_P(Optimizers, CountStepsForEachParameter) {
    const Tensor early = leaf(0);
    const Tensor late = leaf(0, DType::bf16);
    AdamW optimizer({early, late}, {.lr = 0.5, .weight_decay = 0});
    early.grad() = floats(3);
    optimizer.step();
    late.grad() = full_like(late, -3);
    optimizer.step();
    EXPECT_CLOSE(early, -1);
    EXPECT_CLOSE(late, 0.5);
}

TEST(OptimizerOptions, AreChecked) {
    const Tensor p = leaf({1, 2});
    EXPECT_ERROR(SGD({}), "no parameters");
    EXPECT_ERROR(SGD({p * 2}), "leaf");
    EXPECT_ERROR(SGD({p}, {.lr = -1}), "learning rate", "-1");
    EXPECT_ERROR(SGD({p}, {.nesterov = true}), "momentum");
    EXPECT_ERROR(AdamW({p}, {.betas = {0.9, 1}}), "betas");
    EXPECT_ERROR(Adam({p}, {.betas = {1, 0.9}}), "Adam", "betas");
    EXPECT_ERROR(RMSprop({p}, {.alpha = 2}), "alpha", "2");
    EXPECT_ERROR(SGD({{.parameters = {p}}, {.parameters = {p}}}), "groups 0 and 1");
    EXPECT_ERROR(SGD({{.parameters = {p}, .weight_decay = -1}}), "weight_decay", "-1");
    EXPECT_ERROR(clip_grad_norm_({p}, -1), "max_norm", "-1");

    SGD plain({p});
    EXPECT_ERROR(plain.set_learning_rate(1, 1), "no group 1");
    EXPECT_ERROR(plain.set_momentum(0.9), "without a momentum");
    EXPECT_ERROR(StepLR(plain, 0), "step_size", "0");
    EXPECT_ERROR(OneCycleLR(plain, 1, 5), "cycle_momentum");
    EXPECT_ERROR(ReduceLROnPlateau(plain, {.factor = 1}), "factor", "1");
    OneCycleLR cycle(plain, 1, 1, {.cycle_momentum = false});
    EXPECT_ERROR(trace([&] { cycle.step(); }), "learning rate", "traced function");
    cycle.step();
    EXPECT_ERROR(cycle.step(), "step 2", "total_steps=1");

    p.grad() = ones(1);
    EXPECT_ERROR(SGD({p}).step(), "SGD", "[2]", "[1]");
}

}  // namespace
}  // namespace tenon::test
