#include <tenon/io/checkpoint.hpp>
#include <tenon/optim/schedules.hpp>

#include "testing.hpp"

namespace tenon::test {
namespace {

TENON_SUITE_ON_EACH_BACKEND(Checkpoints);

struct TrainingRun {
    nn::Linear model{2, 1};
    optim::Adam optimizer{model.parameters()};
    optim::StepLR schedule{optimizer, 1, 0.5};
    optim::LossScaler scaler{{.init_scale = 4, .growth_interval = 2}};
    Generator noise{~std::uint64_t{0}};
    Tensor total = zeros({});
    std::int64_t steps = 0;
    double last = 0;
    data::Loader<data::TensorDataset<1>> loader;
    Checkpoint state{{"model", model},   {"optimizer", optimizer}, {"schedule", schedule},
                     {"scaler", scaler}, {"noise", noise},         {"total", total},
                     {"steps", steps},   {"last", last},           {"loader", loader}};

    explicit TrainingRun(std::int64_t batch_size = 2)
        : loader(data::TensorDataset(arange(20.0).reshape({10, 2})), {.batch_size = batch_size, .shuffle = true}) {}

    /// Leaves the loop when `steps` reaches `end`.
    void train(std::int64_t end) {
        while (steps < end) {
            for (const auto [x] : loader) {
                const Tensor loss = sum(sin(model(x + rand(2) + rand(2, {.generator = &noise}))));
                optimizer.zero_grad();
                scaler.scale(loss).backward();
                scaler.step(optimizer);
                schedule.step();
                total += loss.detach();
                last = loss.item();
                if (++steps == end) return;
            }
        }
    }
};

void expect_same_tensors(const std::string& path, const std::string& other) {
    const StateDict actual = load_tensors(path).tensors;
    const StateDict expected = load_tensors(other).tensors;
    EXPECT_EQ(actual.size(), expected.size());
    for (const auto& [name, tensor] : expected) EXPECT_TRUE(equal(actual.at(name), tensor)) << name;
}

TEST_P(Checkpoints, ResumeInTheMiddleAndAtTheEndOfAnEpoch) {
    const TemporaryFolder folder;
    const std::string path = folder.path() + "/state";
    TrainingRun straight;
    straight.train(8);
    straight.state.save(folder.path() + "/straight");
    for (const std::int64_t stop : {0, 3, 5}) {
        manual_seed(0);
        TrainingRun first;
        first.train(stop);
        first.state.save(path, {{"note", "kept"}});

        manual_seed(1);
        TrainingRun second;
        EXPECT_EQ(second.state.load(path), (Metadata{{"note", "kept"}}));
        EXPECT_EQ(second.last, first.last);
        second.train(8);
        second.state.save(path);
        expect_same_tensors(path, folder.path() + "/straight");
    }
}

TEST_P(Checkpoints, ChangeNothingIfTheLastPartDoesNotFit) {
    const TemporaryFolder folder;
    TrainingRun saved;
    saved.train(1);
    saved.state.save(folder.path() + "/saved");

    TrainingRun other(5);
    other.train(3);
    other.state.save(folder.path() + "/before");
    EXPECT_ERROR(other.state.load(folder.path() + "/saved"), "/saved: loader: ", "batches of 2");
    other.state.save(folder.path() + "/after");
    expect_same_tensors(folder.path() + "/after", folder.path() + "/before");
}

TEST(CheckpointFiles, OfAnotherKindOrVersionAreRefused) {
    const TemporaryFolder folder;
    const std::string path = folder.path() + "/state";
    nn::Linear model(1, 1);
    Checkpoint state{{"model", model}};
    EXPECT_ERROR(state.add({"random", model}), "already", "random");
    EXPECT_ERROR(state.add({"a/b", model}), "a/b");

    state.save(path);
    EXPECT_ERROR(Checkpoint({{"network", model}}).load(path), "unexpected: model", "missing: network");
    save(load_tensors(path).tensors, path, {{"tenon_checkpoint_version", "2"}});
    EXPECT_ERROR(state.load(path), "/state: ", "version 2", "newer Tenon");
    save(load_tensors(path).tensors, path, {{"tenon_checkpoint_version", "1.5"}});
    EXPECT_ERROR(state.load(path), "'1.5'");
    save(model, path);
    EXPECT_ERROR(state.load(path), "no checkpoint");
}

}  // namespace
}  // namespace tenon::test
