// Files that earlier releases wrote.
#include "released_run.hpp"
#include "testing.hpp"

namespace tenon::test {
namespace {

TENON_SUITE_ON_EACH_BACKEND(Release);

const std::string folder = TENON_SAMPLES "/release_1_0/";

void expect_weights(const nn::Module& model, const std::string& file, Tolerance tolerance) {
    const StateDict own = model.state_dict(), stored = load_tensors(folder + file).tensors;
    EXPECT_EQ(stored.size() + 1, own.size()) << "one weight is tied";
    for (const auto& [name, tensor] : stored) EXPECT_CLOSE(own.at(name), tensor, tolerance) << name;
}

TEST_P(Release, WeightsOf1_0Load) {
    ReleasedModel model;
    load(model, folder + "weights.safetensors");
    expect_weights(model, "weights.safetensors", {0, 0});
    EXPECT_EQ(model.norm.num_batches_tracked.item<int>(), 3);
}

TEST_P(Release, ACheckpointOf1_0GoesOnAsItDidThere) {
    ReleasedRun run;
    EXPECT_EQ(run.state.load(folder + "checkpoint.safetensors"), (Metadata{{"note", "three steps"}}));
    expect_weights(run.model, "weights.safetensors", {0, 0});
    run.train_until(6);
    expect_weights(run.model, "later.safetensors", {.relative = 1e-4, .absolute = 1e-4});
}

}  // namespace
}  // namespace tenon::test
