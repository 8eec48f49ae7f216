// Each rank compares its data-parallel model with one that it trains alone, on the joint batch.
#include <filesystem>

#include "on_ranks.hpp"

namespace tenon::test {
namespace {

using distributed::DataParallel;
using Parallel = OnRanks;
using Resuming = OnRanks;
using SlowCollective = OnRanks;
using Step = std::function<void(const Tensor&)>;

struct Network : nn::Module {
    nn::Linear first{5, 7};
    nn::Linear second{7, 7};
    nn::Linear tied{7, 7};
    nn::Linear spare{7, 7};
    nn::Linear head{7, 1};
    TENON_MEMBERS(first, second, tied, spare, head)

    Network() {
        tied.weight = second.weight;
        first.bias.requires_grad_(false);
    }

    Tensor loss(const Tensor& x, bool uses_spare = false) const {
        const Tensor hidden = tanh(tied(tanh(second(tanh(first(x))))));
        const Tensor error = head(uses_spare ? spare(hidden) : hidden) - sum(x, 1, true);
        return mean(error * error);
    }
};

template <class Model = Network>
Model seeded(int seed) {
    manual_seed(seed);
    return Model();
}

/// With its decay, a gradient of zeros moves a parameter, and a missing one does not.
optim::SGD optimizer_for(const nn::Module& model) {
    return optim::SGD(model.parameters(), {.lr = 0.05, .momentum = 0.9, .weight_decay = 0.1});
}

/// `[ranks, 4, 5]`.
Tensor joint_batch(int seed) {
    Generator generator(seed);
    return randn({distributed::world_size(), 4, 5}, {.generator = &generator});
}

void expect_same_state(const nn::Module& model, const nn::Module& expected) {
    const StateDict wanted = expected.state_dict();
    for (const auto& [name, tensor] : model.state_dict()) {
        EXPECT_CLOSE(tensor, wanted.at(name), {0, 1e-5}) << name;
        EXPECT_CLOSE(tensor, distributed::broadcast(tensor), {0, 0}) << name;
    }
}

template <class Function>
Step compiled_if(bool compiles, Function function) {
    return compiles ? Step(compile(function)) : Step(function);
}

enum class Recipe { plain, no_sync_inside, no_sync_outside, accumulates, scales_and_clips };

/// `parallel` is null for the model that is trained alone.
Step training_step(Recipe recipe, bool compiles, Network& model, optim::SGD& optimizer, const DataParallel* parallel) {
    if (recipe == Recipe::scales_and_clips) {
        return compiled_if(compiles, [&, scaler = std::make_shared<optim::LossScaler>()](const Tensor& x) {
            optimizer.zero_grad();
            scaler->scale(model.loss(x)).backward();
            scaler->step(optimizer, [&] { optim::clip_grad_norm_(model.parameters(), 0.5); });
        });
    }
    const bool compiles_passes = compiles && (recipe == Recipe::no_sync_outside || recipe == Recipe::accumulates);
    const int passes = recipe == Recipe::plain || parallel == nullptr ? 1 : 4;
    const Step pass =
        compiled_if(compiles_passes, [&, passes](const Tensor& x) { (model.loss(x) / passes).backward(); });
    return compiled_if(compiles && !compiles_passes, [=, &optimizer](const Tensor& x) {
        optimizer.zero_grad();
        const Tensor parts = x.reshape({passes, -1, 5});
        for (int at = 0; at < passes - 1; ++at) {
            const auto local = parallel->no_sync(recipe != Recipe::accumulates);
            pass(parts[at]);
        }
        pass(parts[passes - 1]);
        optimizer.step();
    });
}

TEST_F(Parallel, EndsWithTheWeightsOfOneProcess) {
    for (const bool compiles : {false, true}) {
        for (int number = 0; number <= static_cast<int>(Recipe::scales_and_clips); ++number) {
            SCOPED_TRACE(text_of("recipe ", number, compiles ? ", compiled" : ", eager"));
            const auto recipe = static_cast<Recipe>(number);
            Network alone = seeded(0);
            Network model = seeded(rank);
            const DataParallel parallel(model, {.bucket_bytes = 100});
            optim::SGD optimizer = optimizer_for(model);
            optim::SGD own_optimizer = optimizer_for(alone);
            const Step step = training_step(recipe, compiles, model, optimizer, &parallel);
            const Step own_step = training_step(recipe, false, alone, own_optimizer, nullptr);
            for (int at = 0; at < 4; ++at) {
                const Tensor batch = joint_batch(at);
                // One rank's overflow must make all skip the step.
                if (recipe == Recipe::scales_and_clips && at == 1) batch.set({size - 1, 0, 0}, INFINITY);
                step(batch[rank]);
                own_step(batch.flatten(0, 1));
            }
            expect_same_state(model, alone);
            EXPECT_FALSE(close(model.head.weight, seeded(0).head.weight, {0, 1e-2}));
            EXPECT_FALSE(model.spare.weight.grad().defined());
        }
    }
}

TEST_F(Parallel, AveragesAParameterThatOnlyOneRankUses) {
    for (const bool compiles : {false, true}) {
        Network alone = seeded(0);
        Network model = seeded(rank);
        const Step pass = compiled_if(compiles, [&](const Tensor& x) {
            model.zero_grad();
            model.loss(x, rank == size - 1).backward();
        });
        const Tensor batch = joint_batch(0);
        pass(batch[rank]);  // which records a graph without averaging
        const DataParallel parallel(model);
        for (int call = 0; call < 3; ++call) pass(batch[rank]);
        for (int each = 0; each < size; ++each) (alone.loss(batch[each], each == size - 1) / size).backward();
        EXPECT_CLOSE(model.spare.weight.grad(), alone.spare.weight.grad());
        EXPECT_CLOSE(model.first.weight.grad(), alone.first.weight.grad());
        EXPECT_FALSE(model.first.bias.grad().defined());
    }
}

struct Normalised : nn::Module {
    nn::BatchNorm1d norm{5};
    nn::Buffer mask{rand(5) > 0.5};
    nn::Parameter scale{randn(5).to(DType::bf16)};
    TENON_MEMBERS(norm, mask, scale)

