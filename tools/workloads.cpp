// scripts/torch_workloads.py has the same steps in PyTorch.
#include "workloads.hpp"

#include <tenon/models/gpt2.hpp>
#include <tenon/models/resnet.hpp>
#include <tenon/nn/recurrent.hpp>

#include "char_lstm.hpp"
#include "mnist/models.hpp"

namespace tenon::tools {
namespace {

enum class Update { sgd, momentum, adamw };

/// A model with its batch.
struct Task {
    template <class Model>
    Task(Model given, Update update, Tensor inputs, Tensor targets)
        : update(update), inputs(std::move(inputs)), targets(std::move(targets)) {
        const auto model = std::make_shared<Model>(std::move(given));
        parameters = model->parameters();
        forward = [model](const Tensor& x) { return (*model)(x); };
    }

    std::function<Tensor(const Tensor&)> forward;
    Tensors parameters;
    Update update;
    Tensor inputs;
    Tensor targets;
};

std::shared_ptr<optim::Optimizer> make_optimizer(Update update, const Tensors& parameters) {
    if (update == Update::adamw) return std::make_shared<optim::AdamW>(parameters, optim::AdamWOptions{.lr = 3e-4});
    return std::make_shared<optim::SGD>(
        parameters, optim::SGDOptions{.lr = 0.01, .momentum = update == Update::momentum ? 0.9 : 0});
}

std::function<Tensor(const Tensor&, const Tensor&)> training_function(const Task& task, bool in_bf16) {
    const auto loss_of = [forward = task.forward, in_bf16](const Tensor& inputs, const Tensor& targets) {
        const Autocast autocast(in_bf16 ? std::optional(DType::bf16) : std::nullopt);
        return cross_entropy(forward(inputs).flatten(0, -2), targets.flatten());
    };
    const auto optimizer = make_optimizer(task.update, task.parameters);
    return [loss_of, optimizer](const Tensor& inputs, const Tensor& targets) {
        optimizer->zero_grad();
        Tensor loss = loss_of(inputs, targets);
        loss.backward();
        optimizer->step();
        return loss;
    };
}

Task mlp_task(std::int64_t batch, bool /*on_gpu*/) {
    return {mnist::Mlp(), Update::sgd, randn({batch, 784}), randint(0, 10, batch)};
}

Task cnn_task(std::int64_t batch, bool /*on_gpu*/) {
    return {mnist::Cnn(), Update::adamw, randn({batch, 1, 28, 28}), randint(0, 10, batch)};
}

Task resnet18_task(std::int64_t batch, bool /*on_gpu*/) {
    models::ResNet model = models::resnet18({.num_classes = 10, .stem = models::Stem::cifar});
    return {std::move(model), Update::momentum, randn({batch, 3, 32, 32}).channels_last(), randint(0, 10, batch)};
}

Task resnet50_task(std::int64_t batch, bool /*on_gpu*/) {
    return {models::resnet50(), Update::momentum, randn({batch, 3, 224, 224}).channels_last(), randint(0, 1000, batch)};
}

Task lstm_task(std::int64_t batch, bool on_gpu) {
    const Shape shape{on_gpu ? 128 : 64, batch};
    return {CharLstm(on_gpu ? 512 : 256), Update::adamw, randint(0, byte_values, shape),
            randint(0, byte_values, shape)};
}

Task gpt_task(std::int64_t batch, bool on_gpu) {
    constexpr models::GPT2Config large{.vocab_size = 50304, .dropout = 0};
    constexpr models::GPT2Config small{
        .vocab_size = byte_values, .n_positions = 128, .n_embd = 256, .n_layer = 4, .n_head = 4, .dropout = 0};
    const models::GPT2Config config = on_gpu ? large : small;
    const Shape shape{batch, config.n_positions};
    return {models::GPT2(config), Update::adamw, randint(0, config.vocab_size, shape),
            randint(0, config.vocab_size, shape)};
}

struct Recipe {
    const char* name;
    Task (*make)(std::int64_t batch, bool on_gpu);
    std::int64_t cpu_batch;
    std::int64_t gpu_batch;
    bool is_in_bf16_on_gpu;
};

constexpr Recipe recipes[] = {
    {"mlp", mlp_task, 64, 1024, false},         {"cnn", cnn_task, 128, 128, false},
    {"resnet18", resnet18_task, 32, 256, true}, {"resnet50", resnet50_task, 4, 128, true},
    {"lstm", lstm_task, 32, 64, true},          {"gpt", gpt_task, 8, 16, true},
};

}  // namespace

std::vector<std::string> workload_names() {
    std::vector<std::string> names;
    for (const Recipe& recipe : recipes) names.emplace_back(recipe.name);
    return names;
}

Workload make_workload(const std::string& name, const WorkloadOptions& options) {
    const bool on_gpu = !current_device().is_cpu();
    for (const Recipe& recipe : recipes) {
        if (name != recipe.name) continue;
        const Task task = recipe.make(options.batch.value_or(on_gpu ? recipe.gpu_batch : recipe.cpu_batch), on_gpu);
        const bool in_bf16 = on_gpu && recipe.is_in_bf16_on_gpu && !options.in_f32;
        auto function = training_function(task, in_bf16);
        if (options.compiles) function = compile(function);
        return {[function, task] { return function(task.inputs, task.targets); }, in_bf16};
    }
    fail("there is no workload called ", name);
}

}  // namespace tenon::tools
