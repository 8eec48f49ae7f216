// The optimizers whose rules are not elementwise, against the cases of scripts/samples/make_optimizer_fixtures.py.
#include <tenon/optim/lbfgs.hpp>

#include "optim_expected.hpp"
#include "testing.hpp"

namespace tenon::test {
namespace {

using namespace optim;

TENON_SUITE_ON_EACH_BACKEND(WholeTensorOptimizers);

enum class Mode { eager, compiled, resumed };

/// Saves the optimizer in a checkpoint, and loads that into one with default options.
template <class Algorithm>
void resume(Algorithm& optimizer) {
    const TemporaryFolder folder;
    Checkpoint state{{"optimizer", optimizer}};
    state.save(folder.path() + "/state");
    optimizer = Algorithm(optimizer.parameters());
    state.load(folder.path() + "/state");
}

Tensor muon_moves(const MuonOptions& options, Mode mode) {
    const Tensor start = cos(pow(arange(6, {.dtype = DType::f64}), 2));
    const Tensors x = {start.view({3, 2}).clone().requires_grad_(), start.view({2, 3}).clone().requires_grad_()};
    Muon optimizer(x, options);
    const auto step = [&] {
        optimizer.zero_grad();
        for (const Tensor& each : x) sum(each * sin(each)).backward();
        optimizer.step_if(tensor(false));
        optimizer.step();
    };
    const auto compiled = compile(step);
    for (int count = 0; count < 3; ++count) {
        mode == Mode::compiled ? compiled() : step();
        if (mode == Mode::resumed) resume(optimizer);
    }
    return cat({x[0].flatten() - start, x[1].flatten() - start});
}

TEST_P(WholeTensorOptimizers, MuonFollowsPyTorch) {
    const std::pair<const char*, MuonOptions> cases[] = {
        {"muon", {.lr = 0.05}},
        {"muon_all", {0.05, 0.3, 0.5, false, {2, -1.5, 0.5}, 1e-7, 2, MuonAdjustment::match_rms_adamw}}};
    // A CPU rounds to bf16 just where PyTorch does, and other devices round each product once more.
    const Tolerance tolerance{.relative = 0, .absolute = current_device().is_cpu() ? 1e-11 : 1e-2};
    for (const auto& [name, options] : cases) {
        for (const Mode mode : {Mode::eager, Mode::compiled, Mode::resumed})
            EXPECT_CLOSE(muon_moves(options, mode), tensor(pytorch_results.at(name)), tolerance) << name;
    }
    EXPECT_ERROR(Muon({leaf({1, 2})}), "Muon", "[2]", "matrices");
}

Tensor lbfgs_path(const LBFGSOptions& options, Mode mode) {
    const Tensor x = leaf({-1.2, 0.5}, DType::f64), y = leaf(1, DType::f64), unused = leaf(7, DType::f64);
    LBFGS optimizer({x, unused, y}, options);
    double calls = 0;
    const auto closure = [&] {
        ++calls;
        optimizer.zero_grad();
        const Tensor loss = sum(100 * pow(y - x * x, 2) + pow(1 - x, 2));
        loss.backward();
        return loss;
    };
    const auto compiled = compile(closure);
    Tensors path;
    for (int count = 0; count < 4; ++count) {
        mode == Mode::compiled ? optimizer.step(compiled) : optimizer.step(closure);
        if (mode == Mode::resumed) resume(optimizer);
        path.push_back(cat({x, y.view(1), full(1, calls)}));
    }
    return cat(path);
}

TEST_P(WholeTensorOptimizers, LbfgsFollowsPyTorch) {
    constexpr LineSearch wolfe = LineSearch::strong_wolfe;
    const std::pair<const char*, LBFGSOptions> cases[] = {
        {"lbfgs", {.lr = 0.5, .max_iter = 4, .history_size = 2}},
        {"lbfgs_wolfe", {.line_search_fn = wolfe}},
        {"lbfgs_wolfe_short", {.lr = 0.01, .max_iter = 3, .max_eval = 6, .line_search_fn = wolfe}},
        {"lbfgs_wolfe_long", {.lr = 30, .max_iter = 3, .max_eval = 9, .line_search_fn = wolfe}}};
    for (const auto& [name, options] : cases) {
        const Tensor expected = tensor(pytorch_results.at(name)), eager = lbfgs_path(options, Mode::eager);
        EXPECT_CLOSE(eager, expected, {.relative = 0, .absolute = 1e-7}) << name;
        if (options.max_iter > 4) continue;
        EXPECT_CLOSE(lbfgs_path(options, Mode::compiled), expected, {.relative = 0, .absolute = 1e-7}) << name;
        EXPECT_CLOSE(lbfgs_path(options, Mode::resumed), eager, {0, 0}) << name;
    }
}

TEST(Lbfgs, TurnsBackFromWhereTheLossHasNoValue) {
    const Tensor x = leaf(3, DType::f64);
    LBFGS optimizer({x}, {.lr = 20, .max_eval = 99, .line_search_fn = LineSearch::strong_wolfe});
    const Tensor first = optimizer.step([&] {
        optimizer.zero_grad();
        const Tensor loss = x - log(x);
        loss.backward();
        return loss;
    });
    EXPECT_CLOSE(first, 3 - std::log(3));
    EXPECT_CLOSE(x, 1, {.relative = 1e-4});
}

TEST(Lbfgs, RefusesWhatItCannotDo) {
    const Tensor x = leaf({1, 2});
    LBFGS optimizer({x}, {.lr = 0.1, .max_iter = 3});
    optimizer.step([&] {
        sum(x * x).backward();
        return sum(x * x);
    });
    EXPECT_ERROR(static_cast<Optimizer&>(optimizer).step(), "LBFGS", "closure");
    EXPECT_ERROR(LBFGS({{.parameters = {x}}, {.parameters = {leaf(1)}}}), "one group");
    LBFGS other({leaf({1, 2, 3})});
    EXPECT_ERROR(other.load_state_dict(optimizer.state_dict()), "LBFGS", "[2]", "[3]");
    EXPECT_EQ(other.learning_rate(), 1);
}

TEST(Schedules, InTurnNeedAMilestoneBetweenEachTwo) {
    SGD optimizer({leaf(0)}), other({leaf(0)});
    const StepLR stage(optimizer, 1);
    EXPECT_ERROR(SequentialLR(optimizer, {stage, stage}, {}), "2 schedules", "0");
    EXPECT_ERROR(SequentialLR(optimizer, {stage, stage, stage}, {3, 2}), "[3, 2]");
    EXPECT_ERROR(SequentialLR(other, {stage}, {}), "another optimizer");
}

}  // namespace
}  // namespace tenon::test
