#include "workloads.hpp"

#include "task.hpp"

namespace tenon::tools {
namespace {

using Step = std::function<Tensor(const Tensor&, const Tensor&)>;

std::shared_ptr<optim::Optimizer> make_optimizer(Update update, const Tensors& parameters) {
    if (update == Update::adamw) return std::make_shared<optim::AdamW>(parameters, optim::AdamWOptions{.lr = 3e-4});
    return std::make_shared<optim::SGD>(
        parameters, optim::SGDOptions{.lr = 0.01, .momentum = update == Update::momentum ? 0.9 : 0});
}

Tensor score(const Task& task, const Tensor& inputs, const Tensor& targets, bool in_bf16) {
    const Autocast autocast(in_bf16 ? std::optional(DType::bf16) : std::nullopt);
    const GradMode mode(task.update != Update::none);
    return task.score(task.forward(inputs), targets);
}

Step step_of(const Task& task, bool in_bf16) {
    if (task.update == Update::none)
        return [task](const Tensor& inputs, const Tensor& targets) { return score(task, inputs, targets, false); };
    const auto optimizer = make_optimizer(task.update, task.parameters);
    return [task, optimizer, in_bf16](const Tensor& inputs, const Tensor& targets) {
        optimizer->zero_grad();
        Tensor loss = score(task, inputs, targets, in_bf16);
        loss.backward();
        optimizer->step();
        return loss;
    };
}

Tensors probe(const Task& task, bool in_bf16, Inputs kind) {
    Tensor inputs = task.inputs;
    if (kind == Inputs::nudged && is_floating(inputs.dtype())) inputs = inputs + 1e-5 * sin(1e3 * inputs);
    if (task.update != Update::none) return grad({score(task, inputs, task.targets, in_bf16)}, task.parameters);
    const NoGrad no_grad;
    return {task.forward(inputs)};
}

struct Recipe {
    const char* name;
    Task (*make)(Scale);
    /// The batch and the size, which is 0 if it cannot be changed.
    std::array<Int, 2> small;
    std::array<Int, 2> on_cpu;
    std::array<Int, 2> on_gpu;
    bool is_in_bf16_on_gpu = true;
};

constexpr Recipe recipes[] = {
    {"mlp", mlp_task, {4, 0}, {64, 0}, {1024, 0}, false},
    {"cnn", cnn_task, {2, 0}, {128, 0}, {128, 0}, false},
    {"resnet18", resnet18_task, {2, 16}, {32, 32}, {256, 32}},
    {"resnet50", resnet50_task, {2, 64}, {4, 224}, {128, 224}},
    {"lstm", lstm_task, {3, 6}, {32, 64}, {64, 128}},
    {"gpt", gpt_task, {2, 8}, {8, 128}, {16, 1024}},
    {"vit", vit_task, {2, 32}, {4, 224}, {128, 224}},
    {"bert", bert_task, {2, 8}, {8, 128}, {32, 384}},
    {"llama", llama_task, {2, 8}, {4, 256}, {8, 2048}},
    {"decode", decode_task, {1, 8}, {1, 1024}, {1, 1024}},
    {"unet", unet_task, {2, 8}, {8, 32}, {128, 64}},
    {"mobilenet", mobilenet_task, {2, 16}, {4, 224}, {128, 224}},
    {"gnn", gnn_task, {1, 50}, {1, 10'000}, {1, 170'000}, false},
};

}  // namespace

std::vector<std::string> workload_names() {
    std::vector<std::string> names;
    for (const Recipe& recipe : recipes) names.emplace_back(recipe.name);
    return names;
}

Workload make_workload(const std::string& name, const WorkloadOptions& options) {
    const Recipe* recipe = std::ranges::find(recipes, name, &Recipe::name);
    if (recipe == std::end(recipes)) fail("there is no workload called ", name);
    const Sizes sizes = options.sizes.value_or(current_device().is_cpu() ? Sizes::cpu : Sizes::gpu);
    const bool on_gpu = sizes == Sizes::gpu, is_small = sizes == Sizes::small;
    const auto [batch, size] = is_small ? recipe->small : on_gpu ? recipe->on_gpu : recipe->on_cpu;
    if (size == 0 && options.size) fail(name, " has one size only");

    const Task task = recipe->make({options.batch.value_or(batch), options.size.value_or(size), on_gpu, is_small});
    const bool in_bf16 = options.in_bf16 || (on_gpu && recipe->is_in_bf16_on_gpu && !options.in_f32);
    if (options.in_bf16 && task.update == Update::none) task.module->to(DType::bf16);
    Step step = step_of(task, in_bf16);
    if (options.compiles) step = compile(step);
    return {
        .step = [step, task] { return step(task.inputs, task.targets); },
        .probe = [task, in_bf16](Precision precision,
                                 Inputs inputs) { return probe(task, in_bf16 && precision == Precision::own, inputs); },
        .trains = task.update != Update::none,
        .is_in_bf16 = in_bf16};
}

}  // namespace tenon::tools