    Tensor loss(const Tensor& x) const { return sum(where(mask, norm(x), x) * scale.to(DType::f32)); }
};

TEST_F(Parallel, KeepsTheBuffersOfRankZero) {
    for (const bool compiles : {false, true}) {
        Normalised alone = seeded<Normalised>(0);
        Normalised model = seeded<Normalised>(rank);
        const DataParallel parallel(model);
        const Step pass = compiled_if(compiles, [&](const Tensor& x) {
            model.zero_grad();
            model.loss(x).backward();
        });
        for (int at = 0; at < 3; ++at) {
            pass(joint_batch(at)[rank]);
            alone.loss(joint_batch(at)[0]);
        }
        expect_same_state(model, alone);
        Tensor expected = zeros(5);
        for (int each = 0; each < size; ++each) expected += grad(alone.loss(joint_batch(2)[each]), alone.scale) / size;
        EXPECT_CLOSE(model.scale.grad(), expected, {0.02, 0.02});
    }
}

TEST_F(Parallel, RefusesAParameterThatCameLater) {
    if (size == 1) GTEST_SKIP();
    Network model = seeded(0);
    const DataParallel parallel(model);
    model.head = nn::Linear(7, 1);
    EXPECT_ERROR(model.loss(ones({2, 5})).backward(), "head.weight", "DataParallel");
}

TEST_F(Parallel, NamesTheParameterInWhichModelsDiffer) {
    if (size == 1) GTEST_SKIP();
    const auto with = [&](auto change) {
        Network model;
        if (rank == size - 1) change(model);
        const DataParallel parallel(model);
    };
    const std::string last = text_of(" on rank ", size - 1);
    EXPECT_ERROR(with([](Network& model) { model.head = nn::Linear(7, 2); }), "head.weight is f32[1, 7]", "f32[2, 7]",
                 last);
    EXPECT_ERROR(with([](Network& model) { model.spare.bias = nn::Parameter(); }), "spare.bias", "missing", last);
    EXPECT_ERROR(with([](Network& model) { model.tied = nn::Linear(7, 7); }),
                 "tied.weight is missing or tied on rank 0");
    EXPECT_ERROR(with([](Network& model) { model.head.to(DType::f64); }), "head.weight", "f64[1, 7]");
    EXPECT_ERROR(with([](Network& model) { model.second.freeze(); }), "second.weight", "frozen");
}

/// Trains on joint batches of 6 up to step `stop`. A run that shards goes on from the checkpoint, and saves it.
Network train_until(int stop, const std::string& path = "") {
    const bool shards = !path.empty();
    Network model = seeded(shards ? distributed::rank() : 0);
    std::optional<DataParallel> parallel;
    if (shards) parallel.emplace(model);
    optim::SGD optimizer = optimizer_for(model);
    Generator generator(1);
    data::Loader loader(data::TensorDataset(randn({24, 5}, {.generator = &generator})),
                        {.batch_size = shards ? 6 / distributed::world_size() : 6, .shuffle = true, .shard = shards});
    std::int64_t steps = 0;
    const Checkpoint state{{"model", model}, {"optimizer", optimizer}, {"loader", loader}, {"steps", steps}};
    if (std::filesystem::exists(path)) state.load(path);
    while (steps < stop) {
        for (const auto [x] : loader) {
            optimizer.zero_grad();
            model.loss(x).backward();
            optimizer.step();
            if (++steps == stop) break;
        }
    }
    if (shards) state.save(path);
    return model;
}

/// The launching test runs this in jobs of several sizes, which share the folder.
TEST_F(Resuming, GoesOnInTheMiddleOfAnEpoch) {
    const std::string path = shared_folder() + "/run";
    const int stop = 3 + (std::filesystem::exists(path) ? load_tensors(path).tensors.at("steps/value").item<int>() : 0);
    const Network model = train_until(stop, path);
    EXPECT_EQ(default_generator().state().seed, rank);
    expect_same_state(model, train_until(stop));

    const std::string own = text_of(shared_folder(), "/of-rank-", rank);
    Checkpoint().save(own);
    EXPECT_EQ(std::filesystem::exists(own), rank == 0);
}

/// Sets the flag that slow_collective.cpp waits for.
Tensor signal(const Tensor& x, int value) {
    static const Op& op = define_op({.name = "signal", .shape_rule = [](const Signature& signature) {
                                         return Layouts{signature.inputs[0]->layout_ptr()};
                                     }});
    return Tensor(apply(op, {x.detach().contiguous()}, {{"value", value}})[0]);
}

/// The plugin's all-reduce doubles its data, long after it has started, and only once backward has come to the first
/// layer. Until then the data are NaN. So the weights are right only if it starts after its bucket is packed, runs
/// beside the rest of backward, and is waited for.
TEST_F(SlowCollective, RunsBesideBackwardAndBeforeTheOptimizer) {
    for (const bool compiles : {false, true}) {
        Network alone = seeded(0);
        Network model = seeded(0);
        const DataParallel parallel(model, {.bucket_bytes = 100});
        optim::SGD optimizer(model.parameters(), {.lr = 0.5});
        optim::SGD own_optimizer(alone.parameters(), {.lr = 0.5});
        const auto loss_of = [](const Network& network, const Tensor& x) {
            const Tensor early = network.first(signal(x, 0));
            const Tensor marked = record(early.detach().clone(), {.name = "signal", .inputs = {early}},
                                         [](const Saved&, const Tensor& grad) { return Grads{signal(grad, 1)}; });
            return mean(tanh(network.head(tanh(network.second(marked)))));
        };
        const Step step = compiled_if(compiles, [&](const Tensor& x) {
            optimizer.zero_grad();
            loss_of(model, x).backward();
            optimizer.step();
        });
        // The first call overlaps nothing: loading a kernel may wait for all streams, and no graph is captured yet.
        const Tensor x = joint_batch(0)[0];
        step(x);
        model.load_state_dict(alone.state_dict());
        for (int at = 0; at < 4; ++at) step(x);
        for (int at = 0; at < 4; ++at) {
            own_optimizer.zero_grad();
            (loss_of(alone, x) * 2).backward();
            own_optimizer.step();
        }
        expect_same_state(model, alone);
    }
}

}  // namespace
}  // namespace tenon::test
